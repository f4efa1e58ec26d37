//! Reading everything back from the store itself, past all caches.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use lostwax_wire::{DeploymentId, State};

use crate::chunk::{self, CHUNK};
use crate::deployment::record_key;
use crate::manifest::{self, Manifest};
use crate::parallel::WINDOW;
use crate::{Deployment, Digest, Error, ImageName, Store, Transfer, checkpoint, transfer};

/// What needs an object.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Users {
    pub images: Vec<ImageName>,
    pub deployments: Vec<DeploymentId>,
    pub checkpoints: Vec<ImageName>,
}

/// An object that is missing, or cannot be trusted.
#[derive(Debug, Clone)]
pub struct Damage {
    pub key: String,
    /// With its cure.
    pub problem: String,
    pub users: Users,
}

/// What was checked, and what was found.
#[derive(Debug, Default)]
pub struct Verified {
    pub images: u64,
    pub deployments: u64,
    pub checkpoints: u64,
    pub chunks: u64,
    /// By key.
    pub damage: Vec<Damage>,
}

impl Verified {
    /// All that some damage affects, each once.
    pub fn affected(&self) -> Users {
        let users = || self.damage.iter().map(|damage| &damage.users);
        let images: BTreeSet<_> = users().flat_map(|it| it.images.clone()).collect();
        let mut deployments: Vec<_> = users().flat_map(|it| it.deployments.clone()).collect();
        deployments.sort_by_key(|id| id.0);
        deployments.dedup();
        let checkpoints: BTreeSet<_> = users().flat_map(|it| it.checkpoints.clone()).collect();
        Users {
            images: images.into_iter().collect(),
            deployments,
            checkpoints: checkpoints.into_iter().collect(),
        }
    }
}

struct Verification<'a> {
    store: &'a Store,
    counts: Verified,
    damage: BTreeMap<String, Damage>,
    /// The users of each manifest, and how much data it lists if a record says so.
    manifests: HashMap<Digest, (Users, u64)>,
}

impl Verification<'_> {
    /// An object that cannot be read is damaged, unless the whole store cannot be.
    fn note(&mut self, key: String, error: &Error, users: &Users) -> Result<(), Error> {
        if error.is_passing() {
            self.store.check()?;
        }
        let problem = error.to_string();
        let damage = self.damage.entry(key.clone()).or_insert(Damage {
            key,
            problem,
            users: Users::default(),
        });
        damage.users.images.extend_from_slice(&users.images);
        damage.users.deployments.extend(&users.deployments);
        damage
            .users
            .checkpoints
            .extend_from_slice(&users.checkpoints);
        Ok(())
    }

    fn images(&mut self, names: Vec<ImageName>) -> Result<(), Error> {
        let records = self
            .store
            .each(&names, |name| Ok::<_, Error>(self.store.image(name)))?;
        for (name, record) in names.into_iter().zip(records) {
            match record {
                Ok(None) => continue,
                Ok(Some(image)) => {
                    let (users, bytes) = self.manifests.entry(image.manifest).or_default();
                    users.images.push(name);
                    *bytes = image.data_bytes;
                }
                Err(error) => {
                    let (key, mut users) = (name.key(), Users::default());
                    users.images.push(name);
                    self.note(key, &error, &users)?;
                }
            }
            self.counts.images += 1;
        }
        Ok(())
    }

    fn checkpoints(&mut self) -> Result<(), Error> {
        for name in self.store.checkpoint_names()? {
            match self.store.checkpoint(&name) {
                Ok(None) => continue,
                Ok(Some(checkpoint)) => {
                    for manifest in checkpoint.manifests() {
                        let (users, _) = self.manifests.entry(manifest).or_default();
                        users.checkpoints.push(name.clone());
                    }
                }
                Err(error) => {
                    let (key, mut users) = (checkpoint::key(&name), Users::default());
                    users.checkpoints.push(name);
                    self.note(key, &error, &users)?;
                }
            }
            self.counts.checkpoints += 1;
        }
        Ok(())
    }

    /// A damaged one is named with no users, since it no longer tells which they are.
    fn transfers(&mut self) -> Result<(), Error> {
        for key in self.store.transfer_ids()?.into_iter().map(transfer::key) {
            if let Err(error) = self.store.document::<Transfer>(&key) {
                self.note(key, &error, &Users::default())?;
            }
        }
        Ok(())
    }

    /// With `only_known`, those alone that use one of the manifests found so far.
    fn deployments(&mut self, only_known: bool) -> Result<(), Error> {
        let store = self.store;
        for id in store.deployment_ids()? {
            let mut users = Users::default();
            users.deployments.push(id);
            match store.deployment(id) {
                Ok(Some(record))
                    if !only_known
                        || record
                            .manifest
                            .is_some_and(|it| self.manifests.contains_key(&it)) =>
                {
                    if let Some(manifest) = record.manifest.filter(|_| is_alive(&record)) {
                        let (users, _) = self.manifests.entry(manifest).or_default();
                        users.deployments.push(id);
                        self.belongings(&record)?;
                    }
                }
                Err(error) if !only_known => self.note(record_key(id), &error, &users)?,
                _ => continue,
            }
            self.counts.deployments += 1;
        }
        Ok(())
    }

    fn belongings(&mut self, of: &Deployment) -> Result<(), Error> {
        let mut users = Users::default();
        users.deployments.push(of.id);
        let drive_key = crate::deployment::config_drive_key(of.id);
        if let Err(error) = self.store.config_drive(of) {
            self.note(drive_key.clone(), &error, &users)?;
        }
        match self.store.view(of) {
            // Making a view reads the image and the config drive, which are checked on their own.
            Ok(_) | Err(Error::DamagedContent { .. }) => Ok(()),
            Err(Error::DamagedRecord { key, .. }) if key == drive_key => Ok(()),
            Err(error) => self.note(crate::view::key(of.id), &error, &users),
        }
    }

    fn content(&mut self, progress: &mut dyn FnMut(u64, u64)) -> Result<(), Error> {
        let (store, manifests) = (self.store, std::mem::take(&mut self.manifests));
        let (mut done, total) = (0, manifests.values().map(|(_, bytes)| bytes).sum::<u64>());
        let mut sound = HashSet::new();
        let mut unsound = HashMap::new();
        for (digest, (users, _)) in manifests {
            let digests: Vec<_> = match Manifest::load(store, digest) {
                Ok(manifest) => manifest.digests().collect(),
                Err(error) => {
                    self.note(manifest::key(digest), &error, &users)?;
                    continue;
                }
            };
            let mut noted = HashSet::new();
            for window in digests.chunks(WINDOW) {
                let mut new = window.to_vec();
                new.retain(|it| !unsound.contains_key(it) && sound.insert(*it));
                let read = |&digest: &Digest| match store.chunk(digest) {
                    Err(error) if error.is_passing() => store.check().map(|()| Some(error)),
                    other => Ok(other.err()),
                };
                for (&digest, error) in new.iter().zip(store.each(&new, read)?) {
                    unsound.extend(error.map(|error| (digest, error)));
                }
                for &digest in window {
                    if let Some(error) = unsound.get(&digest).filter(|_| noted.insert(digest)) {
                        self.note(chunk::key(digest), error, &users)?;
                    }
                }
                done += window.len() as u64 * CHUNK;
                progress(done, total.max(done));
            }
        }
        self.counts.chunks = sound.len() as u64;
        Ok(())
    }

    /// What was removed or revoked meanwhile may have lost its objects with good reason.
    fn finish(self) -> Verified {
        let mut verified = self.counts;
        verified.damage = self.damage.into_values().collect();
        let mut gone = verified.affected();
        gone.images
            .retain(|name| matches!(self.store.image(name), Ok(None)));
        gone.deployments.retain(
            |&id| matches!(self.store.deployment(id), Ok(it) if !it.as_ref().is_some_and(is_alive)),
        );
        gone.checkpoints
            .retain(|name| matches!(self.store.checkpoint(name), Ok(None)));
        verified.damage.retain_mut(|Damage { users, .. }| {
            let had_users = *users != Users::default();
            users
                .checkpoints
                .retain(|it| !gone.checkpoints.contains(it));
            users.images.retain(|it| !gone.images.contains(it));
            users
                .deployments
                .retain(|it| !gone.deployments.contains(it));
            !had_users || *users != Users::default()
        });
        verified
    }
}

fn is_alive(deployment: &Deployment) -> bool {
    deployment.lifecycle.state() != State::Revoked
}

impl Store {
    /// Checks one image and its deployments, or all that the store holds but garbage. It changes
    /// nothing. `progress` is told how many bytes of images are done, and how many there are.
    pub fn verify(
        &self,
        only: Option<&ImageName>,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Verified, Error> {
        self.ensure_marked()?;
        let store = self.uncached()?;
        let mut verification = Verification {
            store: &store,
            counts: Verified::default(),
            damage: BTreeMap::new(),
            manifests: HashMap::new(),
        };
        match only {
            Some(name) => verification.images(vec![name.clone()])?,
            None => verification.images(store.image_names()?)?,
        }
        if let Some(name) = only.filter(|_| verification.counts.images == 0) {
            return Err(Error::NoImage(name.clone()));
        }
        verification.deployments(only.is_some())?;
        if only.is_none() {
            verification.checkpoints()?;
            verification.transfers()?;
        }
        verification.content(progress)?;
        Ok(verification.finish())
    }
}
