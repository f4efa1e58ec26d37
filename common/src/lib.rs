//! What the programs that run on Linux have in common: the image service and a base server's.

#![forbid(unsafe_code)]

#[cfg(feature = "https")]
pub mod https;
pub mod size;
pub mod syscalls;
