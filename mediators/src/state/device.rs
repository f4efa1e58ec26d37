//! What a state module must do.

use alloc::string::String;
use alloc::vec::Vec;

use lostwax_hal::{DmaLog, GuestPhys, Landing, Part};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{LegacyWatch, StateError, decode, encode};

/// Why a device cannot move: a clause that follows "since".
pub(crate) type Refusal = &'static str;

/// The state that the hypervisor holds, because no device does or none would tell.
#[derive(Default)]
pub(crate) struct Shadows {
    pub legacy: LegacyWatch,
    pub pm_timer_offset: Option<u32>,
}

/// One of the guest's devices.
///
/// The guest's CPUs are stopped during every call but `admit` and `before_write`, though at any
/// instruction: a driver may be halfway through anything. Registers, guest memory and saved states
/// are all hostile, so no call may panic, and every loop and wait has a bound.
pub(crate) trait Device {
    type State: Serialize + DeserializeOwned;

    /// Goes up with every change to `State`.
    const VERSION: u16;

    /// The same on like machines, and unlike that of any other device of one.
    fn name(&self) -> String;

    /// Whether the instance may go on without it, if it cannot be restored.
    fn is_optional(&self) -> bool {
        false
    }

    /// Refuses a device that is used in a way that cannot be moved. Changes nothing.
    fn admit(&self) -> Result<(), Refusal> {
        Ok(())
    }

    /// Takes the device from the destination's firmware, and silences it. What is slow belongs here.
    fn prepare(&mut self) {}

    /// Whether all of its state could be saved now. If not, the guest runs on a little. Changes
    /// nothing.
    fn is_quiet(&self) -> bool {
        true
    }

    /// Ends the device's DMA, and notes the last of it. The guest's memory is left as it was, and
    /// after a refusal so is the device.
    fn save(&mut self, shadows: &Shadows, log: &mut dyn DmaLog) -> Result<Self::State, Refusal>;

    /// Undoes what `save` did to this very device.
    fn resume(&mut self, _state: &Self::State) {}

    /// Whether `save` could have made it. No other state gets to `resume` or `restore`.
    fn is_sound(&self, _state: &Self::State) -> bool {
        true
    }

    /// Makes a prepared device like the saved one, and has it raise any interrupt that may have been
    /// pending. Memory, and the devices that carry its interrupts, are in place.
    fn restore(&mut self, state: &Self::State, shadows: &mut Shadows) -> Result<(), Refusal>;

    /// Starts to follow its DMA afresh, before any memory is copied. Returns the pages whose writes
    /// `before_write` must see.
    fn begin_logging(&mut self) -> Vec<GuestPhys> {
        Vec::new()
    }

    /// Sees a write that the guest is about to make to any device's pages.
    fn before_write(
        &mut self,
        _at: GuestPhys,
        _bytes: u8,
        _value: u64,
        _log: &mut dyn DmaLog,
    ) -> Result<(), Refusal> {
        Ok(())
    }

    /// Notes what the device has written, and `before_write` has not noted. If it has lost track,
    /// `save` refuses.
    fn collect(&mut self, _log: &mut dyn DmaLog) {}
}

/// A [`Device`] of any kind, with its state as bytes and its name on its refusals.
pub(crate) trait Module {
    fn part(&self) -> (String, u16);
    fn admit(&self) -> Result<(), StateError>;
    fn prepare(&mut self);
    fn is_quiet(&self) -> bool;
    fn save(&mut self, shadows: &Shadows, log: &mut dyn DmaLog) -> Result<Part, StateError>;
    fn check(&self, parts: &[Part]) -> Result<(), StateError>;
    fn restore(&mut self, parts: &[Part], at: Landing, _: &mut Shadows) -> Result<(), StateError>;
    fn begin_logging(&mut self) -> Vec<GuestPhys>;
    fn before_write(
        &mut self,
        at: GuestPhys,
        bytes: u8,
        value: u64,
        log: &mut dyn DmaLog,
    ) -> Result<(), StateError>;
    fn collect(&mut self, log: &mut dyn DmaLog);
}

impl<D: Device> Module for D {
    fn part(&self) -> (String, u16) {
        (self.name(), D::VERSION)
    }

    fn admit(&self) -> Result<(), StateError> {
        Device::admit(self).map_err(|reason| refused(self, reason))
    }

    fn prepare(&mut self) {
        Device::prepare(self);
    }

    fn is_quiet(&self) -> bool {
        Device::is_quiet(self)
    }

    fn save(&mut self, shadows: &Shadows, log: &mut dyn DmaLog) -> Result<Part, StateError> {
        let state = Device::save(self, shadows, log).map_err(|reason| refused(self, reason))?;
        Ok(encode(self.name(), D::VERSION, &state))
    }

    fn check(&self, parts: &[Part]) -> Result<(), StateError> {
        excused(self, state_in(self, parts).map(drop))
    }

    fn restore(
        &mut self,
        parts: &[Part],
        landing: Landing,
        shadows: &mut Shadows,
    ) -> Result<(), StateError> {
        let outcome = state_in(self, parts).and_then(|state| {
            if landing == Landing::Home {
                self.resume(&state);
                return Ok(());
            }
            Device::restore(self, &state, shadows).map_err(|reason| refused(self, reason))
        });
        excused(self, outcome)
    }

    fn begin_logging(&mut self) -> Vec<GuestPhys> {
        Device::begin_logging(self)
    }

    fn before_write(
        &mut self,
        at: GuestPhys,
        bytes: u8,
        value: u64,
        log: &mut dyn DmaLog,
    ) -> Result<(), StateError> {
        Device::before_write(self, at, bytes, value, log).map_err(|reason| refused(self, reason))
    }

    fn collect(&mut self, log: &mut dyn DmaLog) {
        Device::collect(self, log);
    }
}

fn state_in<D: Device>(device: &D, parts: &[Part]) -> Result<D::State, StateError> {
    let name = device.name();
    let part = parts.iter().find(|part| part.name == name);
    let part = part.ok_or_else(|| refused(device, "the instance came without its state"))?;
    let state = Some(decode(part, D::VERSION)?).filter(|state| device.is_sound(state));
    state.ok_or(StateError::Damaged(name))
}

fn refused(device: &impl Device, reason: Refusal) -> StateError {
    StateError::Unmovable {
        device: device.name(),
        reason: reason.into(),
    }
}

fn excused(device: &impl Device, outcome: Result<(), StateError>) -> Result<(), StateError> {
    outcome.or_else(|error| device.is_optional().then_some(()).ok_or(error))
}
