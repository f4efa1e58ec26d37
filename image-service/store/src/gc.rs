//! Deleting what no image, checkpoint or deployment needs.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use lostwax_wire::{DeploymentId, State};

use crate::backend::{Entry, PROBES};
use crate::deployment::{self, record_key};
use crate::lease::{Lease, Survey};
use crate::manifest::{self, Manifest};
use crate::{Digest, Error, Store, chunk};

/// The most that S3 deletes in one request.
const BATCH: usize = 1000;

/// An object that has no owner may be about to get one, until it is this old.
pub(crate) const GRACE: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy, Default)]
pub struct GcOptions {
    /// Count, and change nothing.
    pub dry_run: bool,
    /// Also delete the revoked deployments whose records have not changed for this long.
    pub revoked_for: Option<Duration>,
}

/// What was deleted, or in a dry run would be.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Collected {
    pub chunks: u64,
    pub manifests: u64,
    /// What interrupted commands left: config drives, views and the like with no deployment.
    pub orphans: u64,
    /// Of those three together.
    pub bytes: u64,
    pub deployments: Vec<DeploymentId>,
    /// The imports that were killed, and left their files in a folder's `staging/`.
    pub abandoned_imports: u64,
}

/// All that must stay.
#[derive(Default)]
struct Marks {
    manifests: HashSet<Digest>,
    chunks: HashSet<Digest>,
    /// The keys of the deployments' records, be they there or about to be restored.
    records: HashSet<String>,
    /// With the time of the last change.
    revoked: Vec<(DeploymentId, SystemTime)>,
}

struct Sweep<'a> {
    store: &'a Store,
    /// A dry run has none.
    lease: Option<Lease>,
    progress: &'a mut dyn FnMut(u64),
    seen: u64,
    bytes: u64,
}

impl Sweep<'_> {
    /// Deletes the garbage below `prefix`, and counts it.
    fn run(&mut self, prefix: &str, is_garbage: impl Fn(&Entry) -> bool) -> Result<u64, Error> {
        let (mut batch, mut count) = (Vec::new(), 0);
        self.store.backend.walk(prefix, &mut |entry| {
            self.seen += 1;
            (self.progress)(self.seen);
            if is_garbage(&entry) {
                (count, self.bytes) = (count + 1, self.bytes + entry.bytes);
                batch.push(entry.key);
            }
            if batch.len() == BATCH {
                self.delete(&mut batch)?;
            }
            Ok(())
        })?;
        self.delete(&mut batch).map(|()| count)
    }

    fn delete(&mut self, batch: &mut Vec<String>) -> Result<(), Error> {
        if let Some(lease) = self.lease.as_mut().filter(|_| !batch.is_empty()) {
            lease.delete(batch)?;
        }
        batch.clear();
        Ok(())
    }
}

fn unmarked(user: &str) -> impl Fn(Error) -> Error {
    move |cause| Error::Unmarked {
        user: user.into(),
        cause: cause.into(),
    }
}

impl Store {
    /// Safe beside anything else that uses the store. Objects whose names are not the store's own
    /// stay. `progress` is told how many objects have been looked at.
    pub fn gc(
        &self,
        options: GcOptions,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Collected, Error> {
        self.ensure_marked()?;
        let lease = (!options.dry_run).then(|| Lease::for_collecting(self));
        let lease = lease.transpose()?;
        let mut survey = self.survey(lease.as_ref())?;
        self.break_lapsed(&mut survey, options.dry_run)?;
        let marks = self.mark(&survey)?;
        let age = |since: SystemTime| survey.now.duration_since(since).unwrap_or_default();

        let mut collected = Collected::default();
        if !options.dry_run {
            self.settle_spares()?;
        }
        for &(id, changed) in &marks.revoked {
            if options
                .revoked_for
                .is_some_and(|limit| age(changed) >= limit)
            {
                match (!options.dry_run).then(|| self.delete_deployment(id)) {
                    None | Some(Ok(())) => collected.deployments.push(id),
                    Some(Err(Error::NoDeployment(_))) => {}
                    Some(Err(error)) => return Err(error),
                }
            }
        }
        if let Some(folder) = self.backend.folder() {
            collected.abandoned_imports = folder.abandoned_batches()?.len() as u64;
            if !options.dry_run {
                folder.sweep()?;
            }
        }

        let mut sweep = Sweep {
            store: self,
            lease,
            progress,
            seen: 0,
            bytes: 0,
        };
        let is_unmarked = |marked: &HashSet<Digest>, entry: &Entry| {
            Digest::in_key(&entry.key).is_some_and(|digest| !marked.contains(&digest))
        };
        collected.manifests =
            sweep.run(manifest::PREFIX, |it| is_unmarked(&marks.manifests, it))?;
        collected.chunks = sweep.run(chunk::PREFIX, |it| is_unmarked(&marks.chunks, it))?;
        for prefix in deployment::BELONGINGS {
            collected.orphans += sweep.run(prefix, |entry| {
                let id = entry
                    .name()
                    .split('.')
                    .next()
                    .and_then(|it| it.parse().ok());
                id.is_some_and(|id| !marks.records.contains(&record_key(id)))
                    && age(entry.modified) > GRACE
            })?;
        }
        collected.orphans += sweep.run(PROBES, |entry| {
            crate::is_random_name(entry.name()) && age(entry.modified) > GRACE
        })?;
        collected.bytes = sweep.bytes;
        Ok(collected)
    }

    /// A reference passes from a lease to a name, and from a name to a deployment, and is made
    /// before the last is given up. So reading them in that order misses none.
    fn mark(&self, survey: &Survey) -> Result<Marks, Error> {
        let mut marks = Marks::default();
        let images = self.images().map_err(unmarked("an image"))?;
        marks.manifests.extend(images.iter().map(|it| it.manifest));

        let mut entries = self.backend.entries(deployment::PREFIX)?;
        entries.retain(|entry| entry.name().parse::<DeploymentId>().is_ok());
        let records = self.each(&entries, |entry| {
            let record = self.document::<crate::Deployment>(&entry.key)?;
            Ok::<_, Error>(record.map(|it| (it.id, it.lifecycle.state(), it.manifest)))
        });
        let records = records.map_err(unmarked("a deployment"))?;
        let mut users = Vec::new();
        for (entry, record) in entries.into_iter().zip(records) {
            match record {
                Some((id, State::Revoked, _)) => marks.revoked.push((id, entry.modified)),
                Some((id, _, manifest)) => users.extend(manifest.map(|it| (id, it))),
                None => {}
            }
            marks.records.insert(entry.key);
        }

        for image in &images {
            let marked = self.mark_chunks(&mut marks.chunks, image.manifest);
            marked.map_err(unmarked(&format!("image {}", image.name)))?;
        }
        for checkpoint in self.checkpoints().map_err(unmarked("a checkpoint"))? {
            for manifest in checkpoint.manifests() {
                marks.manifests.insert(manifest);
                let marked = self.mark_chunks(&mut marks.chunks, manifest);
                marked.map_err(unmarked(&format!("checkpoint {}", checkpoint.name)))?;
            }
        }
        for (id, manifest) in users {
            if marks.manifests.insert(manifest) {
                let marked = self.mark_chunks(&mut marks.chunks, manifest);
                marked.map_err(unmarked(&format!("deployment {id}")))?;
            }
        }
        for key in survey.kept() {
            let Some(manifest) = Digest::in_key(key) else {
                marks.records.insert(key.clone());
                continue;
            };
            marks.manifests.insert(manifest);
            match self.mark_chunks(&mut marks.chunks, manifest) {
                // Its writer has yet to store it, and will then wait for us.
                Err(Error::DamagedContent { .. }) => {}
                other => other?,
            }
        }
        Ok(marks)
    }

    fn mark_chunks(&self, chunks: &mut HashSet<Digest>, manifest: Digest) -> Result<(), Error> {
        Manifest::load(self, manifest).map(|manifest| chunks.extend(manifest.digests()))
    }
}
