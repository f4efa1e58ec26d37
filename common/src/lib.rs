//! What the programs that run on Linux have in common: the image service and a base server's.

#![forbid(unsafe_code)]

#[cfg(feature = "https")]
pub mod https;
#[cfg(feature = "link")]
pub mod link;
pub mod size;
pub mod syscalls;
