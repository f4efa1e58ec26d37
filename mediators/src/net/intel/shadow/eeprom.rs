//! The EEPROM's pins (13.4.3). A guest that had the real ones could give the card another MAC
//! address, so these are simulated, and know only how to read.

use lostwax_hal::{Clock, Registers};

use crate::net::intel::regs::{self, EepromControl};
use crate::net::intel::settings::Model;
use crate::net::{NicError, wait};
use crate::register::Block;

/// Those that the checksum covers, which are all that a driver needs.
const WORDS: usize = 64;
const WORD_BITS: u32 = u16::BITS;

/// The start bit and the opcode, before a Microwire command's address.
const START: u32 = 0b100;
const READ: u32 = START | 0b10;

#[derive(Clone, Copy)]
enum Phase {
    /// With the bits so far.
    Command(u32),
    /// With the number of the bit that the next clock brings, from the EEPROM's start.
    Reading(u32),
    Ignoring,
}

pub struct Eeprom {
    /// The card's own bits of the register.
    description: EepromControl,
    words: [u16; WORDS],
    pins: EepromControl,
    phase: Phase,
    output: bool,
}

impl Eeprom {
    pub fn copy(
        card: &Block<impl Registers>,
        model: &Model,
        clock: &impl Clock,
    ) -> Result<Self, NicError> {
        let mut words = [u16::MAX; WORDS];
        // The 82574's drivers read through a register, which the guest is given.
        for (address, word) in (0..).zip(&mut words).filter(|_| !model.is_express) {
            card.write(regs::EEPROM_READ, address << 8 | regs::EEPROM_START);
            wait(clock, "read its EEPROM", || {
                card.read(regs::EEPROM_READ) & regs::EEPROM_DONE != 0
            })?;
            *word = (card.read(regs::EEPROM_READ) >> WORD_BITS) as u16;
        }
        let moving = EepromControl::DRIVEN | EepromControl::OUTPUT | EepromControl::GRANTED;
        Ok(Self {
            description: card.get(regs::EEPROM_CONTROL) - moving,
            words,
            pins: EepromControl::empty(),
            phase: Phase::Ignoring,
            output: false,
        })
    }

    pub fn is_in_use(&self) -> bool {
        self.pins.contains(EepromControl::REQUESTED)
    }

    pub fn control(&self) -> EepromControl {
        let mut control = self.description | self.pins;
        control.set(EepromControl::GRANTED, self.is_in_use());
        control.set(EepromControl::OUTPUT, self.output);
        control
    }

    pub fn drive(&mut self, control: EepromControl) {
        let rising = control - self.pins;
        self.pins = control & EepromControl::DRIVEN;
        if rising.contains(EepromControl::SELECT) {
            self.phase = Phase::Command(0);
        } else if rising.contains(EepromControl::CLOCK) && control.contains(EepromControl::SELECT) {
            self.phase = self.clock(control.contains(EepromControl::INPUT));
        }
    }

    fn clock(&mut self, input: bool) -> Phase {
        let address_bits = match self.description.contains(EepromControl::LARGE) {
            true => 8,
            false => 6,
        };
        match self.phase {
            Phase::Command(bits) => match bits << 1 | u32::from(input) {
                bits if bits >> address_bits == READ => {
                    Phase::Reading((bits - (READ << address_bits)) * WORD_BITS)
                }
                bits if bits >> address_bits >= START => Phase::Ignoring,
                bits => Phase::Command(bits),
            },
            Phase::Reading(bit) => {
                let word = self.words.get((bit / WORD_BITS) as usize);
                self.output = word.is_none_or(|word| word << (bit % WORD_BITS) & 0x8000 != 0);
                Phase::Reading(bit.saturating_add(1))
            }
            Phase::Ignoring => Phase::Ignoring,
        }
    }
}
