//! Why the guest has stopped, and the exits that only VT-x has.

use bitflags::bitflags;
use lostwax_hal::GuestPhys;
use lostwax_x86::state::Gpr;
use lostwax_x86::task::{self, Cause};
use x86_64::registers::rflags::RFlags;

use super::vmcs::{Blocking, activity, control, guest, info, reason};
use super::{Vmx, features};
use crate::machine::memory::Ram;
use crate::machine::msr::{Msr, Refused};
use crate::machine::{extended, host};
use crate::vcpu::{Exit, Fault, PortAccess, Vcpu};

bitflags! {
    /// SDM table 28-5.
    struct PortExit: u64 {
        const READ = 1 << 3;
        const STRING = 1 << 4;
    }

    /// SDM table 28-7.
    struct NestedFault: u64 {
        const FETCH = 1 << 2;
        /// Of a linear address, and not of the tables that translate one.
        const FINAL = 0b11 << 7;
        const IN_IRET = 1 << 12;
    }
}

const ARITHMETIC_FLAGS: RFlags = RFlags::from_bits_retain(0x8D5);

impl Vmx {
    pub(super) fn exit(&mut self, reason: u16) -> Exit {
        let (length, detail) = (info::LENGTH.get() as u8, info::QUALIFICATION.get());
        match reason {
            reason::CPUID => Exit::Cpuid { length },
            reason::RDTSC | reason::RDTSCP => Exit::Timestamp {
                length,
                with_cpu: reason == reason::RDTSCP,
            },
            reason::HLT => Exit::halt(&self.state, length),
            reason::MWAIT => Exit::wait(&self.state, length),
            reason::INVD => Exit::DiscardCaches { length },
            reason::RDMSR => Exit::ReadMsr { length },
            reason::WRMSR => self.write_msr(length),
            reason::PORT => port_exit(detail, length),
            reason::NESTED_PAGE_FAULT => self.memory_exit(detail),
            reason::TIMER => self.expire(),
            reason::NMI => {
                self.held.add_nmi();
                host::unblock_nmis();
                Exit::Handled
            }
            reason::NMI_WINDOW if self.nmi.is_owed => Exit::Handled,
            reason::NMI_WINDOW => Exit::Return,
            reason::MACHINE_CHECK => {
                self.held.add_machine_check();
                Exit::Handled
            }
            reason::INIT => self.await_startup(),
            reason::STARTUP => Exit::Startup {
                vector: detail as u8,
            },
            reason::TRIPLE_FAULT => Exit::Shutdown,
            reason::INVALID_STATE => Exit::Impossible,
            reason::CONTROL_REGISTER => self.write_control_register(detail),
            reason::XSETBV => {
                let register = self.state[Gpr::RCX] as u32;
                self.finish(
                    extended::set_control(register, self.state.edx_eax()),
                    length,
                )
            }
            // They exit along with RDTSC, and may end early for any reason.
            reason::UMWAIT | reason::TPAUSE => {
                self.state.rflags -= ARITHMETIC_FLAGS;
                self.finish(Ok(()), length)
            }
            reason::TASK_SWITCH => self.switch_task(detail, length),
            reason::GETSEC
            | reason::VMCALL..=reason::VMXON
            | reason::INVEPT
            | reason::INVVPID
            | reason::SEAMCALL..=reason::WRMSR_IMMEDIATE => self.refuse(Fault::InvalidOpcode),
            _ => panic!("exit {reason} ({detail:#x}) at {:#x}", self.state.rip),
        }
    }

    pub(super) fn expire(&mut self) -> Exit {
        self.deadline = None;
        Exit::Timer
    }

    pub(super) fn await_startup(&mut self) -> Exit {
        guest::ACTIVITY.set(activity::AWAITING_STARTUP);
        guest::DEBUG_TRAPS.set(0_u8);
        (self.event, self.blocking, self.is_dormant) = (None, Blocking::empty(), true);
        Exit::Init
    }

    fn write_msr(&mut self, length: u8) -> Exit {
        match features::is_forbidden(Msr(self.state[Gpr::RCX] as u32), self.state.edx_eax()) {
            true => self.refuse(Fault::GeneralProtection),
            false => Exit::WriteMsr { length },
        }
    }

    fn memory_exit(&mut self, detail: u64) -> Exit {
        let (kind, address) = (
            NestedFault::from_bits_retain(detail),
            GuestPhys(info::ADDRESS.get()),
        );
        // The IRET runs again, and only then ends the NMI (28.2.3).
        if kind.contains(NestedFault::IN_IRET) && self.event.is_none() {
            self.blocking |= Blocking::NMI;
        }
        let is_data = kind.contains(NestedFault::FINAL) && !kind.contains(NestedFault::FETCH);
        match is_data && self.event.is_none() {
            true => Exit::Memory { address },
            false => Exit::StrayAccess { address },
        }
    }

    /// It exits only if it changes what the guest believes of a bit that VT-x needs set (table 28-3).
    fn write_control_register(&mut self, detail: u64) -> Exit {
        if detail & 0xF != 0 {
            return self.refuse(Fault::GeneralProtection);
        }
        // Run again with that belief, the instruction does the rest by itself.
        control::CR0_SHADOW.set(self.state.gprs[(detail >> 8 & 0xF) as usize]);
        Exit::Handled
    }

    /// Table 28-2.
    fn switch_task(&mut self, detail: u64, length: u8) -> Exit {
        let (event, mut hidden, mut state) = (self.event, self.hidden_state(), self.state.clone());
        let mut blocking = self.blocking & Blocking::NMI;
        let cause = match detail >> 30 & 3 {
            0 => Cause::Call,
            1 => Cause::Return,
            2 => Cause::Jump,
            _ => Cause::Event {
                error_code: event.and_then(|it| it.error_code()),
            },
        };
        if event.is_none_or(|it| it.is_of_instruction()) {
            state.skip(length);
        }
        if cause == Cause::Return || event.is_some_and(|it| it.is_nmi()) {
            blocking.set(Blocking::NMI, cause != Cause::Return);
        }
        if task::switch(&mut state, &mut hidden, &Ram, detail as u16, cause).is_none() {
            return Exit::Shutdown;
        }
        let nmi = self.nmi;
        self.replace(state, &hidden);
        (self.blocking, self.nmi) = (blocking, nmi);
        Exit::Handled
    }

    fn finish(&mut self, result: Result<(), Refused>, length: u8) -> Exit {
        match result {
            Ok(()) => self.state.skip(length),
            Err(Refused) => self.raise(Fault::GeneralProtection),
        }
        Exit::Handled
    }

    fn refuse(&mut self, fault: Fault) -> Exit {
        self.raise(fault);
        Exit::Handled
    }
}

fn port_exit(detail: u64, length: u8) -> Exit {
    let kind = PortExit::from_bits_retain(detail);
    Exit::Port(PortAccess {
        length,
        port: (detail >> 16) as u16,
        width: (detail & 0b111) as u8 + 1,
        write: !kind.contains(PortExit::READ),
        string: kind.contains(PortExit::STRING),
    })
}
