//! An IDE controller, its devices, and a driver for it.

mod channel;
pub mod controller;
mod device;
pub mod guest;
pub mod hostile;
pub mod regs;
mod rig;

pub use rig::IdeRig;
