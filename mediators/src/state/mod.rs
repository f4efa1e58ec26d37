//! Saving the guest's devices, and putting them back on this machine or on a like one.
//!
//! Each kind of device has a module that implements `Device`. [`Devices`] is all of one machine's.

mod device;
mod devices;
mod format;
mod machine;
mod time;

pub use crate::platform::{LegacyWatch, apic};
pub(crate) use device::{Device, Module, Refusal, Shadows};
pub use devices::Devices;
pub use format::{StateError, decode, encode};
pub use lostwax_hal::Chipset;
pub use machine::{Fate, Function};
pub(crate) use time::{Reading, pause, within};
