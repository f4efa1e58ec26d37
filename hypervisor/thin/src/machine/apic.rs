//! This CPU's local APIC, which belongs to the guest, in whichever mode the guest has put it.

use core::arch::x86_64::{__cpuid, __cpuid_count};

use lostwax_hal::{Registers, Width};
use lostwax_x86::ipi::{ApicId, Ipi};
use lostwax_x86::paging::PAGE;

use super::memory::Mmio;
use super::msr::{Msr, Refused};

pub const TOPOLOGY_LEAF: u32 = 0xB;

pub const IS_BOOT_CPU: u64 = 1 << 8;
const X2APIC_MODE: u64 = 1 << 10;
const DELIVERY_PENDING: u32 = 1 << 12;
/// Lower vectors are exceptions.
const FIRST_INTERRUPT: u8 = 32;
const SEND_PATIENCE: u32 = 100_000;

/// A register, by its offset in an xAPIC's page (APM 16.3.2).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Register(pub usize);

impl Register {
    pub const ID: Self = Self(0x020);
    pub const END_OF_INTERRUPT: Self = Self(0x0B0);
    pub const SPURIOUS_VECTOR: Self = Self(0x0F0);
    pub const COMMAND: Self = Self(0x300);
    pub const COMMAND_HIGH: Self = Self(0x310);
    pub const TIMER_VECTOR: Self = Self(0x320);

    /// The same register of an x2APIC.
    pub const fn msr(self) -> Msr {
        Msr(0x800 + self.0 as u32 / 16)
    }
}

/// The page that an APIC base register names.
pub fn page_of(base_register: u64) -> u64 {
    base_register & !(PAGE - 1)
}

/// The id that this CPU was given at reset. The start-up code in `smp` finds it the same way.
pub fn id() -> ApicId {
    let topology = __cpuid_count(TOPOLOGY_LEAF, 0);
    match __cpuid(0).eax >= TOPOLOGY_LEAF && topology.ebx != 0 {
        true => ApicId(topology.edx),
        false => ApicId(__cpuid(1).ebx >> 24),
    }
}

/// An INIT sends that one to the firmware's first instruction, and no other.
pub fn is_boot_cpu() -> bool {
    Msr::APIC_BASE.get() & IS_BOOT_CPU != 0
}

pub enum Apic {
    Xapic(Mmio),
    X2apic,
}

impl Apic {
    pub fn current() -> Self {
        let base = Msr::APIC_BASE.get();
        if base & X2APIC_MODE != 0 {
            return Self::X2apic;
        }
        // SAFETY: that page holds the APIC's registers.
        Self::Xapic(unsafe { Mmio::new(page_of(base)..page_of(base) + PAGE) })
    }

    pub fn read(&self, register: Register) -> u32 {
        match self {
            Self::Xapic(page) => page.read(register.0),
            Self::X2apic => register.msr().read().map_or(0, |value| value as u32),
        }
    }

    /// Sends an IPI of the guest's. An xAPIC already holds its destination.
    pub fn forward(&self, ipi: Ipi) -> Result<(), Refused> {
        match self {
            Self::Xapic(page) => page.write(Register::COMMAND.0, ipi.command),
            Self::X2apic => {
                let value = u64::from(ipi.destination.0) << 32 | u64::from(ipi.command);
                // SAFETY: `smp` keeps an INIT from a CPU that is in the hypervisor.
                unsafe { Register::COMMAND.msr().write(value) }?;
            }
        }
        Ok(())
    }

    /// Makes the other CPUs exit soon, although an idle one may be asleep for minutes. A timer
    /// interrupt that comes early is the one interrupt that every OS takes without asking why.
    pub fn wake_others(&self) {
        let timer = self.read(Register::TIMER_VECTOR);
        if timer as u8 >= FIRST_INTERRUPT {
            self.send(Ipi::to_others(timer as u8));
        }
    }

    /// Sends any IPI, and keeps the destination that the guest may have written for its next.
    pub fn send(&self, ipi: Ipi) {
        let Self::Xapic(page) = self else {
            // Our own IPIs have no reserved bit set.
            let _ = self.forward(ipi);
            return;
        };
        let idle = || self.read(Register::COMMAND) & DELIVERY_PENDING == 0;
        let await_idle = || (0..SEND_PATIENCE).any(|_| idle());
        await_idle();
        let guests = self.read(Register::COMMAND_HIGH);
        page.write(Register::COMMAND_HIGH.0, ipi.destination.0 << 24);
        page.write(Register::COMMAND.0, ipi.command);
        await_idle();
        page.write(Register::COMMAND_HIGH.0, guests);
    }
}

/// By an xAPIC's offsets.
impl Registers for Apic {
    fn load(&self, offset: usize, _: Width) -> u32 {
        self.read(Register(offset))
    }

    fn store(&self, offset: usize, _: Width, value: u32) {
        match self {
            Self::Xapic(page) => page.write(offset, value),
            // SAFETY: the APIC is the guest's, and the host takes no interrupt.
            Self::X2apic => unsafe { Register(offset).msr().write(value.into()) }.unwrap_or(()),
        }
    }
}
