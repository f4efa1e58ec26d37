//! What an instance needs of the machine that it runs on.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use serde::{Deserialize, Serialize};

/// All that a destination must know before the first page comes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    pub machine: Machine,
    /// The memory that moves, in ascending whole pages. None of the hypervisor's is in it.
    pub ram: Vec<Range<u64>>,
    /// What the OS was told to leave alone, and so where any hypervisor under it must lie.
    pub lodging: Range<u64>,
    /// Another such page, below 1 MiB, at which CPUs start.
    pub trampoline: u64,
    pub firmware: Firmware,
    pub variables: Vec<Variable>,
    /// The name and the version of each part that will come.
    pub parts: Vec<(String, u16)>,
}

/// The hardware, as far as an OS relies on it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub cpu_model: String,
    /// Words of CPUID, each with the name of its leaf and register.
    pub cpu_features: Vec<(String, u32)>,
    pub apic_ids: Vec<u32>,
    /// Where the ACPI tables put the chipset's registers, each under its name.
    pub acpi: Vec<(String, u64)>,
    pub devices: Vec<Device>,
}

/// A PCI function.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    /// Bus, device and function, in 8, 5 and 3 bits.
    pub address: u16,
    pub vendor: u16,
    pub device: u16,
    /// If the OS does not see it, where its registers are. They stay there.
    pub hidden: Option<Vec<u64>>,
}

/// The firmware that booted the OS, whose runtime services the OS calls.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Firmware {
    /// Equal for two that have the same code and data in the same places. It is empty once the
    /// instance has been on a machine with another.
    pub build: Vec<u8>,
    /// The page through which the OS's calls go.
    pub gate: u64,
    /// Where the OS has mapped the firmware's memory. It is empty if the OS calls it where it lies.
    pub mappings: Vec<Mapping>,
}

/// An entry of the map that the OS gave `SetVirtualAddressMap`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mapping {
    pub kind: u32,
    pub physical: u64,
    pub linear: u64,
    pub pages: u64,
    pub attributes: u64,
}

/// A non-volatile UEFI variable that belongs to the instance.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Variable {
    pub vendor: [u8; 16],
    /// UCS-2, with its terminator.
    pub name: Vec<u16>,
    pub attributes: u32,
    pub data: Vec<u8>,
}
