//! An AHCI controller, its disks, and a driver for it.

pub mod drive;
pub mod guest;
pub mod hba;
pub mod port;
pub mod regs;
