//! The NVMe mediator, for one namespace of a controller.
//!
//! The guest's queues stay in the controller, which reads them and raises its own interrupts. Our
//! operations run beside the guest's commands, on a queue pair of our own with the highest id.

mod admin;
mod barrier;
mod buffers;
mod command;
mod dispatch;
mod fills;
mod guest;
mod held;
mod identify;
mod io;
mod job;
mod laps;
mod life;
mod moving;
mod pair;
mod probe;
mod pump;
mod rebuild;
mod regs;
mod ring;
mod setup;
mod state;
mod traffic;
mod vector;
mod waking;
mod watch;
mod withdrawal;

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::string::ToString;
use alloc::vec;
use alloc::vec::Vec;
use core::task::Poll;
use core::time::Duration;

use lostwax_hal::{
    Clock, Disk, DiskError, DiskInfo, DiskOp, GuestMemory, PciFunction, Registers, Ticket, Window,
};

use super::Probed;
use admin::AdminQueue;
use barrier::Barrier;
use held::{IoQueues, MAX_HELD};
use identify::{Identity, Namespace};
use job::{Worker, WriteZeroes};
use life::{Owner, Phase, Wishes};
use pair::Pair;
pub use probe::Refusal;
use regs::{ADMIN, Config, Controller};
use traffic::Traffic;
use vector::Vector;

const WINDOW: Window = Window::Bar(0);

pub(super) fn probe<F, M, C>(function: &F, guest: M, clock: C) -> Vec<Probed>
where
    F: PciFunction,
    M: GuestMemory + Clone + 'static,
    C: Clock + Clone + 'static,
{
    let disks = Nvme::probe(function, guest, clock).into_iter();
    let boxed = |disk| Box::new(disk) as _;
    disks
        .map(|disk| disk.map(boxed).map_err(|why| why.to_string()))
        .collect()
}

pub struct Nvme<R: Registers, M, C: Clock> {
    controller: Controller<R>,
    vector: Vector<R>,
    guest: M,
    clock: C,
    identity: Rc<Identity>,
    info: DiskInfo,
    namespace: Namespace,

    phase: Phase,
    owner: Owner,
    wishes: Wishes,
    /// What we last wrote to the controller on the guest's behalf, if it still stands.
    applied: Option<Config>,
    /// Whether the controller has a queue pair of ours that we have yet to deal with.
    equipped: bool,
    /// Whether a write may complete before it is durable.
    caching: bool,
    /// Whether the controller's PCI configuration lets us use it.
    usable: bool,
    /// The guest has written to that configuration since we last looked at the controller.
    reconfigured: bool,

    /// The guest's, while the controller has it.
    admin: Option<AdminQueue>,
    io: IoQueues,
    shutdown: Barrier,
    cache_off: Barrier,

    own_admin: Pair,
    worker: Worker,

    /// When the phase began, or the controller last completed a command of ours.
    progress_at: Duration,
    admin_used_at: Duration,
    settled_at: Duration,
    /// We issue no command before this.
    resume_at: Duration,
    /// When we were first told to withdraw.
    withdrawal: Option<Duration>,

    /// Whether ours is the controller's only namespace, and still as we probed it.
    alone: bool,
    os_has_started: bool,
    /// Whether the controller may have a queue pair of ours that we could not take out.
    abandoned: bool,
    /// From the first waking or restoring on.
    traffic: Option<Traffic>,
}

impl<R: Registers + Clone, M: GuestMemory + Clone, C: Clock + Clone> Nvme<R, M, C> {
    /// A mediator for each namespace, or the reason why there is none. Use only one of them.
    pub fn probe(
        function: &impl PciFunction<Registers = R>,
        guest: M,
        clock: C,
    ) -> Vec<Result<Self, Refusal>> {
        let Some(registers) = function.window(WINDOW) else {
            return vec![Err(Refusal::Silent)];
        };
        let survey = match probe::survey(&Controller::new(registers.clone()), &clock) {
            Ok(survey) => survey,
            Err(refusal) => return vec![Err(refusal)],
        };
        let alone = survey.disks.len() == 1;
        let mediator = |(id, info)| {
            let controller = Controller::new(registers.clone());
            let namespace = Namespace::new(id, &info, &survey.identity);
            let pair = Pair::new(survey.last_queue, &controller);
            let write_zeroes = match survey.identity.has_write_zeroes() {
                true => WriteZeroes::Untried,
                false => WriteZeroes::Unusable,
            };
            Self {
                own_admin: Pair::new(ADMIN, &controller),
                worker: Worker::new(pair, namespace, write_zeroes),
                controller,
                vector: Vector::new(function),
                guest: guest.clone(),
                clock: clock.clone(),
                identity: survey.identity.clone(),
                info,
                namespace,
                phase: Phase::Off,
                owner: Owner::Us,
                wishes: Wishes {
                    config: Config::empty(),
                    admin_queues: [0; _],
                    failed: false,
                },
                applied: None,
                equipped: false,
                caching: false,
                usable: true,
                reconfigured: false,
                admin: None,
                io: IoQueues::default(),
                shutdown: Barrier::new(Ticket(MAX_HELD)),
                cache_off: Barrier::new(Ticket(MAX_HELD + 1)),
                progress_at: Duration::ZERO,
                admin_used_at: Duration::ZERO,
                settled_at: Duration::ZERO,
                resume_at: Duration::ZERO,
                withdrawal: None,
                alone,
                os_has_started: false,
                abandoned: false,
                traffic: None,
            }
        };
        let disks = survey.disks.into_iter();
        disks.map(|disk| disk.map(mediator)).collect()
    }
}

impl<R: Registers, M, C: Clock> Nvme<R, M, C> {
    /// Whether a running controller would take a command.
    fn is_open(&self) -> bool {
        self.usable && !self.shutdown.has_passed()
    }

    /// Whether no command is in flight that the gate has not heard of.
    fn is_settled(&self) -> bool {
        self.traffic.as_ref().is_none_or(Traffic::is_settled)
    }
}

impl<R: Registers, M: GuestMemory, C: Clock> Disk for Nvme<R, M, C> {
    fn info(&self) -> &DiskInfo {
        &self.info
    }

    fn buffer(&mut self) -> &mut [u8] {
        self.worker.buffer()
    }

    fn is_available(&self) -> bool {
        match self.admin {
            Some(_) => self.equipped && self.is_open() && self.is_settled(),
            None => self.may_take(self.clock.now()),
        }
    }

    fn start(&mut self, op: DiskOp) {
        self.worker.start(op);
    }

    fn poll(&mut self) -> Poll<Result<(), DiskError>> {
        self.poll_devices();
        self.worker.result.take().map_or(Poll::Pending, Poll::Ready)
    }

    fn recall(&mut self) -> bool {
        self.worker.recall()
    }
}

impl<R: Registers, M, C: Clock> Drop for Nvme<R, M, C> {
    fn drop(&mut self) {
        if self.owner == Owner::Us
            && !matches!(self.phase, Phase::Off)
            && let Err(refusal) = probe::stop(&self.controller, &self.clock)
        {
            log::warn!("{refusal}");
        }
    }
}
