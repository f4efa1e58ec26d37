//! A guest that has its disk controller to itself, and can be taken from one machine to another.
//!
//! The drivers are after the manner of Linux's, and check all that they read.

mod ahci;
mod guest;
mod host;
mod ide;
mod nvme;
mod work;

pub use guest::{Guest, Instance};
pub use host::{Board, Host};
pub use ide::Cable;
pub use work::DISK_BYTES;
