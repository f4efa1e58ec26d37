//! What a supervisor and a module say to each other.
//!
//! The first message is a [`Plan`] with `Folder`, on standard input. The module answers once it is
//! confined, and then answers each [`Order`]. Every answer is a [`Status`]. An upgrade has a new
//! daemon talk to an old module, so a field is never removed, and a new one has a default.

use serde::{Deserialize, Serialize};

pub use lostwax_cell::limit::{Flow, Limits};
pub use lostwax_cell::mail::{Handle, Handles, Mailbox};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    /// The user and group to become. The module first gives it the folder and the files in it.
    pub user: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Order {
    /// With `Control`, once its predecessor has ended. From then on it outlives the supervisor.
    ///
    /// The answer does not wait for the store to open: connections do. See [`Status::is_ready`].
    Serve,
    /// With `Door`, which takes the place of the last one. Open connections stay.
    Door,
    /// Only the limits of a disk count. The quota is 0 until the first, so send one before `Serve`.
    Limit {
        limits: Limits,
        quota_bytes: u64,
    },
    Report,
    /// It is not answered.
    Quit,
}

/// Counts start anew with each process.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub version: String,
    /// Its reads and writes of the folder.
    pub flow: Flow,
    pub used_bytes: u64,
    /// How many are open.
    pub connections: u64,
    /// It has opened its store.
    pub is_ready: bool,
    /// Why it cannot serve, and the cure. It then closes each connection, and leaves the store alone.
    pub trouble: Option<String>,
}
