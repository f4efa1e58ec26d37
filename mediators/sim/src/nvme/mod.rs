//! An NVMe controller (NVM Express 1.4), and drivers for it.

mod admin;
pub mod bench;
pub mod controller;
pub mod hostile;
mod io;
pub mod pci;
pub mod queue;
mod rig;
pub mod spec;
mod state;

pub use rig::NvmeRig;
