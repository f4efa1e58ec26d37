//! The seam between the vendor-neutral hypervisor and a CPU's virtualization extension.

use lostwax_hal::{GuestPhys, HostPhys};
use lostwax_x86::state::GuestState;

use crate::machine::msr::Msr;

/// What a guest may do with a page. Anything else is an [`Exit::Memory`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Permit {
    Nothing,
    Reading,
}

/// A page that is not simply the guest's own.
#[derive(Debug, Clone, Copy)]
pub struct SpecialPage {
    pub page: GuestPhys,
    pub backing: HostPhys,
    pub permit: Permit,
}

/// What every CPU traps, besides CPUID and the extension's own instructions and registers.
pub struct Traps<'a> {
    pub address_bits: u32,
    pub pages: &'a [SpecialPage],
    pub ports: &'a [u16],
    pub msr_writes: &'a [Msr],
}

/// The traps that come and go.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Watch {
    /// HLT and MWAIT.
    pub sleep: bool,
    /// RDTSC and RDTSCP.
    pub timestamp: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    InvalidOpcode,
    GeneralProtection,
}

/// Why the guest stopped. It is left at the instruction, which is `length` bytes long.
#[derive(Debug, Clone, Copy)]
pub enum Exit {
    Cpuid {
        length: u8,
    },
    Timestamp {
        length: u8,
        with_cpu: bool,
    },
    /// `for_good` if no interrupt can end it.
    Sleep {
        length: u8,
        for_good: bool,
    },
    /// Of any register in [`Traps::msr_writes`], and perhaps of others.
    ReadMsr {
        length: u8,
    },
    WriteMsr {
        length: u8,
    },
    Port {
        length: u8,
        port: u16,
        width: u8,
        write: bool,
    },
    /// An instruction's own read or write of data.
    Memory {
        address: GuestPhys,
    },
    /// INVD, which would throw away our writes too.
    DiscardCaches {
        length: u8,
    },
    /// The guest has put itself in a state that the CPU will not run.
    Impossible,
    /// The vendor's code has dealt with it.
    Handled,
}

/// One CPU's guest.
pub trait Vcpu: Sized {
    /// What all CPUs have in common, such as the nested page tables.
    type Shared: Sync + 'static;
    /// The memory that one CPU needs. It is made once, and used again each time that CPU starts.
    type Memory: Send + 'static;

    /// The bits of EFER that must stay set until [`release`](Self::release).
    const HOST_EFER: u64;

    /// Says what this CPU lacks, and what to do about it.
    fn check() -> Result<(), &'static str>;

    /// The heap that [`shared`](Self::shared) and [`memory`](Self::memory) take.
    fn heap_bytes(address_bits: u32, special_pages: usize, cpus: usize) -> usize;

    fn shared(traps: &Traps<'_>) -> Self::Shared;

    fn memory() -> Self::Memory;

    /// Takes the extension's feature bits out of the answer to CPUID.
    fn mask_cpuid(leaf: u32, answer: &mut core::arch::x86_64::CpuidResult);

    /// Turns the extension on for this CPU.
    ///
    /// # Safety
    ///
    /// The CPU must be on the host's tables, and have passed [`check`](Self::check).
    unsafe fn start(
        shared: &'static Self::Shared,
        memory: &'static mut Self::Memory,
        state: GuestState,
    ) -> Self;

    /// Runs the guest until its next exit.
    fn run(&mut self, watch: Watch) -> Exit;

    /// Changes to the general-purpose registers and RIP reach the guest.
    fn state(&mut self) -> &mut GuestState;

    /// The guest takes this in place of the instruction that it stopped at.
    fn inject(&mut self, fault: Fault);

    /// Puts in the CPU whatever the extension kept for the guest and [`GuestState`] does not hold.
    ///
    /// # Safety
    ///
    /// The CPU must be about to leave.
    unsafe fn load_hidden_state(&self);

    /// Turns the extension off for this CPU, and lets held NMIs and INITs in.
    ///
    /// # Safety
    ///
    /// The guest cannot be run again. This changes only RAX, RCX, RDX and the flags.
    unsafe extern "sysv64" fn release();
}
