//! The controller from outside: its registers, and what a test can see of it and do to it.

use std::cell::{Cell, RefCell};
use std::mem;
use std::rc::Rc;

use lostwax_hal::{Registers, Width, Window};
use lostwax_mediators::storage::nvme::{Nvme, Refusal};
use lostwax_mediators::storage::{Busy, Mediator, Place};

pub use super::admin::EVENT;
use super::pci::{ENTRY_BYTES, Pci, Setting, TABLE, VECTORS};
use super::spec::*;
use super::state::State;
use crate::clock::FakeClock;
use crate::function::Function;
use crate::medium::Medium;
use crate::ram::Ram;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteZeroes {
    Works,
    Absent,
    /// It is advertised, and succeeds without doing anything.
    Ignored,
    /// It is advertised, and fails.
    Refused,
}

#[derive(Debug, Clone, Copy)]
pub struct Model {
    pub queues: u16,
    pub depth: u32,
    pub mdts: u8,
    pub doorbell_stride: u32,
    pub write_cache: bool,
    pub write_zeroes: WriteZeroes,
    pub table_bar: u8,
    pub lists_namespaces: bool,
    /// The namespace whose format has some.
    pub with_metadata: Option<u32>,
    /// For the order in which it does things.
    pub seed: u64,
}

impl Default for Model {
    fn default() -> Self {
        Self {
            queues: 32,
            depth: 2048,
            mdts: 7,
            doorbell_stride: 0,
            write_cache: true,
            write_zeroes: WriteZeroes::Works,
            table_bar: 0,
            lists_namespaces: true,
            with_metadata: None,
            seed: 0,
        }
    }
}

/// Clones share one controller.
#[derive(Clone)]
pub struct Controller {
    pub model: Model,
    pub ram: Ram,
    pub clock: FakeClock,
    state: Rc<RefCell<State>>,
    /// Whether it finishes all its work after each register write.
    free_running: Rc<Cell<bool>>,
}

impl Controller {
    pub fn new(model: Model, namespaces: Vec<Medium>, clock: FakeClock) -> Self {
        let ram = Ram::new();
        Self {
            state: Rc::new(RefCell::new(State::new(model, namespaces, ram.clone()))),
            free_running: Rc::new(Cell::new(true)),
            model,
            ram,
            clock,
        }
    }

    pub fn function(&self) -> Function {
        let block = |space| Block(self.clone(), space);
        let function = Function::default().with_config(block(Space::Config));
        let function = function.with(Window::Bar(0), block(Space::Bar(0)));
        function.with(Window::Bar(4), block(Space::Bar(4)))
    }

    pub fn probe(&self) -> Vec<Result<Box<dyn Mediator>, Refusal>> {
        let found = Nvme::probe(&self.function(), self.ram.clone(), self.clock.clone());
        let boxed = |mediator| Box::new(mediator) as _;
        found.into_iter().map(|disk| disk.map(boxed)).collect()
    }

    /// A guest's write to the configuration, by way of the mediator.
    pub fn configure(&self, mediator: &mut dyn Mediator, setting: Setting) -> Result<(), Busy> {
        mediator.guest_configures(match setting {
            Setting::BusMaster(on) => on,
            _ => self.state.borrow().pci.bus_master,
        })?;
        match setting {
            Setting::BusMaster(on) => self.pci(|pci| pci.bus_master = on),
            Setting::MsiX(on) => self.pci(|pci| pci.msi_x = on),
            Setting::FunctionReset => self.reset_function(),
        }
        Ok(())
    }

    /// Drops every command at once, as a loss of power does too.
    pub fn reset_function(&self) {
        let state = &mut *self.state.borrow_mut();
        state.clear();
        let bus_master = mem::take(&mut state.pci).bus_master;
        (state.cc, state.admin_registers, state.pci.bus_master) = (0, [0; 5], bus_master);
    }

    pub fn submission_doorbell(&self, queue: u16) -> Place {
        register(DOORBELLS + (8 << self.model.doorbell_stride) * usize::from(queue))
    }

    pub fn completion_doorbell(&self, queue: u16) -> Place {
        register(self.submission_doorbell(queue).offset + (4 << self.model.doorbell_stride))
    }

    /// The writes with which a driver gives a vector its own number as its message.
    pub fn vector_setup(&self, vector: usize) -> [(Place, u32); 4] {
        let word = |word: usize| Place {
            window: usize::from(self.model.table_bar != 0),
            ..register(TABLE + ENTRY_BYTES * vector + 4 * word)
        };
        [(3, 1), (0, super::pci::APIC), (2, vector as u32), (3, 0)]
            .map(|(at, value)| (word(at), value))
    }

    /// Says whether there was anything to do.
    pub fn step(&self) -> bool {
        self.state.borrow_mut().step()
    }

    pub fn settle(&self) {
        while self.step() {}
    }

    pub fn set_free_running(&self, on: bool) {
        self.free_running.set(on);
    }

    pub fn set_strict(&self, on: bool) {
        self.state.borrow_mut().strict = on;
    }

    pub fn stall_io(&self, on: bool) {
        self.state.borrow_mut().io_stalled = on;
    }

    pub fn raise_event(&self) {
        self.state.borrow_mut().events += 1;
    }

    pub fn pci<T>(&self, with: impl FnOnce(&mut Pci) -> T) -> T {
        with(&mut self.state.borrow_mut().pci)
    }

    pub fn take_interrupts(&self) -> Vec<u32> {
        self.pci(|pci| mem::take(&mut pci.raised))
    }

    /// The commands that were carried out since the last call, each with its queue.
    pub fn take_log(&self) -> Vec<(u16, Entry)> {
        mem::take(&mut self.state.borrow_mut().log)
    }

    /// The ids of the submission queues, and of the completion queues.
    pub fn queues(&self) -> (Vec<u16>, Vec<u16>) {
        let state = self.state.borrow();
        let (sqs, cqs) = (state.sqs.keys(), state.cqs.keys());
        (sqs.copied().collect(), cqs.copied().collect())
    }

    /// Reads a register with no mediator in between.
    pub fn read(&self, offset: usize) -> u32 {
        Block(self.clone(), Space::Bar(0)).read(offset)
    }

    pub fn write(&self, offset: usize, value: u32) {
        Block(self.clone(), Space::Bar(0)).write(offset, value);
    }
}

pub fn register(offset: usize) -> Place {
    let (window, width) = (0, Width::Dword);
    Place {
        window,
        offset,
        width,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Space {
    Config,
    Bar(u8),
}

struct Block(Controller, Space);

impl Block {
    /// The vector and the word of its entry that lie at `offset`.
    fn in_table(&self, offset: usize) -> Option<(usize, usize)> {
        let at = offset.checked_sub(TABLE)?;
        let is_there = self.1 == Space::Bar(self.0.model.table_bar) && at < VECTORS * ENTRY_BYTES;
        is_there.then_some((at / ENTRY_BYTES, at % ENTRY_BYTES / 4))
    }
}

impl Registers for Block {
    fn load(&self, offset: usize, width: Width) -> u32 {
        let (state, model, aligned) = (self.0.state.borrow(), self.0.model, offset & !3);
        let value = match (self.1, self.in_table(aligned), aligned) {
            (Space::Config, ..) => state.pci.config(aligned, model.table_bar),
            (_, Some((vector, word)), _) => state.pci.table[vector][word],
            (Space::Bar(1..), ..) => 0,
            (.., CAP) => 20 << 24 | (model.depth - 1),
            (.., CAP_HIGH) => CAP_EXTRAS | 1 << 5 | model.doorbell_stride,
            (.., VS) => 0x1_0400,
            (.., INTMS | INTMC) => state.pci.pin_masked,
            (.., CC) => state.cc,
            (.., CSTS) => state.csts,
            (.., AQA..CMBLOC) => state.admin_registers[(aligned - AQA) / 4],
            (.., CMBLOC | CMBSZ | PMRCAP) => 0x1F,
            _ => 0,
        };
        value >> (8 * (offset % 4)) & width.mask()
    }

    fn store(&self, offset: usize, width: Width, value: u32) {
        let mut guard = self.0.state.borrow_mut();
        let state = &mut *guard;
        let stride = 4 << self.0.model.doorbell_stride;
        match (self.in_table(offset), offset) {
            _ if !state.require(width == Width::Dword, "a narrow write") => {}
            (Some((vector, word)), _) => {
                let is_masked = state.pci.table[vector][3] & 1 != 0;
                state.require(word == 3 || is_masked, "an unmasked vector was changed");
                state.pci.table[vector][word] = value;
                state.pci.deliver(&state.ram);
            }
            _ if self.1 != Space::Bar(0) => {}
            (_, INTMS | INTMC) if !state.require(!state.pci.msi_x, "INTMS under MSI-X") => {}
            (_, INTMS) => state.pci.pin_masked |= value,
            (_, INTMC) => state.pci.pin_masked &= !value,
            (_, CC) => state.configure(value),
            (_, AQA..CMBLOC) => {
                state.require(state.cc & CC_EN == 0, "the admin queue moved while in use");
                state.admin_registers[(offset - AQA) / 4] = value;
            }
            (_, NSSR | CMBMSC | PMRCTL) => panic!("a hidden register was written"),
            (_, DOORBELLS..) => state.ring((offset - DOORBELLS) / stride, value & 0xFFFF),
            _ => {}
        }
        state.update_pin();
        drop(guard);
        if self.0.free_running.get() {
            self.0.settle();
        }
    }
}
