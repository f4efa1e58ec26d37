//! AMD-V. "APM" is the AMD64 Architecture Programmer's Manual, volume 2.
//!
//! Interrupts are not intercepted: the guest owns the APIC and takes its own. The host runs with
//! the global interrupt flag clear, so whatever arrives during an exit waits for the guest.

mod entry;
mod exits;
mod features;
mod msrs;
mod vmcb;

use alloc::vec::Vec;
use core::arch::x86_64::CpuidResult;
use core::arch::{asm, naked_asm};
use core::ops::Range;
use core::ptr;

use lostwax_x86::identity::{IdentityMap, NESTED_READABLE};
use lostwax_x86::ipi::Ipi;
use lostwax_x86::paging::PageFault;
use lostwax_x86::snapshot::HiddenState;
use lostwax_x86::state::{Gpr, GuestState};
use x86_64::registers::control::{Cr0Flags, Cr4Flags, EferFlags};
use x86_64::registers::debug::Dr6Flags;
use x86_64::registers::rflags::RFlags;
use x86_64::structures::idt::ExceptionVector;
use x86_64::structures::paging::PageTableFlags;

use crate::guard;
use crate::machine::apic::{self, Apic};
use crate::machine::held::Held;
use crate::machine::msr::Msr;
use crate::traps::Traps;
use crate::vcpu::{Exit, Fault, NmiWatch, Pages, Requirement, Vcpu, Watch};
use vmcb::{Intercepts, Vmcb, event};

const HOST_EFER: u64 = EferFlags::SECURE_VIRTUAL_MACHINE_ENABLE.bits();

const ALWAYS: Intercepts = Intercepts::CPUID
    .union(Intercepts::INVD)
    .union(Intercepts::INVLPGA)
    .union(Intercepts::PORTS)
    .union(Intercepts::MSRS)
    .union(Intercepts::SVM_INSTRUCTIONS);

pub struct Svm {
    vmcb: &'static mut Vmcb,
    state: GuestState,
    held: &'static Held,
    has_next_rip: bool,
    intercepts: Intercepts,
}

impl Vcpu for Svm {
    fn requirements() -> Vec<Requirement> {
        features::requirements()
    }

    fn has_timer() -> bool {
        false
    }

    fn outlives_init() -> bool {
        false
    }

    fn reserved_address_bits() -> u32 {
        features::key_bits()
    }

    fn unusable_addresses(address_bits: u32) -> Range<u64> {
        features::unusable_addresses(address_bits)
    }

    fn nested_map(address_bits: u32) -> IdentityMap {
        IdentityMap::new(address_bits, NESTED_READABLE | PageTableFlags::WRITABLE)
    }

    fn nested_exceptions(_: u32) -> usize {
        0
    }

    fn msr_bits(msr: Msr) -> Option<[usize; 2]> {
        msrs::bits(msr)
    }

    fn own_msrs() -> &'static [Msr] {
        &msrs::OWN
    }

    fn mask_cpuid(leaf: u32, _: u32, answer: &mut CpuidResult) {
        features::mask(leaf, answer);
    }

    unsafe fn start(traps: &'static Traps, pages: &'static mut Pages, state: GuestState) -> Self {
        let Pages([vmcb, save_area]) = pages;
        vmcb.fill(0);
        // SAFETY: the CPU has SVM, the save area is ours for good, and zeros are a valid VMCB.
        let vmcb = unsafe {
            Msr::EFER
                .write(Msr::EFER.get() | HOST_EFER)
                .and_then(|()| msrs::HOST_SAVE_AREA.write(save_area.as_mut_ptr() as u64))
                .expect("SVM, on a CPU that has it");
            asm!("clgi", options(nomem, nostack, preserves_flags));
            &mut *vmcb.as_mut_ptr().cast::<Vmcb>()
        };
        msrs::obey_init();
        let mut intercepts = ALWAYS;
        if guard::is_fenced() {
            // The chipset may answer either by resetting the boot CPU alone, out of the hypervisor.
            intercepts |= Intercepts::SHUTDOWN;
            intercepts.set(Intercepts::INIT, apic::is_boot_cpu());
            msrs::ignore_pins(apic::is_boot_cpu());
        }
        vmcb.port_map = traps.port_map.0;
        vmcb.msr_map = traps.msr_map.0;
        vmcb.nested_cr3 = traps.nested_root.0;
        vmcb.nested_paging = 1;
        vmcb.asid = 1;
        vmcb.begin_with(&state);
        Self {
            vmcb,
            state,
            held: Held::current(),
            has_next_rip: features::has_next_rip(),
            intercepts,
        }
    }

    fn run(&mut self, watch: Watch) -> Exit {
        self.store(watch);
        // SAFETY: the VMCB is valid and at its physical address, and SVM is on.
        unsafe { entry::vmrun(&mut self.state.gprs, ptr::from_mut(self.vmcb)) };
        self.load();
        self.exit()
    }

    fn admit_nmi() {
        // SAFETY: the host's interrupts are off, and its handler of NMIs only makes a note.
        unsafe { asm!("stgi", "nop", "clgi", options(preserves_flags)) };
    }

    fn raise_nmi() {
        Apic::current().send(Ipi::nmi(apic::id()));
    }

    fn recovery(rip: u64) -> u64 {
        rip
    }

    fn flush_tlb(&mut self) {
        self.vmcb.tlb_control = vmcb::FLUSH_WHOLE_TLB;
    }

    fn state(&mut self) -> &mut GuestState {
        &mut self.state
    }

    fn inject(&mut self, fault: Fault) {
        let protected = self.state.cr0.contains(Cr0Flags::PROTECTED_MODE_ENABLE);
        let event = match fault {
            Fault::InvalidOpcode => ExceptionVector::InvalidOpcode as u64,
            Fault::GeneralProtection if protected => {
                ExceptionVector::GeneralProtection as u64 | event::HAS_ERROR_CODE
            }
            Fault::GeneralProtection => ExceptionVector::GeneralProtection as u64,
            Fault::Page(PageFault { linear, code }) => {
                self.vmcb.cr2 = linear;
                ExceptionVector::Page as u64 | event::HAS_ERROR_CODE | code.bits() << 32
            }
        };
        self.vmcb.injected_event = event | event::EXCEPTION | event::VALID;
    }

    fn has_event(&self) -> bool {
        self.vmcb.injected_event != 0
    }

    fn hidden_state(&mut self) -> HiddenState {
        let vmcb = &mut *self.vmcb;
        vmcb.save_unswitched();
        HiddenState {
            fs: vmcb.fs.into(),
            gs: vmcb.gs.into(),
            ldt: vmcb.ldt.into(),
            task: vmcb.task.into(),
            interrupt_shadow: vmcb.interrupt_shadow & 1 != 0 && vmcb.rip == self.state.rip,
            speculation_control: vmcb.spec_ctrl,
            shadow_stack: vmcb.shadow_stack,
        }
    }

    fn replace(&mut self, state: GuestState, hidden: &HiddenState) {
        let vmcb = &mut *self.vmcb;
        vmcb.begin_with(&state);
        vmcb.save_unswitched();
        (vmcb.fs, vmcb.gs) = (hidden.fs.into(), hidden.gs.into());
        (vmcb.ldt, vmcb.task) = (hidden.ldt.into(), hidden.task.into());
        vmcb.load_unswitched();
        vmcb.interrupt_shadow = hidden.interrupt_shadow.into();
        (vmcb.spec_ctrl, vmcb.shadow_stack) = (hidden.speculation_control, hidden.shadow_stack);
        self.state = state;
    }

    /// The global interrupt flag holds them until the release.
    fn seal(&mut self) -> bool {
        true
    }

    unsafe fn hand_back(&mut self) {
        // SAFETY: the CPU took these values from the guest, and the host can run with them.
        unsafe {
            if features::has_guest_speculation_control() {
                let _ = msrs::SPEC_CTRL.write(self.vmcb.spec_ctrl);
            }
            let efer = Msr::EFER.write(self.state.efer.bits() | HOST_EFER);
            efer.expect("the value that the guest was running with");
        }
    }

    #[unsafe(naked)]
    unsafe extern "sysv64" fn release() {
        naked_asm!(
            "mov ecx, {efer}",
            "rdmsr",
            "xor eax, {svm}",
            "stgi",
            "wrmsr",
            "ret",
            efer = const Msr::EFER.0,
            svm = const HOST_EFER,
        )
    }
}

impl Svm {
    fn store(&mut self, watch: Watch) {
        let (vmcb, state) = (&mut *self.vmcb, &self.state);
        let mut intercepts = self.intercepts;
        intercepts.set(Intercepts::HLT | Intercepts::MWAIT, watch.sleep);
        intercepts.set(Intercepts::RDTSC | Intercepts::RDTSCP, watch.timestamp);
        intercepts.set(Intercepts::NMI, watch.nmi == NmiWatch::Arrival);
        intercepts.set(Intercepts::IRET, watch.nmi == NmiWatch::Return);
        vmcb.set_intercepts(intercepts);
        vmcb.time_offset = watch.time_offset;
        // The shadow of an STI covers one instruction, and we have carried that one out.
        if vmcb.rip != state.rip {
            vmcb.interrupt_shadow = 0;
            if state.rflags.contains(RFlags::TRAP_FLAG) && vmcb.injected_event == 0 {
                vmcb.dr6 |= Dr6Flags::STEP.bits();
                vmcb.injected_event =
                    ExceptionVector::Debug as u64 | event::EXCEPTION | event::VALID;
            }
        }
        // It has come in beside an NMI.
        if self.held.take_machine_check() {
            vmcb.injected_event =
                ExceptionVector::MachineCheck as u64 | event::EXCEPTION | event::VALID;
        }
        (vmcb.rip, vmcb.rax, vmcb.rsp) = (state.rip, state[Gpr::RAX], state[Gpr::RSP]);
        vmcb.rflags = state.rflags.bits();
        (vmcb.efer, vmcb.pat) = (state.efer.bits() | HOST_EFER, state.pat);
    }

    fn load(&mut self) {
        let (vmcb, state) = (&mut *self.vmcb, &mut self.state);
        vmcb.tlb_control = 0;
        // An event that the exit cut short is delivered again (APM 15.7.2). An instruction's own is
        // left to that instruction: injected, it would return to a next RIP that the CPU has not set.
        let event = vmcb.interrupted_event;
        let is_due = event & event::VALID != 0 && !event::is_of_instruction(event);
        vmcb.injected_event = if is_due { event } else { 0 };
        (state.rip, state[Gpr::RAX], state[Gpr::RSP]) = (vmcb.rip, vmcb.rax, vmcb.rsp);
        (state.rflags, state.cpl) = (RFlags::from_bits_retain(vmcb.rflags), vmcb.cpl);
        state.efer = EferFlags::from_bits_retain(vmcb.efer & !HOST_EFER);
        state.cr0 = Cr0Flags::from_bits_retain(vmcb.cr0);
        state.cr4 = Cr4Flags::from_bits_retain(vmcb.cr4);
        (state.cr2, state.cr3) = (vmcb.cr2, vmcb.cr3);
        (state.dr6, state.dr7) = (vmcb.dr6, vmcb.dr7);
        (state.cs, state.ss) = (vmcb.cs.into(), vmcb.ss.into());
        (state.ds, state.es) = (vmcb.ds.into(), vmcb.es.into());
        (state.gdt, state.idt) = (vmcb.gdt.into(), vmcb.idt.into());
    }
}
