//! Multiplexing: borrowing an idle port for one command of our own.
//!
//! The port is stopped, pointed at our own command list and FIS area with its interrupts masked,
//! and afterwards put back as it was. Using a free slot of the guest's list would be quicker, but
//! the guest may be filling that slot on another CPU, and would see our FISes.

use core::task::Poll;
use core::time::Duration;

use lostwax_hal::{DiskError, DmaBuffer, HostPhys, Registers};

use super::command::{self, Header};
use super::regs::{self, Command, Interrupts, Link, TaskFile};
use crate::register::Block;
use crate::storage::ata::Taskfile;

/// Long enough for a disk to spin up, or to flush a full cache.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);
/// A port has 500 ms to stop (10.1.2).
const STOP_TIMEOUT: Duration = Duration::from_secs(1);
/// COMRESET must last at least 1 ms (10.4.2).
const RESET_PULSE: Duration = Duration::from_millis(2);

pub const MAX_REGIONS: usize = 64;

const LIST_OFFSET: usize = 0;
const FIS_OFFSET: usize = 0x400;
const TABLE_OFFSET: usize = 0x500;

/// The port's registers as the guest left them, which is what it reads during the loan.
pub struct GuestState {
    pub command_list: u64,
    pub received_fis: u64,
    /// Those that the guest has yet to acknowledge. They stay set in the port.
    pub interrupts: Interrupts,
    pub interrupt_enable: Interrupts,
    pub command: Command,
}

#[derive(Clone, Copy)]
enum Step {
    Taking,
    Running,
    Resetting(DiskError),
    Relinking(DiskError),
    Returning(Result<(), DiskError>),
}

/// Our command list, FIS area and command table.
pub struct OwnMemory(DmaBuffer);

impl OwnMemory {
    pub fn new() -> Self {
        Self(DmaBuffer::new(
            TABLE_OFFSET + command::table_bytes(MAX_REGIONS),
        ))
    }

    /// Makes this the command that the next [`Loan`] runs.
    pub fn prepare(
        &mut self,
        taskfile: Taskfile,
        to_disk: bool,
        regions: impl Iterator<Item = (HostPhys, usize)>,
    ) {
        let header = command::write_table(&mut self.0, TABLE_OFFSET, taskfile, to_disk, regions);
        self.0.store::<Header>(LIST_OFFSET, header);
    }
}

pub struct Loan {
    pub guest: GuestState,
    step: Step,
    since: Duration,
}

impl Loan {
    /// The port must be idle.
    pub fn begin(port: &Block<impl Registers>, now: Duration) -> Self {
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
            step: Step::Taking,
            since: now,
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
            let waited = now.saturating_sub(self.since);
            self.step = match self.step {
                Step::Taking if stop(port) => {
                    port.write_address(regs::COMMAND_LIST, memory.0.address(LIST_OFFSET).0);
                    port.write_address(regs::RECEIVED_FIS, memory.0.address(FIS_OFFSET).0);
                    start(port, Command::FIS_RECEIVE | Command::START);
                    port.write(regs::ISSUED, 1);
                    Step::Running
                }
                Step::Taking if waited > STOP_TIMEOUT => reset(port, DiskError::Timeout),
                Step::Running => match outcome(port) {
                    Some(Err(error)) if !is_ready(port) => reset(port, error),
                    Some(result) => Step::Returning(result),
                    None if waited > COMMAND_TIMEOUT => reset(port, DiskError::Timeout),
                    None => return Poll::Pending,
                },
                Step::Resetting(error) if waited > RESET_PULSE => {
                    let control = port.get(regs::LINK_CONTROL);
                    port.set(regs::LINK_CONTROL, control - Link::DETECTION);
                    Step::Relinking(error)
                }
                Step::Relinking(error) => {
                    // The disk's first FIS is not taken while the link's change is unacknowledged.
                    port.write(regs::LINK_ERRORS, u32::MAX);
                    if !is_ready(port) && waited <= COMMAND_TIMEOUT {
                        return Poll::Pending;
                    }
                    Step::Returning(Err(error))
                }
                Step::Returning(result) if stop(port) || waited > STOP_TIMEOUT => {
                    self.restore(port);
                    return Poll::Ready(result);
                }
                Step::Taking | Step::Resetting(_) | Step::Returning(_) => return Poll::Pending,
            };
            self.since = now;
        }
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

/// Takes the next step in stopping the port (10.3), and says whether it has stopped.
fn stop(port: &Block<impl Registers>) -> bool {
    halt(port, Command::START, Command::LIST_RUNNING)
        && halt(port, Command::FIS_RECEIVE, Command::FIS_RUNNING)
}

fn halt(port: &Block<impl Registers>, switch: Command, running: Command) -> bool {
    let command = port.get(regs::COMMAND);
    if command.contains(switch) {
        port.set(regs::COMMAND, command - switch - Command::TRIGGERS);
    }
    !port.get(regs::COMMAND).contains(running)
}

/// Turns on those of the port's two engines that are on in `wanted`, in the order of 10.3.1.
fn start(port: &Block<impl Registers>, wanted: Command) {
    let mut command = port.get(regs::COMMAND) - Command::TRIGGERS;
    for engine in [Command::FIS_RECEIVE, Command::START] {
        if wanted.contains(engine) {
            command |= engine;
            port.set(regs::COMMAND, command);
        }
    }
}

/// Starts a COMRESET, which also ends any transfer to our buffer.
fn reset(port: &Block<impl Registers>, error: DiskError) -> Step {
    halt(port, Command::START, Command::LIST_RUNNING);
    let control = port.get(regs::LINK_CONTROL) - Link::DETECTION;
    port.set(regs::LINK_CONTROL, control | Link::CONTROL_RESET);
    Step::Resetting(error)
}
