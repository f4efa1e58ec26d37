//! The driver's ways to start, reset and shut down the controller.

use std::mem;

use lostwax_mediators::storage::{Busy, Place};

use super::flights::Purpose;
use super::{NvmeRig, pick};
use crate::nvme::controller::register;
use crate::nvme::pci::Setting;
use crate::nvme::queue::Queue;
use crate::nvme::spec::*;

/// How the driver learns of completions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    Vectors,
    OneVector,
    Pin,
    None,
}

#[derive(Clone, Copy)]
pub enum Action {
    Write(Place, u32),
    Configure(Setting),
    AwaitStatus {
        mask: u32,
        value: u32,
    },
    /// The admin queue, or an I/O queue that has been created, is ready for use.
    Open(Queue),
    Close(u16),
    Admin(Entry),
    AwaitAdmin,
    RequestEvent,
    /// The commands in flight are lost.
    Abandon,
    AwaitShutdown(u64),
    Start,
}

const READY: Action = Action::AwaitStatus {
    mask: CSTS_RDY,
    value: CSTS_RDY,
};

const STOPPED: Action = Action::AwaitStatus {
    mask: CSTS_RDY,
    value: 0,
};

fn write(offset: usize, value: u32) -> Action {
    Action::Write(register(offset), value)
}

impl NvmeRig {
    /// Carries out the program's first action, and says whether it is over.
    pub(super) fn perform(&mut self, action: Action) -> Result<bool, Busy> {
        match action {
            Action::Write(place, value) => self.mediator.guest_write(place, value)?,
            Action::Configure(setting) => {
                self.controller.configure(&mut *self.mediator, setting)?
            }
            Action::AwaitStatus { mask, value } => {
                let status = self.mediator.guest_read(register(CSTS))?;
                if status & mask != value {
                    return Ok(status & CSTS_CFS != 0 && value != 0 && self.plan_recovery());
                }
            }
            Action::Open(queue) => self.flights.open(&self.controller, queue),
            Action::Close(queue) => self.flights.close(queue),
            Action::Admin(_) | Action::RequestEvent if !self.flights.has_admin_room() => {
                return Ok(false);
            }
            Action::Admin(entry) => self.send_admin(entry, Purpose::Setup),
            Action::RequestEvent => self.send_admin(Entry::admin(ASYNC_EVENT, &[]), Purpose::Event),
            Action::AwaitAdmin if self.flights.awaits_setup() => return Ok(false),
            Action::AwaitAdmin => {}
            Action::Abandon => self.flights.abandon(),
            Action::AwaitShutdown(id) => {
                let status = self.mediator.guest_read(register(CSTS))?;
                let done = status & (SHST | CSTS_CFS) == SHST_COMPLETE;
                if !done && status & CSTS_CFS == 0 && !mem::take(&mut self.reset_wanted) {
                    return Ok(false);
                }
                self.flights.complete(id, done.then(Vec::new));
            }
            Action::Start => self.plan_start(),
        }
        self.program.pop_front();
        Ok(true)
    }

    pub(super) fn plan_start(&mut self) {
        let signals = [Signal::Vectors, Signal::Vectors, Signal::OneVector];
        let random = &mut self.random;
        let signal = pick(
            random,
            &[&signals[..], &[Signal::Pin, Signal::None]].concat(),
        );
        let (sq_entries, cq_entries) = pick(random, &[(4, 4), (4, 4), (8, 4), (6, 3)]);
        let (admin, is_firmware) = match signal {
            Signal::None => (Queue::new(0, 2, 2), true),
            _ => (Queue::new(0, sq_entries, cq_entries), false),
        };
        let msi_x = matches!(signal, Signal::Vectors | Signal::OneVector);
        self.signal = signal;

        let program = &mut self.program;
        program.extend([Setting::BusMaster(true), Setting::MsiX(msi_x)].map(Action::Configure));
        for vector in (0..3).filter(|_| msi_x) {
            let writes = self.controller.vector_setup(vector);
            program.extend(writes.map(|(place, value)| Action::Write(place, value)));
        }
        program.extend(
            admin
                .placement()
                .map(|(offset, value)| write(offset, value)),
        );
        program.extend([write(CC, CC_SIZES | CC_EN), READY, Action::Open(admin)]);
        let mut ask = |entry| program.extend([Action::Admin(entry), Action::AwaitAdmin]);
        if !is_firmware {
            ask(Entry::admin(SET_FEATURES, &[NUMBER_OF_QUEUES, 0x1_0001]));
        }
        let entries = pick(random, &[2, 5, 8]);
        let queues = [1, 2].map(|id| Queue::new(id, entries, entries));
        for queue in queues {
            let vector = if signal == Signal::Vectors {
                queue.id
            } else {
                0
            };
            let entries = queue.creation((!is_firmware).then_some(vector));
            entries.into_iter().for_each(&mut ask);
        }
        program.extend(queues.map(Action::Open));
        program.extend((!is_firmware).then_some(Action::RequestEvent));
    }

    pub(super) fn plan_reset(&mut self) {
        match self.random.u8(..4) {
            0 => {
                let reset = Action::Configure(Setting::FunctionReset);
                self.program.extend([Action::Abandon, reset, Action::Start]);
            }
            1 => {
                self.plan_deletion();
                self.plan_restart();
            }
            _ => self.plan_restart(),
        }
    }

    /// The controller has failed.
    pub(super) fn plan_recovery(&mut self) -> bool {
        for action in mem::take(&mut self.program) {
            if let Action::AwaitShutdown(id) = action {
                self.flights.complete(id, None);
            }
        }
        self.plan_restart();
        true
    }

    pub(super) fn plan_shutdown(&mut self, id: u64) {
        let mut config = CC_SIZES | CC_EN | CC_SHN;
        match self.random.u8(..4) {
            0 => {
                self.program
                    .extend([Action::Abandon, write(CC, 0), STOPPED]);
                config = CC_SHN;
            }
            1 => {}
            _ => self.plan_deletion(),
        }
        let shutdown = [
            Action::Abandon,
            write(CC, config),
            Action::AwaitShutdown(id),
        ];
        self.program.extend(shutdown);
        self.plan_restart();
    }

    fn plan_deletion(&mut self) {
        for id in [1, 2] {
            self.program.push_back(Action::Close(id));
            for entry in Queue::new(id, 2, 2).deletion() {
                self.program
                    .extend([Action::Admin(entry), Action::AwaitAdmin]);
            }
        }
    }

    fn plan_restart(&mut self) {
        self.program
            .extend([Action::Abandon, write(CC, 0), STOPPED]);
        if self.random.bool() {
            self.program
                .push_back(Action::Configure(Setting::BusMaster(false)));
        }
        self.program.push_back(Action::Start);
    }
}
