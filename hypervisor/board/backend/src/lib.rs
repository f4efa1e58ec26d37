//! The back end: one guest's disk, NIC and console, in one sandboxed process.
//!
//! It opens nothing. `lostwax-board` starts it, and hands it every file and socket by the
//! [`protocol`]. It also keeps nothing: what a successor needs is in the rings, their journals and
//! the volume, so it can be killed at any moment.
//!
//! A thread each serves the disk and the NIC, to a board through IO-Bond's shadow rings or to a VM
//! by vhost-user. The first thread takes orders, and carries the console.

#![deny(unsafe_code)]

pub mod console;
mod disk;
pub mod net;
pub mod port;
pub mod protocol;
mod run;
pub mod transport;
pub mod volume;
pub mod worker;

pub use run::run;
