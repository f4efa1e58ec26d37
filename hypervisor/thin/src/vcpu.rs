//! The seam between the vendor-neutral hypervisor and a CPU's virtualization extension.

use alloc::vec::Vec;
use core::arch::x86_64::CpuidResult;
use core::ops::Range;
use core::time::Duration;

use lostwax_hal::{GuestPhys, PAGE_BYTES};
use lostwax_x86::identity::IdentityMap;
use lostwax_x86::paging::PageFault;
use lostwax_x86::snapshot::HiddenState;
use lostwax_x86::state::{Gpr, GuestState};

use crate::machine::msr::Msr;
use crate::traps::Traps;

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
    /// How soon an [`Exit::Timer`] comes, where there is a [timer](Vcpu::has_timer).
    pub timer: Option<Duration>,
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
    /// It is held until the host [takes](crate::machine::held::take_nmi) it, or a guest may.
    Nmi,
    /// An IRET.
    Return,
    /// If the guest was asleep with interrupts on, it has woken.
    Timer,
    /// On a CPU that [outlives](Vcpu::outlives_init) one. The next exit is the start-up.
    Init,
    /// The guest must be [replaced](Vcpu::replace) before it runs.
    Startup {
        vector: u8,
    },
    /// A triple fault, or another event that must reset the whole machine.
    Shutdown,
    /// The guest has put itself in a state that the CPU will not run.
    Impossible,
    /// The vendor's code has dealt with it.
    Handled,
}

impl Exit {
    pub fn halt(state: &GuestState, length: u8) -> Self {
        let for_good = !state.takes_interrupts();
        Self::Sleep { length, for_good }
    }

    /// MWAIT or MWAITX.
    pub fn wait(state: &GuestState, length: u8) -> Self {
        /// A masked interrupt ends it, or a timer does, as in Linux's `udelay`.
        const ENDS_ANYWAY: u64 = 0b11;
        let for_good = !state.takes_interrupts() && state[Gpr::RCX] & ENDS_ANYWAY == 0;
        Self::Sleep { length, for_good }
    }
}

/// The two pages that an extension needs for each CPU, and uses again each time that it starts.
#[repr(C, align(4096))]
pub struct Pages(pub [[u8; PAGE_BYTES]; 2]);

/// One CPU's guest, and what all of a vendor's have in common.
pub trait Vcpu: Sized {
    /// If the first is not met, the others are not listed, and nothing else here may be called.
    fn requirements() -> Vec<Requirement>;

    fn has_timer() -> bool;

    /// Whether a CPU stays under the hypervisor at an INIT.
    fn outlives_init() -> bool;

    /// How many of the physical address bits that CPUID counts are not for addresses.
    fn reserved_address_bits() -> u32;

    /// Addresses whose use is a fault, and so would be the host's.
    fn unusable_addresses(address_bits: u32) -> Range<u64>;

    /// Nested tables in which every page is the guest's own.
    fn nested_map(address_bits: u32) -> IdentityMap;

    /// How many exceptions those have from the start.
    fn nested_exceptions(address_bits: u32) -> usize;

    /// The bits of the MSR map that trap a register's reads and writes. One without always traps.
    fn msr_bits(msr: Msr) -> Option<[usize; 2]>;

    /// Those that [`run`](Self::run) has a say in. Their reads and writes trap.
    fn own_msrs() -> &'static [Msr];

    /// Takes out of the answer to CPUID the extension, and what does not work under it.
    fn mask_cpuid(leaf: u32, subleaf: u32, answer: &mut CpuidResult);

    /// Turns the extension on for this CPU. The guest's hidden state is what the CPU has.
    ///
    /// # Safety
    ///
    /// The CPU must be on the host's tables, and meet the [`requirements`](Self::requirements).
    unsafe fn start(traps: &'static Traps, pages: &'static mut Pages, state: GuestState) -> Self;

    /// Runs the guest until its next exit.
    fn run(&mut self, watch: Watch) -> Exit;

    /// Lets an NMI that this CPU holds reach the host's handler. The extension must be on.
    fn admit_nmi();

    /// Makes this CPU hold an NMI.
    fn raise_nmi();

    /// Where the host goes on after its handler has held an event at `rip`.
    fn recovery(rip: u64) -> u64;

    /// Takes effect at the next run.
    fn flush_tlb(&mut self);

    /// Changes to the general-purpose registers, RIP and the flags reach the guest.
    fn state(&mut self) -> &mut GuestState;

    /// The guest takes this in place of the instruction that it stopped at.
    fn inject(&mut self, fault: Fault);

    /// Whether the guest has an exception or an interrupt to take before its next instruction.
    fn has_event(&self) -> bool;

    /// Until the next run, the CPU's own MSRs are the guest's too, but for those of its state.
    fn hidden_state(&mut self) -> HiddenState;

    /// Makes it another guest, whose other MSRs are those that the CPU has now.
    fn replace(&mut self, state: GuestState, hidden: &HiddenState);

    /// Keeps NMIs from the host from now on, and says whether the CPU may be handed back.
    fn seal(&mut self) -> bool;

    /// Puts in the CPU EFER, and whatever the extension kept and [`GuestState`] does not hold.
    ///
    /// # Safety
    ///
    /// It must have been [sealed](Self::seal), and must be [released](Self::release) next.
    unsafe fn hand_back(&mut self);

    /// Turns the extension off for this CPU, if it is on.
    ///
    /// # Safety
    ///
    /// The guest cannot be run again. This changes only RAX, RCX, RDX and the flags.
    unsafe extern "sysv64" fn release();
}
