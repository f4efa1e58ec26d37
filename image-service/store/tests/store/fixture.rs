use std::collections::BTreeSet;
use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use lostwax_store::{
    Binding, Deployment, DiskHints, Error, ImageName, ImportError, Imported, NewDeployment,
    PolicyChange, Source, Store,
};
use lostwax_wire::{DiskIdentity, MacAddress};
use tempfile::TempDir;

pub struct Fixture {
    pub folder: TempDir,
    pub store: Store,
}

pub fn name(text: &str) -> ImageName {
    text.parse().unwrap()
}

pub fn stream(bytes: &[u8]) -> Source {
    Source::stream(Cursor::new(bytes.to_vec()), "the test's bytes".into(), None)
}

pub fn binding(disk_bytes: u64) -> Binding {
    Binding {
        machine: MacAddress([0x52, 0x54, 0, 0, 0, 1]),
        disk: DiskIdentity {
            serial: "S1".into(),
            model: "Disk".into(),
            bytes: disk_bytes,
            sector_bytes: 512,
            ..DiskIdentity::default()
        },
    }
}

#[track_caller]
pub fn assert_mentions(error: impl ToString, words: &[&str]) {
    let text = error.to_string();
    assert!(
        words.iter().all(|it| text.contains(it)),
        "{words:?}: {text}"
    );
}

impl Fixture {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::create(folder.path()).unwrap();
        Self { folder, store }
    }

    pub fn import(&self, as_name: &str, bytes: &[u8]) -> Result<Imported, ImportError> {
        let source = stream(bytes);
        self.store.import(&name(as_name), source, None, &mut |_| {})
    }

    pub fn content(&self, of: &str) -> Result<Vec<u8>, Error> {
        let image = self.store.read_image(&name(of))?;
        let mut bytes = vec![0xAA; image.size() as usize];
        image.read_at(0, &mut bytes).map(|()| bytes)
    }

    /// Imports `disk` as "image", and deploys it.
    pub fn deploy(&self, disk: &[u8], config_drive: Option<&[u8]>) -> Result<Deployment, Error> {
        self.import("image", disk).unwrap();
        self.store.create_deployment(NewDeployment {
            image: name("image"),
            node: "node".into(),
            config_drive: config_drive.map(Into::into),
            hints: DiskHints::default(),
            policy: PolicyChange::default(),
        })
    }

    /// All the files in a folder of the store.
    pub fn files(&self, under: &str) -> BTreeSet<PathBuf> {
        fn walk(path: &Path) -> Vec<PathBuf> {
            match fs::read_dir(path) {
                Ok(entries) => entries.flat_map(|it| walk(&it.unwrap().path())).collect(),
                Err(_) => path.exists().then(|| path.into()).into_iter().collect(),
            }
        }
        walk(&self.folder.path().join(under)).into_iter().collect()
    }

    /// Checks that the import is refused in these words, and leaves nothing behind.
    #[track_caller]
    pub fn refuses(&self, bytes: &[u8], words: &[&str]) {
        let before = self.files("");
        assert_mentions(self.import("refused", bytes).unwrap_err(), words);
        assert_eq!(self.files(""), before);
    }
}
