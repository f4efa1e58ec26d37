//! The MC146818 real-time clock's settings and alarm. The date and the firmware's bytes belong to
//! the machine, and stay.

use alloc::string::String;

use lostwax_hal::{Board, DmaLog};
use serde::{Deserialize, Serialize};

use super::Ports;
use crate::state::{Device, Refusal, Shadows};

pub const INDEX: u16 = 0x70;
const DATA: u16 = 0x71;

/// In the index.
const NO_NMI: u8 = 1 << 7;

/// The alarm's second, minute and hour, and registers A and B.
const SETTINGS: [u8; 5] = [0x01, 0x03, 0x05, 0x0A, 0x0B];
/// Register C. The clock raises no further interrupt until it is read.
const FLAGS: u8 = 0x0C;

#[derive(Serialize, Deserialize)]
pub struct State {
    index: Option<u8>,
    settings: [u8; SETTINGS.len()],
}

pub struct Rtc<B>(pub(super) Ports<B>);

impl<B: Board> Rtc<B> {
    fn select(&self, register: u8, guests: Option<u8>) {
        let nmi = guests.unwrap_or(0) & NO_NMI;
        self.0.write(INDEX, register | nmi);
    }

    /// The guest may have been stopped between the index and the data.
    fn reselect(&self, guests: Option<u8>) {
        if let Some(index) = guests {
            self.0.write(INDEX, index);
        }
    }
}

impl<B: Board> Device for Rtc<B> {
    type State = State;
    const VERSION: u16 = 1;

    fn name(&self) -> String {
        "the RTC".into()
    }

    fn save(&mut self, shadows: &Shadows, _: &mut dyn DmaLog) -> Result<State, Refusal> {
        let index = shadows.legacy.rtc_index;
        let settings = SETTINGS.map(|register| {
            self.select(register, index);
            self.0.read(DATA)
        });
        self.reselect(index);
        Ok(State { index, settings })
    }

    fn restore(&mut self, state: &State, shadows: &mut Shadows) -> Result<(), Refusal> {
        self.select(FLAGS, state.index);
        self.0.read(DATA);
        for (register, value) in SETTINGS.into_iter().zip(state.settings) {
            self.select(register, state.index);
            self.0.write(DATA, value);
        }
        self.reselect(state.index);
        shadows.legacy.rtc_index = state.index;
        Ok(())
    }
}
