//! The module in this process, on a folder whose files a test can watch.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use lostwax_module::folder::Witness;
use lostwax_module::{Connection, Folder, Module};
use lostwax_tables::{Error, Tables};
use tempfile::{TempDir, tempdir};

use crate::client::Client;

pub const MIB: u64 = 1 << 20;
pub const CLAIM: u64 = 7;

pub struct Rig {
    pub folder: Folder,
    tables: Arc<Tables>,
    sessions: Mutex<Vec<JoinHandle<Result<(), Error>>>>,
    pub root: TempDir,
}

impl Rig {
    pub fn new(quota: u64) -> Self {
        Self::open(tempdir().unwrap(), quota).unwrap()
    }

    pub fn open(root: TempDir, quota: u64) -> Result<Self, Error> {
        Self::witnessed(root, quota, Box::new(|_, _| Ok(())))
    }

    pub fn witnessed(root: TempDir, quota: u64, witness: Witness) -> Result<Self, Error> {
        let folder = Folder::witnessed(root.path(), witness)?;
        folder.lock()?;
        folder.set_quota(quota);
        Ok(Self {
            tables: Arc::new(Tables::open(&folder)?),
            folder,
            sessions: Mutex::default(),
            root,
        })
    }

    /// One that has not said Hello.
    pub fn stranger(&self) -> Client {
        let (guest, ours) = UnixStream::pair().unwrap();
        let tables = self.tables.clone();
        let session = thread::spawn(move || tables.serve(Connection::new(ours)?));
        self.sessions.lock().unwrap().push(session);
        Client::new(guest)
    }

    pub fn client(&self, lane: u16) -> Client {
        let mut client = self.stranger();
        client.hello(CLAIM, true).unwrap();
        Client { lane, ..client }
    }

    /// Waits for every connection to end, and returns what would have ended the process.
    pub fn failures(&self) -> Vec<String> {
        let sessions = std::mem::take(&mut *self.sessions.lock().unwrap());
        let ends = sessions.into_iter().map(|it| it.join().unwrap());
        ends.filter_map(|it| Some(it.err()?.to_string())).collect()
    }

    /// The folder as a kill would leave it, while nothing is being written.
    pub fn copy(&self) -> TempDir {
        copy(self.root.path())
    }

    pub fn killed(&self) -> Self {
        Self::open(self.copy(), self.folder.quota()).unwrap()
    }
}

pub fn copy(folder: &Path) -> TempDir {
    let copy = tempdir().unwrap();
    for file in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    copy
}

/// Bytes in which a misplaced piece would show.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut unit = vec![0; length.min(1021)];
    fastrand::Rng::with_seed(seed).fill(&mut unit);
    let mut bytes = unit.repeat(length.div_ceil(1021));
    bytes.truncate(length);
    bytes
}
