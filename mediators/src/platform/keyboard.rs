//! The 8042 keyboard controller's command byte. The keyboard, the mouse and their unread bytes stay.

use alloc::string::String;
use core::time::Duration;

use lostwax_hal::{Board, DmaLog};

use super::Ports;
use crate::state::{Device, Refusal, Shadows, within};

const DATA: u16 = 0x60;
const STATUS: u16 = 0x64;
const COMMAND: u16 = 0x64;

// In the status.
const HAS_OUTPUT: u8 = 1 << 0;
const BUSY: u8 = 1 << 1;

const READ_COMMAND_BYTE: u8 = 0x20;
const WRITE_COMMAND_BYTE: u8 = 0x60;

const MAX_UNREAD: usize = 32;
const ANSWER: Duration = Duration::from_millis(5);

pub struct Keyboard<B>(pub(super) Ports<B>);

impl<B: Board> Keyboard<B> {
    fn awaits(&self, bit: u8, value: u8) -> Option<()> {
        let has_it = || self.0.read(STATUS) & bit == value;
        within(&self.0.clock(), ANSWER, has_it).then_some(())
    }

    fn send(&self, port: u16, value: u8) -> Option<()> {
        self.awaits(BUSY, 0).map(|()| self.0.write(port, value))
    }

    /// None if there is no controller, or one that never runs dry.
    fn drain(&self) -> Option<()> {
        for _ in 0..MAX_UNREAD {
            match self.0.read(STATUS) {
                u8::MAX => break,
                status if status & HAS_OUTPUT == 0 => return Some(()),
                _ => self.0.read(DATA),
            };
        }
        None
    }

    fn command_byte(&self) -> Option<u8> {
        self.drain()?;
        self.send(COMMAND, READ_COMMAND_BYTE)?;
        self.awaits(HAS_OUTPUT, HAS_OUTPUT)?;
        Some(self.0.read(DATA))
    }
}

impl<B: Board> Device for Keyboard<B> {
    type State = Option<u8>;
    const VERSION: u16 = 1;

    fn name(&self) -> String {
        "the keyboard controller".into()
    }

    fn save(&mut self, _: &Shadows, _: &mut dyn DmaLog) -> Result<Self::State, Refusal> {
        Ok(self.command_byte())
    }

    /// A controller that does not answer is no reason to lose an instance.
    fn restore(&mut self, state: &Self::State, _: &mut Shadows) -> Result<(), Refusal> {
        if let Some(byte) = *state
            && self.drain().is_some()
            && self.send(COMMAND, WRITE_COMMAND_BYTE).is_some()
        {
            self.send(DATA, byte);
        }
        Ok(())
    }
}
