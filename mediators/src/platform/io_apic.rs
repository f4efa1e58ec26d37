//! An IO-APIC (Intel 82093AA).
//!
//! Its note that a level interrupt awaits its end cannot be written, and need not be: none is in
//! service at a quiet point, and one that was only pending comes again from its device.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use lostwax_hal::{Board, DmaLog};
use serde::{Deserialize, Serialize};

use crate::register::{Block, Register};
use crate::state::{Device, Refusal, Shadows};

const SELECT: Register = Register::at(0x00);
const WINDOW: Register = Register::at(0x10);
const BYTES: u64 = 0x20;

// What can be selected.
const ID: u32 = 0x00;
const VERSION: u32 = 0x01;
const FIRST_ENTRY: u32 = 0x10;

/// As many as a selector of eight bits reaches.
const MAX_ENTRIES: u32 = 120;

// In an entry's low half.
const MASKED: u32 = 1 << 16;
const READ_ONLY: u32 = 1 << 12 | 1 << 14;

#[derive(Serialize, Deserialize)]
pub struct State {
    selected: u8,
    id: u32,
    entries: Vec<[u32; 2]>,
}

pub struct IoApic<B: Board> {
    address: u64,
    chip: Block<B::Registers>,
}

impl<B: Board> IoApic<B> {
    pub fn new(board: &B, address: u64) -> Self {
        let chip = Block::new(board.mapped(address..address.saturating_add(BYTES)));
        Self { address, chip }
    }

    fn read(&self, index: u32) -> u32 {
        self.chip.write(SELECT, index);
        self.chip.read(WINDOW)
    }

    fn write(&self, index: u32, value: u32) {
        self.chip.write(SELECT, index);
        self.chip.write(WINDOW, value);
    }

    /// The index of each entry's low half.
    fn entries(&self) -> impl ExactSizeIterator<Item = u32> + use<B> {
        let count = (self.read(VERSION) >> 16 & 0xFF) + 1;
        (0..count.min(MAX_ENTRIES)).map(|n| FIRST_ENTRY + 2 * n)
    }
}

impl<B: Board> Device for IoApic<B> {
    type State = State;
    const VERSION: u16 = 1;

    fn name(&self) -> String {
        format!("the IO-APIC at {:#x}", self.address)
    }

    fn prepare(&mut self) {
        self.entries().for_each(|low| self.write(low, MASKED));
    }

    fn save(&mut self, _: &Shadows, _: &mut dyn DmaLog) -> Result<State, Refusal> {
        let selected = self.chip.read(SELECT) as u8;
        let entry = |low| [self.read(low) & !READ_ONLY, self.read(low + 1)];
        let state = State {
            selected,
            id: self.read(ID),
            entries: self.entries().map(entry).collect(),
        };
        self.chip.write(SELECT, selected.into());
        Ok(state)
    }

    fn restore(&mut self, state: &State, _: &mut Shadows) -> Result<(), Refusal> {
        if self.entries().len() != state.entries.len() {
            return Err("the destination's has another number of inputs");
        }
        self.write(ID, state.id);
        for (index, &[low, high]) in self.entries().zip(&state.entries) {
            // The low half unmasks it, so the destination must be there first.
            self.write(index + 1, high);
            self.write(index, low);
        }
        self.chip.write(SELECT, state.selected.into());
        Ok(())
    }
}
