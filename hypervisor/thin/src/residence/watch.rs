//! Pages whose writes are shown to a device's module, and then carried out.

use alloc::vec::Vec;

use lostwax_hal::{GuestPhys, HostPhys};
use lostwax_mediators::storage::Watched;
use lostwax_x86::paging::PAGE;
use spin::mutex::SpinMutex;

use crate::machine::memory::AddressSpace;
use crate::platform::Platform;
use crate::traps::Permit;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Watcher {
    /// The root disk's mediator, while it sleeps.
    Disk(Watched),
    /// The log of the tenant NICs' DMA, during a transfer.
    Nic,
}

impl Watcher {
    pub fn is_nic(self) -> bool {
        self == Self::Nic
    }

    pub fn is_disk(self) -> bool {
        !self.is_nic()
    }
}

static PAGES: SpinMutex<Vec<(u64, Watcher)>> = SpinMutex::new(Vec::new());

pub fn watcher_of(GuestPhys(address): GuestPhys) -> Option<Watcher> {
    let pages = PAGES.lock();
    let found = pages
        .iter()
        .find(|(page, _)| *page == address / PAGE * PAGE);
    found.map(|&(_, watcher)| watcher)
}

/// Watches these pages in place of all of a kind, and says whether each could be.
pub fn replace(is_old: fn(Watcher) -> bool, new: impl IntoIterator<Item = (u64, Watcher)>) -> bool {
    let Platform { traps, cpus, .. } = Platform::get();
    let set = |page, permit| traps.set_page(GuestPhys(page), HostPhys(page), permit);
    let new: Vec<_> = new.into_iter().collect();
    let mut pages = PAGES.lock();
    let gone = pages.extract_if(.., |entry| is_old(entry.1) && !new.contains(entry));
    gone.for_each(|(page, _)| set(page, Permit::Everything));
    let (known, mut has_all) = (pages.len(), true);
    for entry @ (page, _) in new {
        let range = page..page.saturating_add(PAGE);
        let is_free = page.is_multiple_of(PAGE) && pages.iter().all(|(other, _)| *other != page);
        if is_free && AddressSpace::is_free(range.clone()) && traps.has_room(range) {
            pages.push(entry);
            set(page, Permit::Reading);
        }
        has_all &= pages.contains(&entry);
    }
    let has_grown = pages.len() > known;
    drop(pages);
    if has_grown {
        cpus.flush_tlbs();
    }
    has_all
}
