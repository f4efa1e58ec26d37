//! All that a middleware module links.
//!
//! A module does one job for one guest, in a sandboxed process of its own. It sees only that guest's
//! [`Connection`]s and one [`Folder`], and can be killed at any moment. It implements [`Module`], and
//! its program calls [`main`]. `example/counter.rs` is a whole one.

#![forbid(unsafe_code)]

mod alone;
mod budget;
mod cli;
mod connection;
pub mod folder;
mod host;
pub mod protocol;
pub mod sandbox;
mod supervised;

use std::fmt::Display;

pub use budget::{Budget, Lease};
pub use cli::{log_as, main};
pub use connection::Connection;
pub use folder::{File, Folder};
pub use host::MOST_CONNECTIONS;

pub trait Module: Sized + Send + Sync + 'static {
    /// The name of its program: `lostwax-`, and the name by which an operator turns it on.
    const PROGRAM: &'static str;
    /// The first line of its `--help`.
    const ABOUT: &'static str;

    /// Its text is for the operator.
    type Error: Display;

    /// No other process has the folder. An error is reported as the module's trouble, and a later
    /// connection leads to another try.
    fn open(folder: &Folder) -> Result<Self, Self::Error>;

    /// Serves one connection to its end, on a thread of its own.
    ///
    /// An error ends the process, and tells the next that this one [has crashed](Folder::has_crashed).
    /// So nothing that the guest sends, or fails to send, may lead to one.
    fn serve(&self, connection: Connection) -> Result<(), Self::Error>;

    /// How much of its quota the guest has used. It must not wait.
    fn used_bytes(&self) -> u64;
}
