//! The seam between the vendor-neutral hypervisor and a CPU's virtualization extension.

use alloc::vec::Vec;
use core::ops::Range;

use lostwax_hal::{GuestPhys, HostPhys};
use lostwax_x86::paging::PageFault;
use lostwax_x86::snapshot::HiddenState;
use lostwax_x86::state::GuestState;

use crate::machine::msr::Msr;

/// Something that the hypervisor needs of the machine.
pub struct Requirement {
    pub name: &'static str,
    /// What is wrong, and what to do about it.
    pub met: Result<(), &'static str>,
}

impl Requirement {
    pub fn new(name: &'static str, met: bool, otherwise: &'static str) -> Self {
        let met = met.then_some(()).ok_or(otherwise);
        Self { name, met }
    }
}

/// What a guest may do with a page. Anything else is an [`Exit::Memory`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Permit {
    Nothing,
    Reading,
    Everything,
}

/// What every CPU traps, besides CPUID and the extension's own instructions and registers.
///
/// They may change while guests run. A permit that shrinks holds once each CPU has flushed its TLB.
pub trait Traps: Sync + 'static {
    /// At first every page is the guest's own. The heap has room to set pages in so many places.
    fn new(address_bits: u32, places: usize) -> Self;

    fn has_room(&self, pages: Range<u64>) -> bool;

    fn set_page(&self, page: GuestPhys, backing: HostPhys, permit: Permit);

    fn set_port(&self, port: u16, trapped: bool);

    fn set_msr_writes(&self, msr: Msr, trapped: bool);

    /// Maps memory by pages of this level's size, with tables from a budget of its own. This and
    /// the next two need every CPU stopped, and flushed before it runs on.
    fn refine(&self, memory: Range<u64>, level: u32, budget: usize);

    /// Maps it by large pages again, where it has no trap.
    fn coarsen(&self, memory: Range<u64>);

    /// Visits the start and the size of each page that was written since the last call.
    fn harvest(&self, memory: Range<u64>, visit: &mut dyn FnMut(u64, u64));

    /// Makes a page count as written.
    fn soil(&self, page: GuestPhys);
}

/// The traps that differ from CPU to CPU.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Watch {
    /// HLT and MWAIT.
    pub sleep: bool,
    /// RDTSC and RDTSCP.
    pub timestamp: bool,
    pub nmi: NmiWatch,
    /// What the guest's time-stamp counter reads more than the host's.
    pub time_offset: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum NmiWatch {
    #[default]
    Nothing,
    /// An NMI is an [`Exit::Nmi`].
    Arrival,
    /// It reaches the guest, whose next IRET is an [`Exit::Return`].
    Return,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    InvalidOpcode,
    GeneralProtection,
    Page(PageFault),
}

/// An `IN`, `OUT`, `INS` or `OUTS` of `length` bytes.
#[derive(Debug, Clone, Copy)]
pub struct PortAccess {
    pub length: u8,
    pub port: u16,
    pub width: u8,
    pub write: bool,
    pub string: bool,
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
    /// Of any register whose writes are trapped, and perhaps of others.
    ReadMsr {
        length: u8,
    },
    WriteMsr {
        length: u8,
    },
    Port(PortAccess),
    /// An instruction's own read or write of data.
    Memory {
        address: GuestPhys,
    },
    /// Any other access to a trapped page: for code, page tables or an interrupt's stack.
    StrayAccess {
        address: GuestPhys,
    },
    /// INVD, which would throw away our writes too.
    DiscardCaches {
        length: u8,
    },
    /// The CPU holds it until the host [admits](Vcpu::admit_nmi) it, or a guest may take it.
    Nmi,
    /// An IRET.
    Return,
    /// The guest has put itself in a state that the CPU will not run.
    Impossible,
    /// The vendor's code has dealt with it.
    Handled,
}

/// One CPU's guest.
pub trait Vcpu: Sized {
    type Traps: Traps;
    /// The memory that one CPU needs. It is made once, and used again each time that CPU starts.
    type Memory: Send + 'static;

    /// The bits of EFER that must stay set until [`release`](Self::release).
    const HOST_EFER: u64;

    fn requirements() -> Vec<Requirement>;

    /// How many of the physical address bits that CPUID counts are not for addresses.
    fn reserved_address_bits() -> u32;

    /// Addresses whose use is a fault, and so would be the host's.
    fn unusable_addresses(address_bits: u32) -> Range<u64>;

    /// The heap that the traps and each CPU's [`memory`](Self::memory) take.
    fn heap_bytes(address_bits: u32, places: usize, cpus: usize) -> usize;

    fn memory() -> Self::Memory;

    /// Takes the extension's feature bits out of the answer to CPUID.
    fn mask_cpuid(leaf: u32, answer: &mut core::arch::x86_64::CpuidResult);

    /// Turns the extension on for this CPU.
    ///
    /// # Safety
    ///
    /// The CPU must be on the host's tables, and meet the [`requirements`](Self::requirements).
    unsafe fn start(
        traps: &'static Self::Traps,
        memory: &'static mut Self::Memory,
        state: GuestState,
    ) -> Self;

    /// Runs the guest until its next exit.
    fn run(&mut self, watch: Watch) -> Exit;

    /// Lets an NMI that this CPU holds reach the host's handler. The extension must be on.
    fn admit_nmi();

    /// Takes effect at the next run.
    fn flush_tlb(&mut self);

    /// Changes to the general-purpose registers, RIP and the flags reach the guest.
    fn state(&mut self) -> &mut GuestState;

    /// The guest takes this in place of the instruction that it stopped at.
    fn inject(&mut self, fault: Fault);

    /// Whether the guest has an exception or an interrupt to take before its next instruction.
    fn has_event(&self) -> bool;

    fn hidden_state(&mut self) -> HiddenState;

    /// Makes it another guest.
    fn replace(&mut self, state: GuestState, hidden: &HiddenState);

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
