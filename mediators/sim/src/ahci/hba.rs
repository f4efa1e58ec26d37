//! An AHCI controller that does its work only when it is stepped.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;

use lostwax_hal::{Registers, Width, Window};
use lostwax_mediators::PciId;
use lostwax_mediators::storage::{self, Mediator};

use super::port::Port;
use super::regs::*;
use crate::ata::Drive;
use crate::clock::FakeClock;
use crate::function::Function;
use crate::ram::Ram;

pub const ICH9: PciId = PciId {
    vendor: 0x8086,
    device: 0x2922,
    class: 0x01,
    subclass: 0x06,
    interface: 0x01,
};

#[derive(Default)]
struct State {
    ports: Vec<Port>,
    control: u32,
    line: bool,
    interrupts: usize,
    /// Whether every read steps the ports, for a caller that blocks.
    free_running: bool,
}

impl State {
    /// Follows the masks at once, as QEMU does: the harder case for a port that is masked on loan.
    fn pending(&self) -> u32 {
        let pending = |port: &Port| u32::from(port.read(IS) & port.read(IE) != 0);
        let ports = self.ports.iter().enumerate();
        ports.map(|(n, port)| pending(port) << n).sum()
    }

    fn drive_line(&mut self) {
        let line = self.control & GHC_IE != 0 && self.pending() != 0;
        self.interrupts += usize::from(line && !self.line);
        self.line = line;
    }

    fn port_at(&mut self, offset: usize) -> Option<&mut Port> {
        self.ports.get_mut(offset.checked_sub(0x100)? / 0x80)
    }
}

#[derive(Clone)]
pub struct Hba {
    pub ram: Ram,
    pub clock: FakeClock,
    state: Rc<RefCell<State>>,
}

impl Hba {
    pub fn new(drives: impl IntoIterator<Item = Option<Drive>>) -> Self {
        let ram = Ram::new();
        let ports = drives.into_iter().map(|d| Port::new(d, ram.clone()));
        let state = State {
            ports: ports.collect(),
            ..State::default()
        };
        Self {
            ram,
            clock: FakeClock::default(),
            state: Rc::new(RefCell::new(state)),
        }
    }

    pub fn probe(&self) -> Vec<Box<dyn Mediator>> {
        let probe = storage::driver_for(ICH9).expect("a driver for AHCI");
        self.set_free_running(true);
        let function = Function::default().with(Window::Bar(5), self.clone());
        let disks = probe(&function, self.ram.clone(), self.clock.clone());
        self.set_free_running(false);
        let disks: Result<_, _> = disks.into_iter().collect();
        disks.expect("no refusal")
    }

    pub fn set_free_running(&self, on: bool) {
        self.state.borrow_mut().free_running = on;
    }

    pub fn step(&self) {
        let mut state = self.state.borrow_mut();
        state.ports.iter_mut().for_each(Port::step);
        state.drive_line();
    }

    /// How often the interrupt line has risen.
    pub fn interrupts(&self) -> usize {
        self.state.borrow().interrupts
    }

    pub fn is_interrupting(&self) -> bool {
        self.state.borrow().line
    }

    pub fn port(&self, number: usize) -> RefMut<'_, Port> {
        RefMut::map(self.state.borrow_mut(), |state| &mut state.ports[number])
    }

    pub fn drive(&self, number: usize) -> RefMut<'_, Drive> {
        RefMut::map(self.port(number), |p| p.drive.as_mut().expect("a drive"))
    }

    pub fn set_strict(&self, strict: bool) {
        let ports = &mut self.state.borrow_mut().ports;
        ports.iter_mut().for_each(|port| port.strict = strict);
    }
}

impl Registers for Hba {
    fn load(&self, offset: usize, width: Width) -> u32 {
        assert_eq!(width, Width::Dword);
        if self.state.borrow().free_running {
            self.step();
        }
        let mut state = self.state.borrow_mut();
        match offset {
            GHC => state.control,
            HOST_IS => state.pending(),
            PI => (1 << state.ports.len()) - 1,
            _ => state.port_at(offset).map_or(0, |p| p.read(offset % 0x80)),
        }
    }

    fn store(&self, offset: usize, width: Width, value: u32) {
        assert_eq!(width, Width::Dword);
        let mut state = self.state.borrow_mut();
        let enabled = state.control & GHC_AE != 0;
        if offset == GHC && value & GHC_HR != 0 {
            state.control = 0;
            state.ports.iter_mut().for_each(Port::reset);
        } else if offset == GHC {
            state.control = value;
        } else if let Some(port) = state.port_at(offset) {
            assert!(enabled || !port.strict, "against AHCI: GHC.AE is clear");
            port.write(offset % 0x80, value, self.clock.peek());
        }
        state.drive_line();
    }
}
