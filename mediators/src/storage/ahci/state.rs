//! The saved state of a controller at rest, and how another one is given it.
//!
//! No link is reset on the way: a driver that saw that would ask the disk who it is.

use alloc::vec::Vec;

use lostwax_hal::{Clock, GuestMemory, GuestPhys, Part, Registers};
use serde::{Deserialize, Serialize};

use super::Ahci;
use super::command::RECEIVED_FIS_BYTES;
use super::loan::{self, STOP_TIMEOUT};
use super::moving::DEVICE;
use super::regs::{self, Coalescing, Command, HostControl, Link};
use crate::register::Block;
use crate::state::{StateError, decode};
use crate::storage::ata::{Commander, Settings};
use crate::storage::movable::{unmovable, wait};

pub(super) const VERSION: u16 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct State {
    /// The capabilities, the implemented ports and the disk's port, all of which the driver knows.
    shape: (u32, u32, u8),
    control: u32,
    coalescing: u32,
    coalesced_ports: u32,
    /// One for each implemented port.
    ports: Vec<Port>,
    task_file: u32,
    settings: Settings,
    /// The held commands' slots, in the order of issue. The commands are in the guest's memory.
    held: Vec<u8>,
    active: u32,
}

#[derive(Serialize, Deserialize)]
struct Port {
    command_list: u64,
    received_fis: u64,
    interrupt_enable: u32,
    command: u32,
    link_control: u32,
}

impl Port {
    fn read(port: &Block<impl Registers>) -> Self {
        Self {
            command_list: port.read_address(regs::COMMAND_LIST),
            received_fis: port.read_address(regs::RECEIVED_FIS),
            interrupt_enable: port.read(regs::INTERRUPT_ENABLE),
            command: port.read(regs::COMMAND),
            link_control: port.read(regs::LINK_CONTROL),
        }
    }

    /// The port must be stopped and masked.
    fn write(
        &self,
        port: &Block<impl Registers>,
        guest: &impl GuestMemory,
    ) -> Result<(), &'static str> {
        const ASTRAY: &str = "one of its ports receives into memory that is not the guest's";
        let command = Command::from_bits_retain(self.command);
        let area = GuestPhys(self.received_fis & !0xFF);
        let received = match command.contains(Command::FIS_RECEIVE) {
            true => Some((guest.load::<[u8; RECEIVED_FIS_BYTES]>(area)).or(Err(ASTRAY))?),
            false => None,
        };
        port.write_address(regs::COMMAND_LIST, self.command_list);
        port.write_address(regs::RECEIVED_FIS, self.received_fis);
        port.write(regs::LINK_CONTROL, self.link_control);
        let engines = Command::START | Command::FIS_RECEIVE;
        port.set(regs::COMMAND, command - engines - Command::TRIGGERS);
        loan::start(port, command);
        // A port that receives for the first time posts the FIS that it has kept since its reset.
        if let Some(received) = received {
            guest.write(area, &received).or(Err(ASTRAY))?;
        }
        port.write(regs::LINK_ERRORS, u32::MAX);
        port.write(regs::INTERRUPTS, u32::MAX);
        port.write(regs::INTERRUPT_ENABLE, self.interrupt_enable);
        Ok(())
    }
}

impl<R: Registers + Clone, M: GuestMemory, C: Clock> Ahci<R, M, C> {
    fn shape(&self) -> (u32, u32, u8) {
        let host = self.host();
        let ports = host.read(regs::PORTS_IMPLEMENTED);
        (host.read(regs::CAPABILITIES), ports, self.number)
    }

    pub(super) fn state(&mut self) -> Result<State, StateError> {
        let host = self.host();
        let real_task_file = self.port.read(regs::TASK_FILE);
        Ok(State {
            shape: self.shape(),
            control: host.read(regs::HOST_CONTROL),
            coalescing: host.read(regs::COALESCING),
            coalesced_ports: host.read(regs::COALESCED_PORTS),
            ports: self.ports().map(|(_, port)| Port::read(&port)).collect(),
            task_file: self.guest_task_file.unwrap_or(real_task_file),
            settings: self.settings().map_err(|why| unmovable(DEVICE, why))?,
            held: self.doorbells.slots().collect(),
            active: self.doorbells.active,
        })
    }

    pub(super) fn fitting(&self, part: &Part) -> Result<State, StateError> {
        let state: State = decode(part, VERSION)?;
        if state.shape != self.shape() {
            let reason = "the new one has other capabilities or ports, or its disk elsewhere";
            return Err(unmovable(DEVICE, reason));
        }
        let resets_disk = |((number, _), saved): ((u8, _), &Port)| {
            number == self.number && saved.link_control & Link::DETECTION.bits() != 0
        };
        let is_sound = state.ports.len() == self.ports().count()
            && !self.ports().zip(&state.ports).any(resets_disk)
            && state.control & HostControl::RESET.bits() == 0
            && state.held.iter().all(|slot| u32::from(*slot) < u32::BITS);
        (is_sound.then_some(state)).ok_or_else(|| StateError::Damaged(part.name.clone()))
    }

    pub(super) fn rebuild(&mut self, state: &State) -> Result<(), &'static str> {
        let host = self.host();
        host.set(regs::HOST_CONTROL, HostControl::AHCI_ENABLE);
        for (_, port) in self.ports() {
            port.write(regs::INTERRUPT_ENABLE, 0);
            let mut since = self.clock.now();
            let stop = || loan::stop(&port, &mut since, self.clock.now());
            if !wait(&self.clock, STOP_TIMEOUT, stop) {
                return Err("a port of the new one does not stop");
            }
        }
        self.apply(&state.settings)?;
        for ((_, port), saved) in self.ports().zip(&state.ports) {
            saved.write(&port, &self.guest)?;
        }
        let coalescing = Coalescing::from_bits_retain(state.coalescing);
        if coalescing.contains(Coalescing::ENABLE) {
            // Its parameters can change only while it is off (3.1.6).
            host.write(regs::COALESCED_PORTS, state.coalesced_ports);
            host.set(regs::COALESCING, coalescing - Coalescing::ENABLE);
            host.set(regs::COALESCING, coalescing);
        }
        host.write(regs::HOST_INTERRUPTS, u32::MAX);
        host.write(regs::HOST_CONTROL, state.control);

        self.guest_task_file = Some(state.task_file);
        self.doorbells.active = state.active;
        let command_list = self.port.read_address(regs::COMMAND_LIST);
        for slot in &state.held {
            self.hold(command_list, 1 << slot);
        }
        Ok(())
    }
}
