//! A folder that asks before each step.

use std::sync::{Arc, Mutex};

use crate::backend::{Backend, Expect, Folder, Object, Visitor};
use crate::{Error, Store};

/// The two ways in which an import reaches a store.
#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Folder,
    /// By objects alone, as with S3.
    Remote,
}

pub const KINDS: [Kind; 2] = [Kind::Folder, Kind::Remote];

type Hook = Box<dyn FnMut(&str) -> Result<(), Error> + Send>;

struct Watched {
    inner: Arc<dyn Backend>,
    kind: Kind,
    /// While it runs, all the store's threads wait.
    hook: Mutex<Hook>,
}

/// The hook is told a verb and a key, and may fail the step.
pub fn watch(
    store: &Store,
    kind: Kind,
    hook: impl FnMut(&str) -> Result<(), Error> + Send + 'static,
) -> Store {
    let mut store = store.uncached().unwrap();
    let (inner, hook) = (store.backend, Mutex::new(Box::new(hook) as Hook));
    store.backend = Arc::new(Watched { inner, kind, hook });
    store
}

impl Watched {
    fn step(&self, verb: &str, key: &str) -> Result<(), Error> {
        self.hook.lock().unwrap()(&format!("{verb} {key}"))
    }
}

impl Backend for Watched {
    fn read(&self, key: &str) -> Result<Option<Object>, Error> {
        self.step("read", key)?;
        self.inner.read(key)
    }

    fn write(&self, key: &str, bytes: &[u8], expect: Expect<'_>) -> Result<bool, Error> {
        self.step("write", key)?;
        self.inner.write(key, bytes, expect)
    }

    fn delete(&self, key: &str) -> Result<bool, Error> {
        self.step("delete", key)?;
        self.inner.delete(key)
    }

    fn discard(&self, keys: &[String]) -> Result<(), Error> {
        keys.iter().try_for_each(|key| self.delete(key).map(drop))
    }

    fn walk(&self, prefix: &str, visit: Visitor<'_>) -> Result<(), Error> {
        self.step("walk", prefix)?;
        self.inner.walk(prefix, visit)
    }

    fn folder(&self) -> Option<&Folder> {
        let is_folder = matches!(self.kind, Kind::Folder);
        self.inner.folder().filter(|_| is_folder)
    }
}
