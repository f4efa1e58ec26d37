//! An AHCI controller, its disks, and a driver for it.

pub mod guest;
pub mod hba;
pub mod hostile;
pub mod port;
pub mod regs;
mod rig;

pub use rig::AhciRig;
