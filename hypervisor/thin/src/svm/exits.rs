//! Why the guest has stopped.

use lostwax_hal::GuestPhys;
use lostwax_x86::state::Gpr;

use super::vmcb::{self, NestedFault, PortExit, event, exit};
use super::{Svm, msrs};
use crate::machine::msr::Msr;
use crate::vcpu::{Exit, Fault, PortAccess, Vcpu};

impl Svm {
    pub(super) fn exit(&mut self) -> Exit {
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
