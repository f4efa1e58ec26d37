//! MSRs: those of the APIC are watched, and any other that traps is passed on.

use lostwax_x86::ipi::{ApicId, Ipi};
use lostwax_x86::state::{Gpr, GuestState};

use super::{Context, Setback};
use crate::machine::apic::{self, Apic, Register};
use crate::machine::msr::{Msr, Refused};

const COMMAND: Msr = Register::COMMAND.msr();
const WATCHED: [Register; 2] = [Register::END_OF_INTERRUPT, Register::SPURIOUS_VECTOR];

pub const TRAPPED_WRITES: [Msr; 4] = [Msr::APIC_BASE, COMMAND, WATCHED[0].msr(), WATCHED[1].msr()];

pub fn read(state: &mut GuestState) -> Result<(), Setback> {
    let value = Msr(state[Gpr::RCX] as u32).read()?;
    state.set_edx_eax(value);
    Ok(())
}

impl Context {
    pub(super) fn write_msr(&mut self, state: &GuestState) -> Result<(), Setback> {
        let (msr, value) = (Msr(state[Gpr::RCX] as u32), state.edx_eax());
        match msr {
            COMMAND => {
                // Only an x2APIC has this register.
                msr.read()?;
                let ipi = Ipi {
                    command: value as u32,
                    destination: ApicId((value >> 32) as u32),
                };
                return self.send_ipi(&Apic::X2apic, ipi);
            }
            // A moved APIC would escape its trap, and could cover our memory.
            Msr::APIC_BASE if apic::page_of(value) != apic::page_of(msr.get()) => {
                return Err(Refused.into());
            }
            _ => {}
        }
        // SAFETY: the host uses no APIC setting, and no MSR that traps merely for being unlisted.
        unsafe { msr.write(value) }?;
        if let Some(register) = WATCHED.into_iter().find(|register| register.msr() == msr) {
            self.wrote_apic(register);
        }
        Ok(())
    }
}
