//! The host's half of `ENGINE=LOSTWAX`: ordered maps, with atomic, conditional and idempotent commits.
//!
//! Transactions, locks and snapshots live in the guest, so a process of this module has nothing to
//! lose. `docs/modules.md` has the protocol and the stored format.

#![forbid(unsafe_code)]

mod body;
mod error;
pub mod protocol;
mod queries;
mod reply;
mod session;
mod store;

use std::sync::Arc;

use lostwax_module::{Budget, Connection, Folder, Module};
use parking_lot::Mutex;

pub use error::Error;
use error::Result;
use session::Session;
use store::Store;

/// For requests, and for replies, that are too long for a connection's own allowance.
const REQUEST_MEMORY: usize = 64 << 20;
const REPLY_MEMORY: usize = 160 << 20;

pub struct Tables {
    folder: Folder,
    store: Store,
    /// How many connections have the store's claim.
    holders: Mutex<usize>,
    requests: Arc<Budget>,
    replies: Arc<Budget>,
}

impl Module for Tables {
    const PROGRAM: &'static str = "lostwax-tables";
    const ABOUT: &'static str = "Keeps the MariaDB tables of one guest on the host";
    type Error = Error;

    fn open(folder: &Folder) -> Result<Self> {
        Ok(Self {
            folder: folder.clone(),
            store: Store::open(folder)?,
            holders: Mutex::default(),
            requests: Budget::new(REQUEST_MEMORY),
            replies: Budget::new(REPLY_MEMORY),
        })
    }

    fn serve(&self, connection: Connection) -> Result<()> {
        Session::new(self, connection).run()
    }

    fn used_bytes(&self) -> u64 {
        self.store.used()
    }
}
