//! The controller stays where it is.

use alloc::string::String;

use lostwax_hal::{Clock, DmaLog, GuestMemory, Part, Registers};

use super::Ide;
use crate::state::StateError;
use crate::storage::Movable;
use crate::storage::movable::unmovable;

fn refuse<T>() -> Result<T, StateError> {
    Err(unmovable("the IDE controller", "its state cannot be saved"))
}

impl<R: Registers, M: GuestMemory, C: Clock> Movable for Ide<R, M, C> {
    fn can_rearm(&mut self) -> bool {
        true
    }

    fn rearm(&mut self) -> Result<(), StateError> {
        refuse()
    }

    fn is_drained(&mut self) -> bool {
        false
    }

    fn is_quiet(&mut self) -> bool {
        false
    }

    fn log_dma(&mut self, _log: &mut dyn DmaLog) {}

    fn part(&self) -> (String, u16) {
        ("IDE controller".into(), 1)
    }

    fn save(&mut self) -> Result<Part, StateError> {
        refuse()
    }

    fn check(&self, _part: &Part) -> Result<(), StateError> {
        refuse()
    }

    fn restore(&mut self, _part: &Part) -> Result<(), StateError> {
        refuse()
    }
}
