//! Waking on a running channel, saving it at rest, and giving that state to another.
//!
//! The features and the control register cannot be read. At a waking both are taken for zero:
//! interrupts are on, and the rare command whose features were written just before is aborted.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use lostwax_hal::{Clock, DmaLog, GuestMemory, Part, Registers};
use serde::{Deserialize, Serialize};

use super::bus_master::Saved;
use super::held::Progress;
use super::pio::Step;
use super::regs::{Control, DmaCommand, DmaStatus, Status};
use super::shadow::{Bank, Outputs, Shadow};
use super::{Ide, Own, loan, regs};
use crate::state::{StateError, decode, encode};
use crate::storage::Movable;
use crate::storage::ata::{Commander, IDENTIFY_BYTES, Identity, Settings, Taskfile};
use crate::storage::movable::{PATIENCE, unmovable, wait};

const DEVICE: &str = "the IDE controller";
const VERSION: u16 = 1;

#[derive(Serialize, Deserialize)]
struct State {
    /// The disk's channel and unit.
    place: (u8, u8),
    settings: Settings,
    inputs: Bank,
    control: u8,
    /// Each device's status, error and fields.
    outputs: [(u8, u8, Bank); 2],
    master: Saved,
    /// The command that is held. Its fields are the inputs, which cannot change meanwhile.
    held: Option<u8>,
}

impl<R: Registers, M: GuestMemory, C: Clock> Movable for Ide<R, M, C> {
    /// Under load, the moment is the end of a transfer that the driver has yet to hear of.
    fn can_rearm(&mut self) -> bool {
        let (channel, master) = (&self.cable.channel, &self.cable.master);
        let needs_driver = || {
            channel.status() & (Status::BUSY | Status::DATA_REQUEST) == Status::DATA_REQUEST
                && !master.status().contains(DmaStatus::ACTIVE)
        };
        wait(&self.clock, PATIENCE, || self.has_ended() || needs_driver());
        let command = master.block.get(regs::DMA_COMMAND);
        self.has_ended()
            && command.contains(DmaCommand::START) == master.status().contains(DmaStatus::INTERRUPT)
    }

    fn rearm(&mut self) -> Result<(), StateError> {
        if !self.alone {
            return Err(unmovable(
                DEVICE,
                "it has a second disk or an optical drive",
            ));
        }
        self.cable.master.wake();
        self.cable.shadow = Shadow {
            inputs: self.cable.channel.inputs(),
            ..Shadow::default()
        };
        (self.usable, self.progress, self.patience) = (true, Progress::Free, None);
        self.unacknowledged = self.cable.master.is_started();
        if !self.unacknowledged {
            self.settings().map_err(|why| unmovable(DEVICE, why))?;
        }
        Ok(())
    }

    fn is_drained(&mut self) -> bool {
        self.follow_completion();
        match &self.progress {
            _ if self.is_lent() => true,
            Progress::Free => self.usable && self.has_ended(),
            Progress::Held(..) => true,
            Progress::Pio(pio) => pio.step != Step::Running,
            Progress::Watched(_) => false,
        }
    }

    fn is_quiet(&mut self) -> bool {
        self.is_drained()
            && matches!(self.own, Own::Idle)
            && self.usable
            && !self.cable.shadow.control.contains(Control::RESET)
            && self.is_guest_done()
    }

    /// Only a command's buffers are ever written.
    fn log_dma(&mut self, _log: &mut dyn DmaLog) {}

    fn part(&self) -> (String, u16) {
        let (channel, unit) = self.place();
        let name = format!("IDE controller with the disk at {channel}:{unit}");
        (name, VERSION)
    }

    fn save(&mut self) -> Result<Part, StateError> {
        let state = self.state().map_err(|why| unmovable(DEVICE, why))?;
        Ok(encode(self.part().0, VERSION, &state))
    }

    fn check(&self, part: &Part) -> Result<(), StateError> {
        self.fitting(part).map(drop)
    }

    fn restore(&mut self, part: &Part) -> Result<(), StateError> {
        let state = self.fitting(part)?;
        (self.apply(&state.settings)).map_err(|why| unmovable(DEVICE, why))?;
        let outputs = |(status, error, bank)| Outputs {
            status: Status::from_bits_retain(status),
            error,
            bank,
        };
        let cable = &mut self.cable;
        cable.shadow = Shadow {
            inputs: state.inputs,
            control: Control::from_bits_retain(state.control),
            outputs: Some(state.outputs.map(outputs)),
        };
        cable.channel.load(cable.shadow.to_restore());
        cable.channel.set_control(cable.shadow.control);
        cable.master.restore(state.master);
        if let Some(command) = state.held {
            self.hold(command);
        }
        self.assign_bus_master();
        Ok(())
    }
}

impl<R: Registers, M: GuestMemory, C: Clock> Ide<R, M, C> {
    fn place(&self) -> (u8, u8) {
        let channel = self.cable.master.block.base / regs::DMA_BYTES;
        (channel as u8, self.cable.unit)
    }

    /// Whether the devices have no command, and the last one's data is in memory.
    fn has_ended(&self) -> bool {
        let dma = self.cable.master.status();
        self.cable.channel.status().is_quiet()
            && (!dma.contains(DmaStatus::ACTIVE) || dma.contains(DmaStatus::INTERRUPT))
    }

    fn state(&mut self) -> Result<State, &'static str> {
        const RESTLESS: &str = "it is not at rest";
        let held = match (self.is_quiet(), &self.progress) {
            (false, _) => return Err(RESTLESS),
            (_, Progress::Pio(_)) => return Err("its driver moves data without DMA"),
            (_, Progress::Held(taskfile, _)) => Some(taskfile.command),
            _ => None,
        };
        // The loan that this takes also reads what the devices show.
        let settings = self.settings()?;
        let shadow = &self.cable.shadow;
        let outputs = shadow.outputs.ok_or(RESTLESS)?;
        Ok(State {
            place: self.place(),
            settings,
            inputs: shadow.inputs,
            control: shadow.control.bits(),
            outputs: outputs.map(|it| (it.status.bits(), it.error, it.bank)),
            master: self.cable.master.save(),
            held,
        })
    }

    fn fitting(&self, part: &Part) -> Result<State, StateError> {
        let state: State = decode(part, VERSION)?;
        if state.place != self.place() || !self.alone {
            let reason = "the new one has its disk elsewhere, or a second device";
            return Err(unmovable(DEVICE, reason));
        }
        match Control::from_bits_retain(state.control).contains(Control::RESET) {
            true => Err(StateError::Damaged(part.name.clone())),
            false => Ok(state),
        }
    }

    fn ask(&mut self, taskfile: Taskfile) -> Option<Vec<u8>> {
        let answer = loan::ask(&mut self.cable, taskfile, self.drive.tidying(), &self.clock);
        self.unacknowledged = false;
        self.assign_bus_master();
        answer
    }
}

impl<R: Registers, M: GuestMemory, C: Clock> Commander for Ide<R, M, C> {
    fn run(&mut self, taskfile: Taskfile) -> bool {
        self.ask(taskfile).is_some()
    }

    fn settings(&mut self) -> Result<Settings, &'static str> {
        let answer = self.ask(Taskfile::identify()).unwrap_or_default();
        let data = answer.get(..IDENTIFY_BYTES);
        let identity = data.and_then(|data| Identity::parse(data, self.drive.info.attachment));
        let identity = identity.ok_or("its disk does not identify itself")?;
        self.multiple = identity.settings.multiple;
        self.drive.learn(&identity);
        Ok(identity.settings)
    }
}
