//! `lostwax-board`: the daemon of a base server.
//!
//! It is on no guest's data path. Cards, VMs and back ends run by themselves, and a daemon that
//! starts takes them over as it finds them. The [`base`] has a [`slot`] for each board or VM and a
//! [`pool`] of volumes, and [`redfish`] shows them. A volume can bring [`middleware`] along.

#![deny(unsafe_code)]

pub mod backend;
pub mod base;
pub mod cli;
pub mod config;
pub mod confined;
mod error;
mod files;
pub mod firmware;
pub mod hardware;
pub mod middleware;
pub mod pool;
mod process;
pub mod redfish;
mod share;
pub mod slot;
mod uplink;

pub use error::{Context, Error, Result};
