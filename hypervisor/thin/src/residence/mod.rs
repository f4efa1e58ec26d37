//! Sleeping under the OS once its disk is whole, and answering for our status.
//!
//! Asleep, the hypervisor has no trap that a running OS meets often. The NIC's [`Alarm`] wakes one
//! CPU when a frame arrives, and the image service sends one when it wants a report. With no alarm,
//! a timer has it look once a second. Awake, it gets [`ticks`] as during the copy. It is awake until
//! the service knows where to knock, under a flood of frames, for an [`errand`], while it leaves,
//! and always if it has neither an alarm nor a timer.

mod alarm;
mod arming;
pub mod errand;
pub mod legacy;
pub mod ticks;
pub mod watch;

use alloc::boxed::Box;
use core::time::Duration;

use lostwax_hal::Clock;
use lostwax_mediators::storage::Mediator;
use lostwax_stream::Vigil;
use lostwax_wire::Stage;

pub use alarm::Alarm;
pub use arming::Arming;

use crate::controller::Decoding;
use crate::crash::Lifeline;
use crate::departure::{Departure, Order};
use crate::exit::count;
use crate::hypercall::News;
use crate::machine::clock::Tsc;
use crate::machine::console;
use crate::nic;
use crate::platform::Platform;
use crate::smp::Cpu;
use crate::transfer::{Means, Transfer};
use crate::turns::Turns;
use errand::Errand;

/// The least time between two turns that ticks give.
const REST: Duration = Duration::from_millis(10);

/// `None` during the copy, and after the farewell. Its lock comes after the runtime's.
static RESIDENT: Turns<Option<Resident>> = Turns::new(None);

/// What a residence takes over.
pub struct Belongings {
    pub service: Lifeline,
    pub alarm: Option<Alarm>,
    pub disk: Box<dyn Mediator>,
}

struct Resident {
    vigil: Vigil,
    service: Lifeline,
    alarm: Option<Alarm>,
    disk: Box<dyn Mediator>,
    arming: Arming,
    errand: Option<Errand>,
    last_turn: Duration,
    /// The alarm's CPU rests by this alone. Else busier CPUs could keep it from ever arming.
    last_alarm_turn: Duration,
    departure: Departure,
}

// SAFETY: the drivers hold only heap memory and device registers, which any CPU may use.
unsafe impl Send for Resident {}

/// Nothing may need mediating any more. It begins awake.
pub fn begin(vigil: Vigil, belongings: Belongings, decoding: Decoding, transfer: Option<Transfer>) {
    let Belongings {
        service,
        alarm,
        mut disk,
    } = belongings;
    let mut slot = RESIDENT.demand();
    Order::Reside.give();
    *slot = Some(Resident {
        vigil,
        service,
        alarm,
        arming: Arming::asleep(&mut *disk, decoding),
        disk,
        errand: transfer.map(Errand::new),
        last_turn: Duration::ZERO,
        last_alarm_turn: Duration::ZERO,
        departure: Departure::default(),
    });
}

/// Takes a turn on the guest's time, unless there has just been one.
pub fn tick(cpu: &Cpu) {
    if let Some(mut guard) = RESIDENT.offer()
        && let Some(resident) = guard.as_mut()
    {
        resident.borrow_time(cpu);
        if resident.has_rested(cpu) {
            turn(&mut guard, cpu);
        }
    }
}

/// For a CPU that holds an NMI. If the alarm has rung, this takes the NMI and does the work.
///
/// If not, the NMI is the guest's, and the alarm stays off until [`resume`]: an NMI of ours could
/// otherwise merge with it.
pub fn claim_nmi(cpu: &Cpu) -> bool {
    let mut guard = RESIDENT.demand();
    let Some(resident) = guard.as_mut() else {
        return false;
    };
    let has_rung = resident.alarm.as_mut().is_some_and(|it| it.answer(cpu));
    if has_rung {
        resident.vigil.woken(Tsc.now());
        turn(&mut guard, cpu);
    }
    has_rung
}

/// The guest has handled an NMI of its own.
pub fn resume(cpu: &Cpu) {
    let mut guard = RESIDENT.demand();
    if guard.as_ref().is_some_and(|it| it.is_woken_on(cpu)) {
        turn(&mut guard, cpu);
    }
}

pub fn hear(news: News) {
    if let Some(resident) = RESIDENT.demand().as_mut() {
        news.apply(
            &mut resident.vigil.status().stage,
            &mut resident.service,
            &mut *resident.disk,
        );
    }
}

/// Keeps every other CPU from the connection for good.
pub fn seize() {
    RESIDENT.seize();
}

fn turn(slot: &mut Option<Resident>, cpu: &Cpu) {
    let Some(resident) = slot else {
        return;
    };
    resident.last_turn = Tsc.now();
    if resident.is_woken_on(cpu) {
        resident.last_alarm_turn = resident.last_turn;
    }
    let is_asleep = resident.alarm.as_ref().is_some_and(Alarm::is_armed) || resident.work(cpu);
    ticks::want(!is_asleep);
    if resident.vigil.is_released()
        && resident.errand.is_none()
        && let Some(verdict) = resident.departure.rehearse(&mut resident.service)
    {
        resident.vigil.bid_farewell(verdict);
    }
    if let Some(done) = slot.take_if(|it| it.vigil.is_dismissed()) {
        drop(done.alarm);
        watch::replace(|_| true, []);
        done.departure.conclude(done.service);
    }
}

impl Resident {
    fn is_woken_on(&self, cpu: &Cpu) -> bool {
        self.alarm.as_ref().is_some_and(|alarm| alarm.wakes(cpu))
    }

    fn has_rested(&self, cpu: &Cpu) -> bool {
        let since = match self.is_woken_on(cpu) {
            true => self.last_alarm_turn,
            false => self.last_turn,
        };
        Tsc.now() >= since + REST
    }

    /// Says whether it may sleep until the alarm or the slow timer brings the next turn.
    fn work(&mut self, cpu: &Cpu) -> bool {
        let mut alarm = self.alarm.as_mut().filter(|alarm| alarm.wakes(cpu));
        if let Some(alarm) = &mut alarm {
            alarm.reset();
        }
        let status = self.vigil.status();
        count::report(status);
        status.cpus = Platform::get().cpus.virtualized();
        if status.stage == Stage::Os {
            log::info!("staying resident");
        }
        console::drain(|line| self.service.log(line));
        let now = Tsc.now();
        nic::keep_fence(&mut self.service);
        self.vigil.poll(&mut self.service, now);
        let is_free = self.vigil.status().stage == Stage::Resident && !self.vigil.is_released();
        if is_free
            && self.errand.is_none()
            && let Some(errand) = self.service.take_errand()
        {
            log::info!("beginning the transfer {}", errand.transfer);
            let means = Means {
                service: &mut self.service,
                disk: &mut *self.disk,
                arming: &mut self.arming,
            };
            self.errand = Some(Errand::new(Transfer::send(&errand, means)));
        }
        let may_sleep = self.errand.is_none() && self.vigil.may_sleep(&self.service, now);
        may_sleep && (alarm.map(Alarm::arm).is_some() || Alarm::is_replaced_by_timer())
    }
}
