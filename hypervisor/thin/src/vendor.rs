//! Choosing the virtualization extension that this machine has.

use alloc::vec::Vec;
use core::arch::naked_asm;
use core::arch::x86_64::{__cpuid, CpuidResult};
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lostwax_x86::identity::IdentityMap;
use lostwax_x86::snapshot::HiddenState;
use lostwax_x86::state::GuestState;

use crate::machine::msr::Msr;
use crate::svm::Svm;
use crate::traps::Traps;
use crate::vcpu::{Exit, Fault, Pages, Requirement, Vcpu, Watch};
use crate::vmx::Vmx;

static IS_VMX: AtomicBool = AtomicBool::new(false);

pub enum Vendor {
    Svm(Svm),
    Vmx(Vmx),
}

/// Comes before any other use. A CPU that has neither is taken for one that lacks its maker's.
pub fn detect() {
    let is_intel = __cpuid(0).ebx.to_le_bytes() == *b"Genu";
    IS_VMX.store(is_intel || Vmx::is_present(), Relaxed);
}

/// Functions of [`Vcpu`] that go to the extension in use.
macro_rules! of_machine {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        fn $name($($argument: $type),*) $(-> $result)? {
            match IS_VMX.load(Relaxed) {
                false => Svm::$name($($argument),*),
                true => Vmx::$name($($argument),*),
            }
        }
    )*};
}

macro_rules! of_cpu {
    ($self:ident.$($call:tt)*) => {
        match $self {
            Self::Svm(vcpu) => vcpu.$($call)*,
            Self::Vmx(vcpu) => vcpu.$($call)*,
        }
    };
}

impl Vcpu for Vendor {
    of_machine! {
        fn requirements() -> Vec<Requirement>;
        fn has_timer() -> bool;
        fn outlives_init() -> bool;
        fn reserved_address_bits() -> u32;
        fn unusable_addresses(address_bits: u32) -> Range<u64>;
        fn nested_map(address_bits: u32) -> IdentityMap;
        fn nested_exceptions(address_bits: u32) -> usize;
        fn msr_bits(msr: Msr) -> Option<[usize; 2]>;
        fn own_msrs() -> &'static [Msr];
        fn mask_cpuid(leaf: u32, subleaf: u32, answer: &mut CpuidResult);
        fn admit_nmi();
        fn raise_nmi();
        fn recovery(rip: u64) -> u64;
    }

    unsafe fn start(traps: &'static Traps, pages: &'static mut Pages, state: GuestState) -> Self {
        // SAFETY: as the caller promises.
        unsafe {
            match IS_VMX.load(Relaxed) {
                false => Self::Svm(Svm::start(traps, pages, state)),
                true => Self::Vmx(Vmx::start(traps, pages, state)),
            }
        }
    }

    fn run(&mut self, watch: Watch) -> Exit {
        of_cpu!(self.run(watch))
    }

    fn flush_tlb(&mut self) {
        of_cpu!(self.flush_tlb())
    }

    fn state(&mut self) -> &mut GuestState {
        of_cpu!(self.state())
    }

    fn inject(&mut self, fault: Fault) {
        of_cpu!(self.inject(fault))
    }

    fn has_event(&self) -> bool {
        of_cpu!(self.has_event())
    }

    fn hidden_state(&mut self) -> HiddenState {
        of_cpu!(self.hidden_state())
    }

    fn replace(&mut self, state: GuestState, hidden: &HiddenState) {
        of_cpu!(self.replace(state, hidden))
    }

    fn seal(&mut self) -> bool {
        of_cpu!(self.seal())
    }

    unsafe fn hand_back(&mut self) {
        // SAFETY: as the caller promises.
        unsafe { of_cpu!(self.hand_back()) }
    }

    /// With no indirect jump: a CPU that leaves has the guest's branch tracking on by then.
    #[unsafe(naked)]
    unsafe extern "sysv64" fn release() {
        naked_asm!(
            "cmp byte ptr [rip + {is_vmx}], 0",
            "jne {vmx}",
            "jmp {svm}",
            is_vmx = sym IS_VMX,
            vmx = sym <Vmx as Vcpu>::release,
            svm = sym <Svm as Vcpu>::release,
        )
    }
}
