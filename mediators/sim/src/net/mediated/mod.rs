//! An Intel card under a mediator, with a guest's driver above that and the wire below.

pub mod driver;
pub mod frames;
pub mod hostile;

use std::cell::RefCell;
use std::rc::Rc;

use lostwax_hal::{Nic, Registers, Width};
use lostwax_mediators::net::{Mediator, Purpose};
use lostwax_wire::{Drops, Rules};

use super::intel::Intel;
use super::{Card, Model};
use crate::board::config::Config;
use crate::clock::FakeClock;
use crate::function::Block;
use crate::ram::Ram;

pub const MODELS: [Model; 2] = [Model::E1000, Model::E1000e];

/// A card's own configuration.
#[derive(Clone)]
pub struct ConfigSpace(Rc<RefCell<Config>>);

impl Registers for ConfigSpace {
    fn load(&self, offset: usize, width: Width) -> u32 {
        self.0.borrow_mut().access(offset, width, None)
    }

    fn store(&self, offset: usize, width: Width, value: u32) {
        self.0.borrow_mut().access(offset, width, Some(value));
    }
}

pub struct Bench {
    pub model: Model,
    pub card: Intel,
    pub config: ConfigSpace,
    pub ram: Ram,
    pub mediator: Mediator<Block, Ram, FakeClock>,
    is_handed_back: bool,
}

impl Bench {
    pub fn new(model: Model, purpose: Purpose) -> Self {
        let (card, config, ram) = (Intel::new(model), Config::nic(model), Ram::new());
        let (id, config) = (config.id(), ConfigSpace(Rc::new(config.into())));
        let function = card.function().with_config(config.clone());
        let mediator = Mediator::take(&function, id, purpose, ram.clone(), FakeClock::default());
        Self {
            model,
            card,
            config,
            ram,
            mediator: mediator.expect("a working card"),
            is_handed_back: false,
        }
    }

    pub fn fenced(model: Model, rules: Rules) -> Self {
        let mut bench = Self::new(model, Purpose::Fence);
        bench.enforce(rules);
        bench
    }

    pub fn enforce(&mut self, rules: Rules) {
        let fence = self.mediator.fence().expect("a fenced card");
        fence.enforce(rules.checked().expect("sound rules").into());
    }

    pub fn drops(&mut self) -> Drops {
        let (mut drops, fence) = (Drops::default(), self.mediator.fence());
        fence.expect("a fenced card").add_drops_to(&mut drops);
        drops
    }

    pub fn hand_back(&mut self) {
        self.card.allow(&self.ram);
        self.mediator.stop();
        self.is_handed_back = true;
    }

    /// As the guest does.
    pub fn read(&mut self, register: usize) -> u32 {
        match self.is_handed_back {
            true => self.card.read(register),
            false => self.mediator.guest_read(register, Width::Dword),
        }
    }

    pub fn write(&mut self, register: usize, value: u32) {
        match self.is_handed_back {
            true => self.card.write(register, value),
            false => self.mediator.guest_write(register, Width::Dword, value),
        }
    }
}
