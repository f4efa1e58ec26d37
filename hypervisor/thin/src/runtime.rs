//! The engine and its devices, and when they get to run.
//!
//! There is no interrupt of ours. The work is done, under one lock, at the guest's accesses to the
//! disk, at [ticks](crate::residence::ticks), and in place of its idle time.

use alloc::boxed::Box;
use core::time::Duration;

use lostwax_hal::Clock;
use lostwax_mediators::storage::Mediator;
use lostwax_stream::{Activity, Engine, Turn, Vigil};
use lostwax_x86::ipi::ApicId;

use crate::controller::Decoding;
use crate::crash::Lifeline;
use crate::departure::Departure;
use crate::exit::count;
use crate::hypercall::News;
use crate::machine::clock::Tsc;
use crate::machine::console;
use crate::nic;
use crate::platform::Platform;
use crate::residence::{self, Alarm, Belongings};
use crate::turns::{Shift, Turns};

/// How long one exit may work for a guest command that is being held.
const URGENT_SLICE: Duration = Duration::from_millis(2);

/// How long one exit may work for the background, on time that it has earned.
const EARNED_SLICE: Duration = Duration::from_millis(1);

/// How long an idle CPU works before the guest may look for an interrupt.
const IDLE_SLICE: Duration = Duration::from_micros(300);

/// An engine with nothing to do is not asked again at every interrupt, or at every look at a register.
const REST: Duration = Duration::from_millis(10);

/// Under a guest that gives us only rare turns, each lasts this part of the time since the last.
const RARE_TURN_SHARE: u32 = 16;
const LONGEST_RARE_TURN: Duration = Duration::from_millis(100);

/// `None` once there is nothing to mediate.
static RUNTIME: Turns<Option<Runtime>> = Turns::new(None);

pub struct Runtime {
    pub mediator: Box<dyn Mediator>,
    pub decoding: Decoding,
    engine: Engine,
    service: Lifeline,
    shift: Shift,
    last_work: Duration,
    resting: bool,
    departure: Departure,
    /// For the residence that follows.
    alarm: Option<Alarm>,
}

// SAFETY: the drivers hold only heap memory and device registers, which any CPU may use.
unsafe impl Send for Runtime {}

pub fn install(
    mediator: Box<dyn Mediator>,
    decoding: Decoding,
    engine: Engine,
    service: Lifeline,
    alarm: Option<Alarm>,
) {
    *RUNTIME.demand() = Some(Runtime {
        mediator,
        decoding,
        engine,
        service,
        shift: Shift::default(),
        last_work: Tsc.now(),
        resting: false,
        departure: Departure::default(),
        alarm,
    });
}

/// Carries out a guest's access, and then any work. Yields `None` if there is no mediator any more.
pub fn with<T>(access: impl FnOnce(&mut Runtime) -> T) -> Option<T> {
    let mut guard = RUNTIME.demand();
    let runtime = guard.as_mut()?;
    let result = access(runtime);
    if runtime.is_due() || !runtime.mediator.is_transparent() {
        work(&mut guard, Turn::Borrowed);
    }
    Some(result)
}

/// Does some work on a busy guest's time, unless another CPU is doing so.
pub fn tick() {
    if let Some(mut guard) = RUNTIME.offer()
        && guard.as_ref().is_some_and(Runtime::is_due)
    {
        work(&mut guard, Turn::Borrowed);
    }
}

/// Works under a guest that takes no interrupts, and so neither idles nor minds a pause.
pub fn rare_tick() {
    let mut guard = RUNTIME.demand();
    let Some(runtime) = guard.as_ref() else {
        return;
    };
    let now = Tsc.now();
    let share = now.saturating_sub(runtime.last_work) / RARE_TURN_SHARE;
    let end = now + share.min(LONGEST_RARE_TURN);
    if share < EARNED_SLICE {
        work(&mut guard, Turn::Borrowed);
        return;
    }
    while work(&mut guard, Turn::Idle) != Activity::Resting && Tsc.now() < end {}
}

/// Works in place of a sleep, and says whether this CPU should go on doing so.
pub fn idle(cpu: ApicId) -> bool {
    let Some(mut guard) = RUNTIME.offer() else {
        return true;
    };
    let Some(runtime) = guard.as_mut() else {
        return false;
    };
    if runtime.shift.relieves(cpu) {
        return false;
    }
    let turn = match Platform::get().cpus.are_mostly_asleep() {
        true => Turn::Idle,
        false => Turn::Spare,
    };
    let busy = work(&mut guard, turn) != Activity::Resting;
    if let Some(runtime) = guard.as_mut() {
        runtime.shift.worked(cpu, busy);
    }
    busy
}

pub fn hear(news: News) {
    with(|it| {
        it.resting = false;
        news.apply(
            &mut it.engine.status().stage,
            &mut it.service,
            &mut *it.mediator,
        )
    })
    .unwrap_or_else(|| residence::hear(news));
}

/// Keeps every other CPU from the engine for good. This one may hold the lock already.
pub fn seize() {
    RUNTIME.seize();
}

fn work(slot: &mut Option<Runtime>, turn: Turn) -> Activity {
    let Some(runtime) = slot else {
        return Activity::Resting;
    };
    let start = Tsc.now();
    let activity = loop {
        let activity = runtime.poll(turn);
        let slice = match (activity, turn) {
            (Activity::Urgent, _) => URGENT_SLICE,
            (Activity::Earned, _) => EARNED_SLICE,
            (Activity::Busy, Turn::Idle | Turn::Spare) => IDLE_SLICE,
            _ => break activity,
        };
        if RUNTIME.is_demanded() || Tsc.now() >= start + slice {
            break activity;
        }
    };
    (runtime.last_work, runtime.resting) = (Tsc.now(), activity == Activity::Resting);
    if let Some(done) = slot.take_if(|runtime| runtime.is_done()) {
        done.end();
    }
    activity
}

impl Runtime {
    fn is_due(&self) -> bool {
        !self.resting || Tsc.now() >= self.last_work + REST
    }

    fn poll(&mut self, turn: Turn) -> Activity {
        let status = self.engine.status();
        count::report(status);
        status.cpus = Platform::get().cpus.virtualized();
        console::drain(|line| self.service.log(line));
        nic::keep_fence(&mut self.service);
        self.mediator.release(&mut self.engine);
        let disk = &mut *self.mediator;
        let activity = self.engine.poll(disk, &mut self.service, &Tsc, turn);
        self.mediator.release(&mut self.engine);
        if !self.engine.is_released() {
            return activity;
        }
        self.prepare_to_leave();
        match self.mediator.is_transparent() {
            true => activity,
            false => Activity::Busy,
        }
    }

    fn prepare_to_leave(&mut self) {
        self.mediator.withdraw();
        if !Platform::get().is_resident()
            && let Some(verdict) = self.departure.rehearse(&mut self.service)
        {
            self.engine.bid_farewell(verdict);
        }
    }

    fn is_done(&self) -> bool {
        let has_said_all = match Platform::get().is_resident() {
            true => self.engine.is_released(),
            false => self.engine.is_dismissed() && nic::are_quiet(),
        };
        has_said_all && self.mediator.is_transparent()
    }

    fn end(mut self) {
        match Platform::get().is_resident() {
            true => {
                let belongings = Belongings {
                    service: self.service,
                    alarm: self.alarm,
                    disk: self.mediator,
                };
                residence::begin(
                    Vigil::new(*self.engine.status()),
                    belongings,
                    self.decoding,
                    None,
                );
            }
            false => self.departure.conclude(self.service),
        }
    }
}
