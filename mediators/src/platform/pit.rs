//! The 8254 interval timer. Each counter starts its interval again, which is 55 ms at most.

use alloc::string::String;

use lostwax_hal::{Board, DmaLog};
use serde::{Deserialize, Serialize};

use super::Ports;
use crate::state::{Device, Refusal, Shadows};

pub const COUNTERS: [u16; 3] = [0x40, 0x41, 0x42];
pub const CONTROL: u16 = 0x43;

/// Its low half gates the last counter and the speaker, and masks two causes of an NMI.
const SYSTEM_CONTROL: u16 = 0x61;
const WRITABLE: u8 = 0x0F;

// In a control word.
const COUNTER_SHIFT: u8 = 6;
/// Which bytes make a count. With neither, the word only latches the counter.
const BOTH_BYTES: u8 = 0b11 << 4;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Counter {
    control: u8,
    /// The bytes of the last whole count.
    count: [Option<u8>; 2],
    /// The first byte of a count whose second is still to come.
    half: Option<u8>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Written([Option<Counter>; 3]);

impl Written {
    pub const NOTHING: Self = Self([None; 3]);

    pub fn wrote(&mut self, port: u16, value: u8) {
        if port == CONTROL && value & BOTH_BYTES != 0 {
            // The fourth counter's number stands for the read-back command.
            if let Some(counter) = self.0.get_mut(usize::from(value >> COUNTER_SHIFT)) {
                *counter = Some(Counter {
                    control: value,
                    ..Counter::default()
                });
            }
        } else if let Some(n) = COUNTERS.iter().position(|&it| it == port)
            && let Some(counter) = &mut self.0[n]
        {
            match counter.half.take() {
                Some(low) => counter.count = [Some(low), Some(value)],
                None if counter.control & BOTH_BYTES == BOTH_BYTES => counter.half = Some(value),
                None => counter.count = [Some(value), None],
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct State {
    written: Written,
    system_control: u8,
}

pub struct Pit<B>(pub(super) Ports<B>);

impl<B: Board> Device for Pit<B> {
    type State = State;
    const VERSION: u16 = 1;

    fn name(&self) -> String {
        "the PIT".into()
    }

    fn save(&mut self, shadows: &Shadows, _: &mut dyn DmaLog) -> Result<State, Refusal> {
        Ok(State {
            written: shadows.legacy.pit,
            system_control: self.0.read(SYSTEM_CONTROL),
        })
    }

    fn restore(&mut self, state: &State, shadows: &mut Shadows) -> Result<(), Refusal> {
        let mut write = |port, value| {
            self.0.write(port, value);
            shadows.legacy.wrote(port, value);
        };
        write(SYSTEM_CONTROL, state.system_control & WRITABLE);
        for (port, counter) in COUNTERS.into_iter().zip(state.written.0) {
            let Some(counter) = counter else { continue };
            write(CONTROL, counter.control);
            for byte in counter.count.into_iter().chain([counter.half]).flatten() {
                write(port, byte);
            }
        }
        Ok(())
    }
}
