//! The bare hardware, behind safe interfaces.

pub mod apic;
pub mod board;
pub mod bulk;
pub mod clock;
pub mod config;
pub mod console;
pub mod device;
pub mod extended;
pub mod heap;
pub mod held;
pub mod host;
pub mod memory;
pub mod msr;
pub mod ports;
pub mod random;
pub mod vectors;
