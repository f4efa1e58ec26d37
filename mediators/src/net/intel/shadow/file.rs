//! The registers that exist only for the guest.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use core::cell::RefCell;

use lostwax_hal::{Registers, Width};

use crate::net::intel::regs;
use crate::net::intel::settings::Model;
use crate::register::Block;

/// Besides a model's settings.
const CONTROLS: [usize; 4] = [
    regs::CONTROL.offset,
    regs::EXTENDED_CONTROL.offset,
    regs::SEMAPHORE.offset,
    regs::MANAGEMENT_CONTROL.offset,
];

/// Of either ring: the halves of its base, its size, its head and its tail.
const RING: [usize; 5] = [
    regs::RING_BASE.offset,
    regs::RING_BASE.offset + 4,
    regs::RING_BYTES.offset,
    regs::RING_HEAD.offset,
    regs::RING_TAIL.offset,
];

/// Each holds what was written. Any other register reads as 0 and takes nothing, which is what
/// becomes of a second queue, the registers' old aliases, the packet buffer and writes to the EEPROM.
#[derive(Clone)]
pub struct File {
    values: Rc<RefCell<BTreeMap<usize, u32>>>,
    after_reset: Rc<BTreeMap<usize, u32>>,
}

impl File {
    /// Like a card that we have just started, but for its rings and its units.
    pub fn like(card: &Block<impl Registers>, model: &Model) -> Self {
        let rings = [regs::RECEIVE_RING, regs::TRANSMIT_RING].into_iter();
        let rings = rings.flat_map(|base| RING.map(|offset| base + offset));
        let units = [regs::RECEIVE_CONTROL.offset, regs::TRANSMIT_CONTROL.offset];
        // Reading the semaphore would take it.
        let as_it_is = |offset| match offset == regs::SEMAPHORE.offset {
            true => (offset, 0),
            false => (offset, card.registers.read(offset)),
        };
        let cleared = rings.chain(units).map(|offset| (offset, 0));
        let copied = model.settings().chain(CONTROLS).map(as_it_is);
        let after_reset: BTreeMap<_, _> = copied.chain(cleared).collect();
        Self {
            values: Rc::new(after_reset.clone().into()),
            after_reset: after_reset.into(),
        }
    }

    pub fn has(&self, offset: usize) -> bool {
        self.after_reset.contains_key(&offset)
    }

    pub fn reset(&self) {
        self.values.borrow_mut().clone_from(&self.after_reset);
    }
}

impl Registers for File {
    fn load(&self, offset: usize, _: Width) -> u32 {
        self.values.borrow().get(&offset).copied().unwrap_or(0)
    }

    fn store(&self, offset: usize, _: Width, value: u32) {
        if let Some(held) = self.values.borrow_mut().get_mut(&offset) {
            *held = value;
        }
    }
}
