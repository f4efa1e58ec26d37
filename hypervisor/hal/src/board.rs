//! The guest's own devices, for those who save and restore them.

use alloc::vec::Vec;
use core::ops::Range;

use crate::{Clock, GuestMemory, GuestPhys, Registers};

/// Where the fixed devices are. What a machine lacks is none, or an empty range.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Chipset {
    pub io_apics: Vec<u64>,
    pub hpet: Option<u64>,
    /// The ports of PM1a's status, and then of its enable bits.
    pub pm1_event: Range<u16>,
    pub pm1_control: Option<u16>,
    pub pm_timer: Option<u16>,
    pub pm_timer_bits: u8,
    /// The ports of GPE0's status, and then of its enable bits.
    pub gpe: Range<u16>,
    pub smi_command: Option<u16>,
    /// What to write there to have the firmware hand the events over to the OS.
    pub acpi_enable: u8,
}

/// Reaches any register that the guest could. Those of the hypervisor's devices read as all ones.
pub trait Board: Clone + 'static {
    type Registers: Registers + Clone + 'static;
    type Memory: GuestMemory + Clone + 'static;
    type Clock: Clock + Clone + 'static;

    fn ports(&self, ports: Range<u16>) -> Self::Registers;

    fn mapped(&self, addresses: Range<u64>) -> Self::Registers;

    /// The first 256 bytes of a function's configuration, by bus, device and function.
    fn config(&self, function: u16) -> Self::Registers;

    fn memory(&self) -> Self::Memory;

    /// The instance's time. It goes on from one machine to the next, and counts the pause.
    fn clock(&self) -> Self::Clock;
}

/// Takes note of memory that a device writes, which no page table would show.
pub trait DmaLog {
    /// What is not the guest's memory is passed over.
    fn note(&mut self, start: GuestPhys, bytes: u64);
}
