//! Multiplexing: borrowing a quiet channel for one command of our own.
//!
//! The devices' interrupts are masked meanwhile, and ours is acknowledged before they are unmasked.
//! The guest goes on using the [`Shadow`], which is written back at the end.

use alloc::vec::Vec;
use core::task::Poll;
use core::time::Duration;

use lostwax_hal::{Clock, DiskError, Registers};

use super::bus_master::{BusMaster, Use};
use super::channel::{self, Channel};
use super::regs::{self, Control, DmaStatus, Status};
use super::shadow::Shadow;
use crate::storage::ata::{COMMAND_TIMEOUT, IDENTIFY_BYTES, Taskfile, Transfer};

/// A reset lasts at least 5 µs, and the status means nothing for 2 ms after it.
const RESET_PAUSE: Duration = Duration::from_millis(2);

/// All that our disk shares with the other device on its channel.
pub struct Cable<R> {
    pub channel: Channel<R>,
    pub master: BusMaster<R>,
    pub shadow: Shadow,
    /// Which of the two devices ours is.
    pub unit: u8,
}

impl<R: Registers> Cable<R> {
    /// Gives a command of our own to the disk, which must have been selected.
    pub fn start(&mut self, transfer: &Transfer) {
        let mut taskfile = transfer.taskfile;
        taskfile.device |= channel::selector(self.unit);
        self.master.run(transfer, || self.channel.issue(taskfile));
    }

    /// How that command has ended, if it has. An error holds the bus master's status, the disk's
    /// error register and its status, from the high byte down.
    pub fn outcome(&self) -> Option<Result<(), DiskError>> {
        let (status, dma) = (self.channel.status(), self.master.status());
        if dma.contains(DmaStatus::ERROR) || (status.is_quiet() && status.has_failed()) {
            let error = self.channel.command.load(regs::ERROR);
            let report = u32::from_be_bytes([0, dma.bits(), error, status.bits()]);
            return Some(Err(DiskError::Device(report)));
        }
        // The disk may be done while the last of its data is on the way to memory.
        let drained = !dma.contains(DmaStatus::ACTIVE) || dma.contains(DmaStatus::INTERRUPT);
        (status.is_quiet() && drained).then_some(Ok(()))
    }

    fn select_ours(&self) -> bool {
        self.channel.select(channel::selector(self.unit))
    }
}

/// Each step after a failure carries that first error, whatever else goes wrong.
#[derive(Clone, Copy)]
enum Step {
    /// The command, or what tidies up after its error.
    Running(Option<DiskError>),
    Resetting(DiskError),
    Waking(DiskError),
}

pub struct Loan {
    tidying: Taskfile,
    step: Step,
    since: Duration,
    /// Whether we have reset the channel, which is tried only once.
    pub has_reset: bool,
}

impl Loan {
    /// Yields `None` while either device is busy. If the transfer fails, `tidying` runs after it.
    pub fn begin(
        cable: &mut Cable<impl Registers>,
        transfer: &Transfer,
        tidying: Taskfile,
        now: Duration,
    ) -> Option<Self> {
        let Cable {
            channel, shadow, ..
        } = cable;
        channel.set_control(Control::NO_INTERRUPT);
        shadow.outputs = shadow.outputs.or_else(|| channel.outputs());
        if cable.shadow.outputs.is_none() || !cable.select_ours() {
            cable.channel.select(cable.shadow.inputs.device);
            cable.channel.set_control(cable.shadow.control);
            return None;
        }
        cable.master.put_to(Use::Hidden);
        cable.start(transfer);
        Some(Self {
            tidying,
            step: Step::Running(None),
            since: now,
            has_reset: false,
        })
    }

    /// Once this is ready, the channel is the guest's again, and the bus master is stopped.
    pub fn poll(
        &mut self,
        cable: &mut Cable<impl Registers>,
        now: Duration,
    ) -> Poll<Result<(), DiskError>> {
        let waited = now.saturating_sub(self.since);
        self.step = match self.step {
            Step::Running(failure) => {
                let outcome = cable.outcome();
                if outcome.is_none() && waited <= COMMAND_TIMEOUT {
                    return Poll::Pending;
                }
                cable.master.abort();
                let result = failure
                    .map(Err)
                    .or(outcome)
                    .unwrap_or(Err(DiskError::Timeout));
                match (result, cable.channel.status().is_quiet()) {
                    (Err(error), true) if failure.is_none() => self.tidy(cable, error),
                    (Err(error), false) if !self.has_reset => {
                        self.has_reset = true;
                        cable
                            .channel
                            .set_control(Control::NO_INTERRUPT | Control::RESET);
                        Step::Resetting(error)
                    }
                    _ => return give_back(cable, result),
                }
            }
            _ if waited <= RESET_PAUSE => return Poll::Pending,
            Step::Resetting(error) => {
                cable.channel.set_control(Control::NO_INTERRUPT);
                Step::Waking(error)
            }
            Step::Waking(error) if cable.select_ours() => self.tidy(cable, error),
            Step::Waking(error) if waited > COMMAND_TIMEOUT => return give_back(cable, Err(error)),
            Step::Waking(_) => return Poll::Pending,
        };
        self.since = now;
        Poll::Pending
    }

    fn tidy(&self, cable: &mut Cable<impl Registers>, error: DiskError) -> Step {
        cable.start(&self.tidying.into());
        Step::Running(Some(error))
    }
}

/// Runs a command without DMA to its end, and returns the block that the disk offers, if any.
pub fn ask(
    cable: &mut Cable<impl Registers>,
    taskfile: Taskfile,
    tidying: Taskfile,
    clock: &impl Clock,
) -> Option<Vec<u8>> {
    let mut loan = Loan::begin(cable, &taskfile.into(), tidying, clock.now())?;
    let mut answer = Vec::new();
    loop {
        let offered = cable.channel.status() & (Status::BUSY | Status::DATA_REQUEST);
        if offered == Status::DATA_REQUEST && answer.is_empty() {
            let words = (0..IDENTIFY_BYTES / 2).map(|_| cable.channel.command.load(regs::DATA));
            answer.extend(words.flat_map(u16::to_le_bytes));
        }
        if let Poll::Ready(result) = loan.poll(cable, clock.now()) {
            return result.ok().map(|()| answer);
        }
    }
}

fn give_back<T>(cable: &mut Cable<impl Registers>, result: T) -> Poll<T> {
    let Cable {
        channel,
        master,
        shadow,
        ..
    } = cable;
    match channel.acknowledge().is_quiet() {
        true => channel.load(shadow.to_restore()),
        // The guest must see that the disk is beyond help, and not take it for ready.
        false => shadow.outputs = None,
    }
    master.put_to(Use::Withheld);
    channel.set_control(shadow.control);
    Poll::Ready(result)
}
