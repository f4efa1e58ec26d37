//! A small store, and the things that happen to it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Cursor;
use std::sync::LazyLock;
use std::time::Duration;

use lostwax_wire::{DiskIdentity, MacAddress, Milestone};
use tempfile::TempDir;

use super::disks::{bootable, noise};
use crate::{
    BackupError, Binding, Collected, Deployment, Error, GcOptions, ImageName, ImportError,
    NewDeployment, RestoreOptions, Source, Store,
};

pub const MINUTE: Duration = Duration::from_secs(60);
pub const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

pub fn name(text: &str) -> ImageName {
    text.parse().unwrap()
}

/// Three chunks, of which the first is in every one.
pub fn content(seed: &str) -> Vec<u8> {
    [noise("common", 1 << 16), noise(seed, 2 << 16)].concat()
}

pub fn import(store: &Store, as_name: &str, bytes: Vec<u8>) -> Result<(), ImportError> {
    let source = Source::stream(Cursor::new(bytes), "the test's bytes".into(), None);
    store
        .import(&name(as_name), source, None, &mut |_| {})
        .map(drop)
}

pub fn gc(store: &Store) -> Result<Collected, Error> {
    store.gc(GcOptions::default(), &mut |_| {})
}

pub fn deploy(store: &Store) -> Result<Deployment, Error> {
    store.create_deployment(NewDeployment {
        image: name("disk"),
        node: "node".into(),
        config_drive: Some(b"\0secret".into()),
        hints: Default::default(),
        policy: Default::default(),
    })
}

/// A deployment of "disk" that is streaming.
pub fn start(store: &Store) -> Deployment {
    let binding = Binding {
        machine: MacAddress([2; 6]),
        disk: DiskIdentity {
            bytes: 1 << 30,
            sector_bytes: 512,
            ..DiskIdentity::default()
        },
    };
    let new = deploy(store).unwrap();
    store.bind(&new, &binding).unwrap();
    let started = store.update_deployment(new.id, |record| {
        record.lifecycle.bind(&binding).unwrap();
        record.lifecycle.reach(Milestone::Streaming).unwrap();
        Ok::<_, Error>(())
    });
    started.unwrap()
}

/// Restores two such deployments.
pub fn restore(store: &Store) -> Result<(), BackupError> {
    static BACKUP: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let (world, mut backup) = (World::with_disk(), Vec::new());
        start(&world.store);
        start(&world.store);
        world.store.backup(&mut backup, &mut |_, _| {}).unwrap();
        backup
    });
    let options = RestoreOptions::default();
    store
        .restore(Cursor::new(&*BACKUP), options, &mut |_, _| {})
        .map(drop)
}

pub struct World {
    folder: TempDir,
    pub store: Store,
}

impl World {
    pub fn empty() -> Self {
        // Thousands of flushes are free in memory.
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir());
        let folder = folder.unwrap();
        let store = Store::create(folder.path()).unwrap();
        Self { folder, store }
    }

    /// With the image "kept", and the chunks of "old", which has been removed.
    pub fn with_garbage() -> Self {
        static MODEL: LazyLock<Objects> = LazyLock::new(|| {
            let world = World::empty();
            for image in ["kept", "old"] {
                import(&world.store, image, content(image)).unwrap();
            }
            world.store.remove_image(&name("old")).unwrap();
            world.objects()
        });
        Self::of(&MODEL)
    }

    /// With the image "disk", which can be deployed.
    pub fn with_disk() -> Self {
        static MODEL: LazyLock<Objects> = LazyLock::new(|| {
            let world = World::empty();
            import(&world.store, "disk", bootable()).unwrap();
            world.objects()
        });
        Self::of(&MODEL)
    }

    fn of(objects: &Objects) -> Self {
        let world = Self::empty();
        for (key, bytes) in objects {
            world.store.backend.put(key, bytes).unwrap();
        }
        world
    }

    fn objects(&self) -> Objects {
        let read = |key: String| (key.clone(), fs::read(self.folder.path().join(key)).unwrap());
        self.keys().into_iter().map(read).collect()
    }

    pub fn keys(&self) -> BTreeSet<String> {
        keys(&self.store)
    }

    #[track_caller]
    pub fn assert_whole(&self, context: &str) {
        let verified = self.store.verify(None, &mut |_, _| {}).unwrap();
        assert!(verified.damage.is_empty(), "{context}: {verified:?}");
    }

    /// Collects once every lease and every grace has run out, and returns what is left.
    #[track_caller]
    pub fn settle(&self, context: &str) -> BTreeSet<String> {
        pass(&self.store, YEAR);
        gc(&self.store).unwrap();
        self.assert_whole(context);
        self.keys()
    }
}

type Objects = Vec<(String, Vec<u8>)>;

fn keys(store: &Store) -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    let walked = store.backend.walk(".", &mut |entry| {
        keys.insert(entry.key["./".len()..].into());
        Ok(())
    });
    walked.map(|()| keys).unwrap()
}

/// Makes all that is in the store so much older.
pub fn pass(store: &Store, time: Duration) {
    for key in keys(store) {
        let file = File::open(store.location.join(key)).unwrap();
        let modified = file.metadata().unwrap().modified().unwrap();
        file.set_modified(modified - time).unwrap();
    }
}
