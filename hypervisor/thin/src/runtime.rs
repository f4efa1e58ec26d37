//! The engine and its devices, and when they get to run.
//!
//! There is no timer and no interrupt of ours. The work is done, under one lock, at the guest's
//! accesses to the disk, at the end of its interrupts, and in place of its idle time.

use alloc::boxed::Box;
use alloc::string::ToString;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use core::time::Duration;

use lostwax_hal::Clock;
use lostwax_mediators::storage::Mediator;
use lostwax_stream::{Activity, Engine, Service, Startup, Turn};
use lostwax_udp::Udp;
use lostwax_wire::Stage;
use lostwax_x86::ipi::ApicId;
use spin::mutex::SpinMutex;

use crate::exit::pci::Decoding;
use crate::hypercall::News;
use crate::leave;
use crate::machine::clock::Tsc;
use crate::machine::{console, host};
use crate::platform::Platform;

/// How long one exit may work for a guest command that is being held.
const URGENT_SLICE: Duration = Duration::from_millis(2);

/// How long an idle CPU works before the guest may look for an interrupt.
const IDLE_SLICE: Duration = Duration::from_micros(300);

/// An idle CPU that polled this recently is still at it, and needs no help.
const SHIFT: Duration = Duration::from_millis(2);

/// `None` once the hypervisor is leaving.
static RUNTIME: SpinMutex<Option<Runtime>> = SpinMutex::new(None);

/// CPUs whose guest is stopped until it gets the lock. Others step aside for them.
static WAITERS: AtomicU32 = AtomicU32::new(0);

pub static EXITS: AtomicU64 = AtomicU64::new(0);

pub struct Runtime {
    pub mediator: Box<dyn Mediator>,
    pub decoding: Decoding,
    engine: Engine,
    service: Service<Udp>,
    last_idler: Option<(ApicId, Duration)>,
}

// SAFETY: the drivers hold only heap memory and device registers, which any CPU may use.
unsafe impl Send for Runtime {}

pub fn install(
    mediator: Box<dyn Mediator>,
    decoding: Decoding,
    engine: Engine,
    service: Service<Udp>,
) {
    *RUNTIME.lock() = Some(Runtime {
        mediator,
        decoding,
        engine,
        service,
        last_idler: None,
    });
}

/// Carries out a guest's access, and then some work. Yields `None` if there is no mediator any more.
pub fn with<T>(access: impl FnOnce(&mut Runtime) -> T) -> Option<T> {
    WAITERS.fetch_add(1, Relaxed);
    let mut guard = RUNTIME.lock();
    WAITERS.fetch_sub(1, Relaxed);
    let result = access(guard.as_mut()?);
    work(&mut guard, Turn::Borrowed);
    Some(result)
}

/// Does some work on a busy guest's time, unless another CPU is doing so.
pub fn tick() {
    if WAITERS.load(Relaxed) == 0
        && let Some(mut guard) = RUNTIME.try_lock()
    {
        work(&mut guard, Turn::Borrowed);
    }
}

/// Works in place of a sleep, and says whether this CPU should go on doing so.
pub fn idle(cpu: ApicId) -> bool {
    let guard = (WAITERS.load(Relaxed) == 0).then(|| RUNTIME.try_lock());
    let Some(mut guard) = guard.flatten() else {
        return true;
    };
    let Some(runtime) = guard.as_mut() else {
        return false;
    };
    let relieved = |(other, at)| other != cpu && Tsc.now() < at + SHIFT;
    if runtime.last_idler.is_some_and(relieved) {
        return false;
    }
    let turn = match Platform::get().cpus.are_mostly_asleep() {
        true => Turn::Idle,
        false => Turn::Spare,
    };
    let busy = work(&mut guard, turn) != Activity::Resting;
    if let Some(runtime) = guard.as_mut() {
        runtime.last_idler = busy.then(|| (cpu, Tsc.now()));
    }
    busy
}

/// Only believed while the code that speaks is ours or the boot loader's.
pub fn hear(news: News) {
    with(|runtime| {
        let stage = &mut runtime.engine.status().stage;
        match news {
            _ if *stage != Stage::Loader => {}
            News::OsStarted => {
                log::info!("{news}");
                *stage = Stage::Os;
            }
            _ => runtime.fail(news),
        }
    });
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
            (Activity::Busy, Turn::Idle | Turn::Spare) => IDLE_SLICE,
            _ => break activity,
        };
        if WAITERS.load(Relaxed) > 0 || Tsc.now() >= start + slice {
            break activity;
        }
    };
    if let Some(done) = slot.take_if(|r| r.engine.is_dismissed() && r.mediator.is_transparent()) {
        log::info!("leaving");
        done.service.close().close();
        leave::order();
    }
    activity
}

impl Runtime {
    fn poll(&mut self, turn: Turn) -> Activity {
        let status = self.engine.status();
        status.exits = EXITS.load(Relaxed);
        status.cpus = Platform::get().cpus.virtualized();
        console::drain(|line| self.service.log(line));
        self.mediator.release(&mut self.engine);
        let disk = &mut *self.mediator;
        let activity = self.engine.poll(disk, &mut self.service, &Tsc, turn);
        self.mediator.release(&mut self.engine);
        if self.engine.is_released() {
            self.engine.bid_farewell(Stage::Left);
        }
        activity
    }

    fn fail(&mut self, news: News) -> ! {
        log::error!("{news}");
        console::drain(|line| self.service.log(line));
        let mut startup = Startup {
            service: &mut self.service,
            clock: &Tsc,
        };
        // There is nobody else to tell.
        let _ = startup.fail(news.to_string());
        host::halt()
    }
}
