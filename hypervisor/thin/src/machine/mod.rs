//! The bare hardware, behind safe interfaces.

pub mod apic;
pub mod clock;
pub mod console;
pub mod heap;
pub mod host;
pub mod memory;
pub mod msr;
