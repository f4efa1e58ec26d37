//! Saving the guest's devices, and putting them back on this machine or on a like one.

mod format;

pub use format::StateError;
pub(crate) use format::{decode, encode};
