//! The two 8259A interrupt controllers, and the chipset's choice of edge or level for each line.

use alloc::string::String;

use lostwax_hal::{Board, DmaLog};
use serde::{Deserialize, Serialize};

use super::Ports;
use crate::state::{Device, Refusal, Shadows};

pub struct Chip {
    pub command: u16,
    pub data: u16,
    /// ELCR.
    levels: u16,
}

pub const CHIPS: [Chip; 2] = [
    Chip {
        command: 0x20,
        data: 0x21,
        levels: 0x4D0,
    },
    Chip {
        command: 0xA0,
        data: 0xA1,
        levels: 0x4D1,
    },
];

// ICW1.
const INITIALIZE: u8 = 1 << 4;
const SINGLE: u8 = 1 << 1;
const WANTS_ICW4: u8 = 1 << 0;

// OCW2 and OCW3, which the bits of `KIND` tell from ICW1 and from each other.
const KIND: u8 = 0b11 << 3;
const SET_PRIORITY: u8 = 0xC0;
const READ_REQUESTS: u8 = 0x0A;
const READ_IN_SERVICE: u8 = 0x0B;
const CLEAR_SPECIAL_MASK: u8 = 0x48;
const SET_SPECIAL_MASK: u8 = 0x68;

/// The commands that are still in force.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Written {
    first: Option<u8>,
    /// As many of ICW2 to ICW4 as have followed it.
    rest: [Option<u8>; 3],
    priority: Option<u8>,
    read: Option<u8>,
    special_mask: Option<u8>,
}

impl Written {
    pub const NOTHING: Self = Self {
        first: None,
        rest: [None; 3],
        priority: None,
        read: None,
        special_mask: None,
    };

    pub fn command(&mut self, value: u8) {
        if value & INITIALIZE != 0 {
            *self = Self::NOTHING;
            self.first = Some(value);
        } else if value & !7 == SET_PRIORITY {
            self.priority = Some(value);
        } else if value & KIND == READ_REQUESTS & KIND {
            if let read @ (READ_REQUESTS | READ_IN_SERVICE) = value & READ_IN_SERVICE {
                self.read = Some(read);
            }
            if let mask @ (CLEAR_SPECIAL_MASK | SET_SPECIAL_MASK) = value & SET_SPECIAL_MASK {
                self.special_mask = Some(mask);
            }
        }
    }

    pub fn data(&mut self, value: u8) {
        if let Some(next) = self.awaited() {
            self.rest[next] = Some(value);
        }
    }

    /// Which word the chip takes next. With none, its data port is the mask.
    fn awaited(&self) -> Option<usize> {
        let first = self.first?;
        let wanted = [true, first & SINGLE == 0, first & WANTS_ICW4 != 0];
        (0..wanted.len()).find(|&n| wanted[n] && self.rest[n].is_none())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Saved {
    written: Written,
    mask: u8,
    levels: u8,
}

pub struct Pics<B>(pub(super) Ports<B>);

impl<B: Board> Device for Pics<B> {
    type State = [Saved; 2];
    const VERSION: u16 = 1;

    fn name(&self) -> String {
        "the PICs".into()
    }

    fn prepare(&mut self) {
        for chip in &CHIPS {
            self.0.write(chip.data, u8::MAX);
        }
    }

    fn is_quiet(&self) -> bool {
        CHIPS.iter().all(|chip| {
            let read = |which| {
                self.0.write(chip.command, which);
                self.0.read(chip.command)
            };
            let chosen = self.0.read(chip.command);
            let (in_service, requests) = (read(READ_IN_SERVICE), read(READ_REQUESTS));
            // The first read shows which of the two the guest had chosen, if they differ.
            if chosen == in_service && chosen != requests {
                self.0.write(chip.command, READ_IN_SERVICE);
            }
            // All ones is a machine without PICs.
            matches!(in_service, 0 | u8::MAX)
        })
    }

    fn save(&mut self, shadows: &Shadows, _: &mut dyn DmaLog) -> Result<Self::State, Refusal> {
        Ok([0, 1].map(|n| Saved {
            written: shadows.legacy.pics[n],
            mask: self.0.read(CHIPS[n].data),
            levels: self.0.read(CHIPS[n].levels),
        }))
    }

    fn restore(&mut self, state: &Self::State, shadows: &mut Shadows) -> Result<(), Refusal> {
        for (chip, saved) in CHIPS.iter().zip(state) {
            let mut write = |port, value: Option<u8>| {
                if let Some(value) = value {
                    self.0.write(port, value);
                    shadows.legacy.wrote(port, value);
                }
            };
            let written = &saved.written;
            write(chip.levels, Some(saved.levels));
            write(chip.command, written.first);
            for word in written.rest {
                write(chip.data, word);
            }
            write(chip.data, written.awaited().is_none().then_some(saved.mask));
            for command in [written.priority, written.read, written.special_mask] {
                write(chip.command, command);
            }
        }
        Ok(())
    }
}
