//! The parts of an x86 hypervisor that are only arithmetic, and so can be tested on any host.
//!
//! "APM" is the AMD64 Architecture Programmer's Manual, volume 2. "SDM" is the Intel 64 Software
//! Developer's Manual, volume 3.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod acpi;
pub mod decode;
pub mod detour;
pub mod emulate;
pub mod flash;
pub mod identity;
pub mod iommu;
pub mod ipi;
pub mod lock;
pub mod memory_types;
pub mod operand;
pub mod paging;
pub mod pci;
pub mod pe;
pub mod sleep;
pub mod snapshot;
pub mod state;
pub mod task;
pub mod vmx;
