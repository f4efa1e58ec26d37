//! Multiplexing: borrowing an idle port for one command of our own.
//!
//! The port is stopped, pointed at our own command list and FIS area with its interrupts masked,
//! and afterwards put back as it was. Using a free slot of the guest's list would be quicker, but
//! the guest may be filling that slot on another CPU, and would see our FISes.

use core::mem;
use core::task::Poll;
use core::time::Duration;

use lostwax_hal::{DiskError, DmaBuffer, Pool, Registers};

use super::command::{self, HEADER_STRIDE, Header};
use super::regs::{self, Command, Interrupts, Link, TaskFile};
use crate::register::Block;
use crate::storage::ata::{COMMAND_TIMEOUT, MAX_REGIONS, Taskfile, Transfer};

/// A port has 500 ms to stop (10.1.2).
pub const STOP_TIMEOUT: Duration = Duration::from_secs(1);
/// COMRESET must last at least 1 ms (10.4.2).
const RESET_PULSE: Duration = Duration::from_millis(2);

/// Our slots: one for the command, and one for what follows it if it fails.
const MAIN_SLOT: usize = 0;
const TIDYING_SLOT: usize = 1;

const LIST_OFFSET: usize = 0;
const FIS_OFFSET: usize = 0x400;
const TABLES_OFFSET: usize = 0x500;
const TABLE_BYTES: usize = command::table_bytes(MAX_REGIONS);

/// The port's registers as the guest left them, which is what it reads during the loan.
pub struct GuestState {
    pub command_list: u64,
    pub received_fis: u64,
    /// Those that the guest has yet to acknowledge. They stay set in the port.
    pub interrupts: Interrupts,
    pub interrupt_enable: Interrupts,
    pub command: Command,
}

/// Each step after a failure carries that first error, whatever else goes wrong.
#[derive(Clone, Copy)]
enum Step {
    /// Stopping the port, to run the command or to tidy up after its error.
    Taking(Option<DiskError>),
    Running(Option<DiskError>),
    Resetting(DiskError),
    Relinking(DiskError),
    Returning(Result<(), DiskError>),
}

/// Our command list, FIS area and command tables.
pub struct OwnMemory(DmaBuffer);

impl OwnMemory {
    pub fn new() -> Self {
        Self(DmaBuffer::in_pool(
            Pool::Disk,
            TABLES_OFFSET + 2 * TABLE_BYTES,
        ))
    }

    fn fill(&mut self, slot: usize, transfer: &Transfer) {
        let table = TABLES_OFFSET + slot * TABLE_BYTES;
        let Transfer {
            taskfile,
            to_disk,
            regions,
        } = transfer;
        let header = command::write_table(&mut self.0, table, *taskfile, *to_disk, regions);
        self.0
            .store::<Header>(LIST_OFFSET + slot * HEADER_STRIDE as usize, header);
    }
}

pub struct Loan {
    pub guest: GuestState,
    step: Step,
    since: Duration,
    /// Whether we have reset the disk, which is tried only once.
    pub has_reset: bool,
}

impl Loan {
    /// The port must be idle. If the transfer fails, `tidying` runs after it.
    pub fn begin(
        port: &Block<impl Registers>,
        memory: &mut OwnMemory,
        transfer: &Transfer,
        tidying: Taskfile,
        now: Duration,
    ) -> Self {
        memory.fill(MAIN_SLOT, transfer);
        memory.fill(TIDYING_SLOT, &tidying.into());
        let guest = GuestState {
            command_list: port.read_address(regs::COMMAND_LIST),
            received_fis: port.read_address(regs::RECEIVED_FIS),
            interrupts: port.get(regs::INTERRUPTS),
            interrupt_enable: port.get(regs::INTERRUPT_ENABLE),
            command: port.get(regs::COMMAND),
        };
        port.set(regs::INTERRUPT_ENABLE, Interrupts::empty());
        Self {
            guest,
            step: Step::Taking(None),
            since: now,
            has_reset: false,
        }
    }

    /// Once this is ready, the port is the guest's again.
    pub fn poll(
        &mut self,
        port: &Block<impl Registers>,
        memory: &OwnMemory,
        now: Duration,
    ) -> Poll<Result<(), DiskError>> {
        loop {
            let stopping = matches!(self.step, Step::Taking(_) | Step::Returning(_));
            let stopped = stopping && stop(port, &mut self.since, now);
            let waited = now.saturating_sub(self.since);
            self.step = match self.step {
                Step::Taking(failure) if stopped => {
                    port.write(regs::INTERRUPTS, !self.guest.interrupts.bits());
                    port.write_address(regs::COMMAND_LIST, memory.0.address(LIST_OFFSET).0);
                    port.write_address(regs::RECEIVED_FIS, memory.0.address(FIS_OFFSET).0);
                    start(port, Command::FIS_RECEIVE | Command::START);
                    port.write(
                        regs::ISSUED,
                        1 << failure.map_or(MAIN_SLOT, |_| TIDYING_SLOT),
                    );
                    Step::Running(failure)
                }
                Step::Taking(failure) if waited > STOP_TIMEOUT => {
                    self.reset(port, failure.unwrap_or(DiskError::Timeout))
                }
                Step::Running(failure) => match (outcome(port), failure) {
                    (None, _) if waited <= COMMAND_TIMEOUT => return Poll::Pending,
                    (None, _) => self.reset(port, failure.unwrap_or(DiskError::Timeout)),
                    (Some(Err(error)), _) if !is_ready(port) => {
                        self.reset(port, failure.unwrap_or(error))
                    }
                    (Some(_), Some(error)) => Step::Returning(Err(error)),
                    (Some(Err(error)), None) => Step::Taking(Some(error)),
                    (Some(Ok(())), None) => Step::Returning(Ok(())),
                },
                Step::Resetting(error) if waited > RESET_PULSE => {
                    let control = port.get(regs::LINK_CONTROL);
                    port.set(regs::LINK_CONTROL, control - Link::DETECTION);
                    Step::Relinking(error)
                }
                Step::Relinking(error) => {
                    // The disk's first FIS is not taken while the link's change is unacknowledged.
                    port.write(regs::LINK_ERRORS, u32::MAX);
                    match is_ready(port) {
                        true => Step::Taking(Some(error)),
                        false if waited > COMMAND_TIMEOUT => Step::Returning(Err(error)),
                        false => return Poll::Pending,
                    }
                }
                Step::Returning(result) if stopped || waited > STOP_TIMEOUT => {
                    self.restore(port);
                    return Poll::Ready(result);
                }
                Step::Taking(_) | Step::Resetting(_) | Step::Returning(_) => return Poll::Pending,
            };
            self.since = now;
        }
    }

    /// Starts a COMRESET, which also ends any transfer to our buffer.
    fn reset(&mut self, port: &Block<impl Registers>, error: DiskError) -> Step {
        if mem::replace(&mut self.has_reset, true) {
            return Step::Returning(Err(error));
        }
        switch_off(port, Command::START);
        let control = port.get(regs::LINK_CONTROL) - Link::DETECTION;
        port.set(regs::LINK_CONTROL, control | Link::CONTROL_RESET);
        Step::Resetting(error)
    }

    fn restore(&self, port: &Block<impl Registers>) {
        let guest = &self.guest;
        port.write_address(regs::COMMAND_LIST, guest.command_list);
        port.write_address(regs::RECEIVED_FIS, guest.received_fis);
        port.write(regs::INTERRUPTS, !guest.interrupts.bits());
        start(port, guest.command);
        port.set(regs::INTERRUPT_ENABLE, guest.interrupt_enable);
    }
}

/// Whether the link is up and the disk would take a command.
pub fn is_ready(port: &Block<impl Registers>) -> bool {
    let busy = TaskFile::BUSY | TaskFile::DATA_REQUEST;
    let link = port.get(regs::LINK_STATUS);
    (link & Link::DETECTION == Link::STATUS_ESTABLISHED || link.intersects(Link::STATUS_ASLEEP))
        && !port.get(regs::LINK_CONTROL).intersects(Link::DETECTION)
        && !port.get(regs::TASK_FILE).intersects(busy)
}

/// Whether one of the port's engines was told to stop, and has not yet.
pub fn is_stopping(port: &Block<impl Registers>) -> bool {
    let command = port.get(regs::COMMAND);
    let lags = |running, switch| command.contains(running) && !command.contains(switch);
    lags(Command::LIST_RUNNING, Command::START) || lags(Command::FIS_RUNNING, Command::FIS_RECEIVE)
}

fn outcome(port: &Block<impl Registers>) -> Option<Result<(), DiskError>> {
    // In this order, because some controllers also clear the slot of a command that failed.
    let finished = port.read(regs::ISSUED) == 0;
    if port.get(regs::INTERRUPTS).intersects(Interrupts::FATAL) {
        return Some(Err(DiskError::Device(port.read(regs::TASK_FILE))));
    }
    finished.then_some(Ok(()))
}

/// Takes the next step in stopping the port (10.3), and says whether it has stopped. Each engine
/// has its time from `since`, when it was told, however rarely we come to look.
pub fn stop(port: &Block<impl Registers>, since: &mut Duration, now: Duration) -> bool {
    let engines = [
        (Command::START, Command::LIST_RUNNING),
        (Command::FIS_RECEIVE, Command::FIS_RUNNING),
    ];
    engines.into_iter().all(|(switch, running)| {
        if switch_off(port, switch) {
            *since = now;
        }
        !port.get(regs::COMMAND).contains(running)
    })
}

/// Says whether that changed anything.
fn switch_off(port: &Block<impl Registers>, switch: Command) -> bool {
    let command = port.get(regs::COMMAND);
    if !command.contains(switch) {
        return false;
    }
    port.set(regs::COMMAND, command - switch - Command::TRIGGERS);
    !port.get(regs::COMMAND).contains(switch)
}

/// Turns on those of the port's two engines that are on in `wanted`, in the order of 10.3.1.
pub fn start(port: &Block<impl Registers>, wanted: Command) {
    let mut command = port.get(regs::COMMAND) - Command::TRIGGERS;
    for engine in [Command::FIS_RECEIVE, Command::START] {
        if wanted.contains(engine) {
            command |= engine;
            port.set(regs::COMMAND, command);
        }
    }
}
