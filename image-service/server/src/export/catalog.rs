//! The exports of the moment, kept in step with the store.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use lostwax_store::{AoeAddress, Error, Image, ImageName, Store};
use parking_lot::RwLock;

use super::disk::Disk;
use super::meters;
use super::offer::Offer;
use super::read_ahead::Pool;

pub const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A server that is cut off from the store hears of no withdrawal. So it serves nothing, not even
/// from its cache, on a word that is older than this.
const LEASE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Protocol {
    Nbd,
    Aoe(AoeAddress),
}

type Offers = BTreeMap<(ImageName, Protocol), Arc<Offer>>;

#[derive(Default)]
pub struct Catalog(RwLock<Offers>);

impl Catalog {
    /// Reads the store before it returns, and then until the process ends.
    pub fn watch(store: Store, nbd: bool, aoe: bool) -> io::Result<Arc<Self>> {
        let mut watcher = Watcher::new(store, nbd, aoe)?;
        let catalog = watcher.catalog.clone();
        watcher.poll(Instant::now() + LEASE);
        crate::threads::spawn("exports", move || {
            loop {
                thread::sleep(POLL_INTERVAL);
                watcher.poll(Instant::now() + LEASE);
            }
        })?;
        Ok(catalog)
    }

    pub fn nbd(&self) -> Vec<Arc<Offer>> {
        let offers = self.0.read();
        let offers = offers.iter().filter(|((_, by), _)| *by == Protocol::Nbd);
        offers.map(|(_, offer)| offer.clone()).collect()
    }

    pub fn aoe(&self, wanted: impl Fn(AoeAddress) -> bool) -> Vec<(AoeAddress, Arc<Offer>)> {
        let pick = |((_, by), offer): (&(_, Protocol), &Arc<Offer>)| match *by {
            Protocol::Aoe(address) if wanted(address) => Some((address, offer.clone())),
            _ => None,
        };
        self.0.read().iter().filter_map(pick).collect()
    }
}

struct Watcher {
    store: Store,
    /// The protocols that this server listens for.
    nbd: bool,
    aoe: bool,
    catalog: Arc<Catalog>,
    pool: Pool,
    /// What the last poll logged, and the next need not.
    troubles: BTreeSet<String>,
}

impl Watcher {
    fn new(store: Store, nbd: bool, aoe: bool) -> io::Result<Self> {
        Ok(Self {
            store,
            nbd,
            aoe,
            catalog: Arc::default(),
            pool: Pool::start()?,
            troubles: BTreeSet::new(),
        })
    }

    fn poll(&mut self, good_until: Instant) {
        let mut troubles = BTreeSet::new();
        match self.store.exported_images() {
            Ok(images) => {
                let wanted = images.iter().flat_map(|image| self.protocols(image));
                let wanted: Vec<_> = wanted.collect();
                self.keep(&wanted, good_until);
                for (image, by) in wanted {
                    if let Err(error) = self.add(image, by, good_until) {
                        troubles.insert(format!("cannot export {}: {error}", image.name));
                    }
                }
            }
            Err(error) => drop(troubles.insert(format!("cannot read the exports: {error}"))),
        }
        for trouble in troubles.difference(&self.troubles) {
            tracing::error!("{trouble}");
        }
        self.troubles = troubles;
        meters::exported_images("nbd").set(self.catalog.nbd().len() as f64);
        meters::exported_images("aoe").set(self.catalog.aoe(|_| true).len() as f64);
    }

    fn protocols<'a>(&self, image: &'a Image) -> impl Iterator<Item = (&'a Image, Protocol)> {
        let nbd = (self.nbd && image.exports.nbd).then_some(Protocol::Nbd);
        let aoe = image.exports.aoe.filter(|_| self.aoe).map(Protocol::Aoe);
        nbd.into_iter().chain(aoe).map(move |by| (image, by))
    }

    /// Renews the offers that are still wanted, and withdraws the others.
    fn keep(&self, wanted: &[(&Image, Protocol)], good_until: Instant) {
        self.catalog.0.write().retain(|(_, protocol), offer| {
            let mut alike = wanted.iter().filter(|(_, by)| by == protocol);
            let kept = alike.any(|(image, _)| offer.is_of(image));
            if kept {
                offer.renew(good_until);
            } else {
                offer.withdraw();
                tracing::info!("no longer exporting {} by {protocol}", offer.name());
            }
            kept
        });
    }

    fn add(&self, image: &Image, by: Protocol, good_until: Instant) -> Result<(), Error> {
        let key = (image.name.clone(), by);
        if !self.catalog.0.read().contains_key(&key) {
            let reader = self.store.read_content(image)?;
            let offer = Offer::new(image.clone(), reader, self.pool.clone(), good_until);
            self.catalog.0.write().insert(key, Arc::new(offer));
            tracing::info!("exporting {} by {by}", image.name);
        }
        Ok(())
    }
}

impl std::fmt::Display for Protocol {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Nbd => f.write_str("NBD"),
            Self::Aoe(address) => write!(f, "AoE at {address}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, io::Cursor};

    use lostwax_store::{ExportChange, Source};
    use lostwax_wire::ChunkIndex;

    use super::*;
    use crate::export::disk::Fault;

    fn export(store: &Store, name: &ImageName, content: u8) {
        let source = Source::stream(Cursor::new([content; 4096]), "bytes".into(), None);
        store.import(name, source, None, &mut |_| {}).unwrap();
        let (nbd, aoe) = (Some(true), Some("7.1".parse().ok()));
        store.set_exports(name, ExportChange { nbd, aoe }).unwrap();
    }

    fn first_byte(offer: &Offer) -> Result<u8, Fault> {
        let chunk = offer.chunk(ChunkIndex(0))?.unwrap();
        Ok((*chunk).as_ref()[0])
    }

    #[test]
    fn an_offer_lasts_as_long_as_the_store_confirms_it() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::create(folder.path()).unwrap();
        let name = "disk".parse().unwrap();
        export(&store, &name, 1);
        let mut watcher = Watcher::new(store.clone(), true, false).unwrap();
        let later = Instant::now() + 100 * LEASE;
        watcher.poll(later);
        let offer = watcher.catalog.nbd().remove(0);
        assert_eq!(first_byte(&offer), Ok(1));
        assert!(watcher.catalog.aoe(|_| true).is_empty());

        // The lease runs out, and a poll that fails does not renew it.
        watcher.poll(Instant::now());
        let index = folder.path().join("exports");
        let sound = fs::read(&index).unwrap();
        fs::write(&index, "{").unwrap();
        watcher.poll(later);
        assert_eq!(first_byte(&offer), Err(Fault::Outage));
        fs::write(&index, sound).unwrap();
        watcher.poll(later);
        assert_eq!(first_byte(&offer), Ok(1));

        // Between two polls the name passes to other content, which old clients must not get.
        store.remove_image(&name).unwrap();
        export(&store, &name, 2);
        watcher.poll(later);
        assert_eq!(first_byte(&offer), Err(Fault::Withdrawn));
        assert_eq!(first_byte(&watcher.catalog.nbd()[0]), Ok(2));
    }
}
