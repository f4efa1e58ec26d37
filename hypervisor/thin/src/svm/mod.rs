//! AMD-V. "APM" is the AMD64 Architecture Programmer's Manual, volume 2.
//!
//! Interrupts are not intercepted: the guest owns the APIC and takes its own. The host runs with
//! the global interrupt flag clear, so whatever arrives during an exit waits for the guest.

mod msrs;
mod vmcb;

use alloc::vec;
use alloc::vec::Vec;
use core::arch::x86_64::{__cpuid, CpuidResult};
use core::arch::{asm, naked_asm};
use core::ops::Range;
use core::ptr;

use lostwax_hal::GuestPhys;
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
use crate::vcpu::{Exit, Fault, NmiWatch, Pages, PortAccess, Requirement, Vcpu, Watch};
use vmcb::{Intercepts, NestedFault, PortExit, Vmcb, event, exit};

const FEATURES_LEAF: u32 = 0x8000_0001;
const HAS_SVM: u32 = 1 << 2;
const HAS_SKINIT: u32 = 1 << 12;

const SIZES_LEAF: u32 = 0x8000_0008;
/// A broadcast flush would miss the CPUs that have left, whose TLBs are tagged differently.
const HAS_INVLPGB: u32 = 1 << 3;

const MEMORY_ENCRYPTION_LEAF: u32 = 0x8000_001F;
/// In the system configuration register.
const MEMORY_ENCRYPTION_ON: u64 = 1 << 23;

const SVM_LEAF: u32 = 0x8000_000A;
const HAS_NESTED_PAGING: u32 = 1 << 0;
const HAS_NEXT_RIP: u32 = 1 << 3;
const HAS_GUEST_SPEC_CTRL: u32 = 1 << 20;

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
        if __cpuid(FEATURES_LEAF).ecx & HAS_SVM == 0 {
            let lack = "this CPU has no AMD-V (SVM), or the firmware's settings hide it";
            return vec![Requirement::new("AMD-V", false, lack)];
        }
        let enabled = msrs::VM_CR.get() & msrs::SVM_DISABLED == 0;
        let nested = __cpuid(SVM_LEAF).edx & HAS_NESTED_PAGING != 0;
        vec![
            Requirement::new(
                "AMD-V",
                enabled,
                "AMD-V is turned off; enable SVM in the firmware's settings",
            ),
            Requirement::new(
                "nested paging",
                nested,
                "this CPU's AMD-V has no nested paging",
            ),
        ]
    }

    fn has_timer() -> bool {
        false
    }

    fn outlives_init() -> bool {
        false
    }

    /// Memory encryption takes some, once the firmware has turned it on (APM 7.10.1).
    fn reserved_address_bits() -> u32 {
        match msrs::SYSTEM_CONFIG.get() & MEMORY_ENCRYPTION_ON {
            0 => 0,
            _ => __cpuid(MEMORY_ENCRYPTION_LEAF).ebx >> 6 & 0x3F,
        }
    }

    /// HyperTransport's 12 GiB, which lay just below 1 TiB before family 17h.
    fn unusable_addresses(address_bits: u32) -> Range<u64> {
        let family = 0xF + (__cpuid(1).eax >> 20 & 0xFF);
        let end: u64 = 1 << if family < 0x17 { 40 } else { address_bits };
        end - (12 << 30)..end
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
        match leaf {
            FEATURES_LEAF => answer.ecx &= !(HAS_SVM | HAS_SKINIT),
            SIZES_LEAF => answer.ebx &= !HAS_INVLPGB,
            SVM_LEAF | MEMORY_ENCRYPTION_LEAF => {
                (answer.eax, answer.ebx, answer.ecx, answer.edx) = (0, 0, 0, 0);
            }
            _ => {}
        }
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
            has_next_rip: __cpuid(SVM_LEAF).edx & HAS_NEXT_RIP != 0,
            intercepts,
        }
    }

    fn run(&mut self, watch: Watch) -> Exit {
        self.store(watch);
        // SAFETY: the VMCB is valid and at its physical address, and SVM is on.
        unsafe { vmrun(&mut self.state.gprs, ptr::from_mut(self.vmcb)) };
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
            if __cpuid(SVM_LEAF).edx & HAS_GUEST_SPEC_CTRL != 0 {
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

    fn exit(&mut self) -> Exit {
        let [info, second] = self.vmcb.exit_info;
        match self.vmcb.exit_code {
            exit::CPUID => Exit::Cpuid {
                length: self.length(2),
            },
            code @ (exit::RDTSC | exit::RDTSCP) => Exit::Timestamp {
                length: self.length(if code == exit::RDTSC { 2 } else { 3 }),
                with_cpu: code == exit::RDTSCP,
            },
            exit::HLT => Exit::halt(&self.state, self.length(1)),
            exit::MWAIT => Exit::wait(&self.state, self.length(3)),
            exit::INVD => Exit::DiscardCaches {
                length: self.length(2),
            },
            exit::NMI => Exit::Nmi,
            exit::INIT | exit::SHUTDOWN => Exit::Shutdown,
            exit::IRET => Exit::Return,
            exit::MSR => self.msr_exit(info != 0),
            exit::PORT => self.port_exit(info, second),
            exit::NESTED_PAGE_FAULT => self.memory_exit(info, GuestPhys(second)),
            exit::INVLPGA | exit::VMRUN..=exit::SKINIT => self.refuse(Fault::InvalidOpcode),
            // Some CPUs report it in 32 bits.
            code if code as u32 == exit::INVALID_STATE as u32 => Exit::Impossible,
            code => panic!(
                "exit {code:#x} ({info:#x}, {second:#x}) at {:#x}",
                self.state.rip
            ),
        }
    }

    /// Without help from the CPU, take it that the instruction has no pointless prefix.
    fn length(&self, usual: u8) -> u8 {
        match self.has_next_rip {
            true => self.vmcb.next_rip.wrapping_sub(self.state.rip) as u8,
            false => usual,
        }
    }

    fn msr_exit(&mut self, write: bool) -> Exit {
        let length = self.length(2);
        let state = &mut self.state;
        let (msr, value) = (Msr(state[Gpr::RCX] as u32), state.edx_eax());
        let result = match (msrs::OWN.contains(&msr), write) {
            (false, false) => return Exit::ReadMsr { length },
            (false, true) => return Exit::WriteMsr { length },
            (true, false) => msrs::read(state, msr).map(|value| state.set_edx_eax(value)),
            (true, true) => {
                // EFER changes what page-table entries mean.
                self.vmcb.tlb_control = vmcb::FLUSH_WHOLE_TLB;
                msrs::write(state, msr, value)
            }
        };
        if result.is_err() {
            return self.refuse(Fault::GeneralProtection);
        }
        state.skip(length);
        Exit::Handled
    }

    fn port_exit(&mut self, info: u64, next_rip: u64) -> Exit {
        let kind = PortExit::from_bits_retain(info);
        Exit::Port(PortAccess {
            length: next_rip.wrapping_sub(self.state.rip) as u8,
            port: (info >> 16) as u16,
            // One bit each for 1, 2 and 4 bytes.
            width: (info >> 4 & 0b111) as u8,
            write: !kind.contains(PortExit::READ),
            string: kind.contains(PortExit::STRING),
        })
    }

    fn memory_exit(&mut self, info: u64, address: GuestPhys) -> Exit {
        let indirect = NestedFault::from_bits_retain(info).intersects(NestedFault::all());
        match indirect || self.vmcb.interrupted_event & event::VALID != 0 {
            true => Exit::StrayAccess { address },
            false => Exit::Memory { address },
        }
    }

    fn refuse(&mut self, fault: Fault) -> Exit {
        self.inject(fault);
        Exit::Handled
    }
}

/// Runs the guest with these registers, and stores them back. The VMCB carries RAX and RSP.
#[unsafe(naked)]
unsafe extern "sysv64" fn vmrun(gprs: &mut [u64; 16], vmcb: *mut Vmcb) {
    naked_asm!(
        ".irp register, rbx, rbp, r12, r13, r14, r15, rdi",
        "    push \\register",
        ".endr",
        "mov rax, rsi",
        "mov rcx, [rdi + 1*8]",
        "mov rdx, [rdi + 2*8]",
        "mov rbx, [rdi + 3*8]",
        "mov rbp, [rdi + 5*8]",
        "mov rsi, [rdi + 6*8]",
        ".irp n, 8, 9, 10, 11, 12, 13, 14, 15",
        "    mov r\\n, [rdi + \\n*8]",
        ".endr",
        "mov rdi, [rdi + 7*8]",
        "vmrun rax",
        "pop rax",
        "mov [rax + 1*8], rcx",
        "mov [rax + 2*8], rdx",
        "mov [rax + 3*8], rbx",
        "mov [rax + 5*8], rbp",
        "mov [rax + 6*8], rsi",
        "mov [rax + 7*8], rdi",
        ".irp n, 8, 9, 10, 11, 12, 13, 14, 15",
        "    mov [rax + \\n*8], r\\n",
        ".endr",
        ".irp register, r15, r14, r13, r12, rbp, rbx",
        "    pop \\register",
        ".endr",
        "ret",
    )
}
