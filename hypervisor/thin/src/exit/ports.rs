//! The guest's accesses to trapped ports.

use core::ops::Range;

use lostwax_hal::Width;
use lostwax_x86::emulate::{Device, Emulation, Later, Stop};
use lostwax_x86::operand::Operand;
use lostwax_x86::pci::Space;
use lostwax_x86::state::GuestState;

use super::count::Reason;
use super::pci::ConfigPorts;
use super::{Context, Setback, memory};
use crate::guard;
use crate::machine::config::{ADDRESS_PORT, DATA_PORTS};
use crate::machine::memory::Ram;
use crate::machine::ports::{input, output};
use crate::platform::Platform;
use crate::residence::{self, legacy, ticks};
use crate::runtime;
use crate::vcpu::PortAccess;

/// Where a guest ends an interrupt on the old PIC.
const PIC_COMMAND: u16 = 0x20;
const KEYBOARD_STATUS: u16 = 0x64;

/// They give us time under a guest that takes no interrupts from the APIC, and any other guest
/// hardly touches them.
pub const TICK_PORTS: [u16; 2] = [PIC_COMMAND, KEYBOARD_STATUS];

/// Lower ports belong to the chipset.
const FIRST_PCI_PORT: u64 = 0x1000;

/// The ports that are trapped wherever the disk controller is.
pub fn always_trapped() -> impl Iterator<Item = u16> {
    DATA_PORTS.chain([ADDRESS_PORT]).chain(TICK_PORTS)
}

/// Whether a BAR may lie there.
pub fn are_free(ports: Range<u64>) -> bool {
    let has_sleep = guard::sleep_port().is_some_and(|port| ports.contains(&port.into()));
    FIRST_PCI_PORT <= ports.start && ports.end <= 1 << u16::BITS && !has_sleep
}

impl Context {
    /// Carries out the instruction, and returns its length.
    pub(super) fn access_port(
        &mut self,
        state: &mut GuestState,
        access: PortAccess,
    ) -> Result<u8, Setback> {
        let (rip, first) = (state.rip, u64::from(access.port));
        let polling = access.port == KEYBOARD_STATUS && !state.takes_interrupts();
        let touched = first..first + u64::from(access.width);
        if access.port == ticks::CMOS_INDEX && access.write && !access.string {
            ticks::cmos_indexed(Operand::accumulator(1).get(state) as u8);
        }
        let mut execute = |device: &mut dyn Device| execute(state, access, device);
        let result = if touched.start < DATA_PORTS.end.into() && touched.end > ADDRESS_PORT.into() {
            self.reason = Reason::Pci;
            execute(&mut ConfigPorts(self.cpu))
        } else if Platform::get().controller.traps(Space::Ports, touched) {
            self.access_disk(Space::Ports, &mut Direct, execute)
        } else {
            let result = execute(&mut legacy::Chipset);
            match polling {
                true => {
                    runtime::rare_tick();
                    residence::tick(self.cpu);
                }
                false => self.tick(),
            }
            result
        };
        result.map_err(|stop| memory::setback(stop, rip, first))
    }
}

fn execute(
    state: &mut GuestState,
    access: PortAccess,
    device: &mut dyn Device,
) -> Result<u8, Stop> {
    let (port, accumulator) = (access.port.into(), Operand::accumulator(access.width));
    match (access.string, access.write) {
        (true, _) => return Emulation::new(state, &Ram)?.access_port(access.port, device),
        (false, true) => device.store(port, access.width, accumulator.get(state))?,
        (false, false) => accumulator.set(state, device.load(port, access.width)?),
    }
    Ok(access.length)
}

pub fn width_of(bytes: u8) -> Option<Width> {
    let widths = [Width::Byte, Width::Word, Width::Dword];
    widths.into_iter().find(|&width| width as u8 == bytes)
}

/// The ports as they are.
pub struct Direct;

impl Device for Direct {
    fn load(&mut self, port: u64, width: u8) -> Result<u64, Later> {
        Ok(width_of(width).map_or(u64::MAX, |width| {
            // SAFETY: it is the guest's own access, to a device of its own.
            unsafe { input(port as u16, width) }.into()
        }))
    }

    fn store(&mut self, port: u64, width: u8, value: u64) -> Result<(), Later> {
        let value = guard::vet_output(port as u16, width, value as u32);
        if let Some(width) = width_of(width) {
            // SAFETY: as above.
            unsafe { output(port as u16, width, value) };
        }
        Ok(())
    }
}
