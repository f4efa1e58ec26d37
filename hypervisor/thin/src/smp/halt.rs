//! Stopping every CPU's guest at once.
//!
//! One CPU calls for a halt and leads it. Each CPU answers between two exits, where it holds no
//! lock, and then does what the leader asks until it is let go. NMIs must be intercepted.

use core::hint::spin_loop;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};
use core::time::Duration;

use lostwax_hal::Clock;
use lostwax_x86::ipi::ApicId;
use spin::mutex::SpinMutex;

use super::{Cpu, Place};
use crate::crash;
use crate::machine::clock::Tsc;
use crate::machine::host;
use crate::platform::Platform;
use crate::vendor::Vendor;

const NOBODY: u32 = ApicId::BROADCAST.0;
/// A CPU answers within microseconds, unless it is in the firmware's SMM, or in an NMI handler.
const PATIENCE: Duration = Duration::from_secs(1);

type Task<'a> = &'a (dyn Fn(&mut Seat) + Sync);

static LEADER: AtomicU32 = AtomicU32::new(NOBODY);
static TASK: SpinMutex<Option<Task<'static>>> = SpinMutex::new(None);

/// A CPU and its stopped guest.
pub struct Seat<'a> {
    pub cpu: &'static Cpu,
    pub vcpu: &'a mut Vendor,
    /// Whether the guest has an NMI to take or to finish.
    pub is_in_nmi: bool,
}

/// Proof that no guest runs.
pub struct Halt<'a, 'b>(&'a mut Seat<'b>);

/// It takes effect once this CPU has dealt with its exit.
pub fn call(leader: ApicId) {
    let _ = LEADER.compare_exchange(NOBODY, leader.0, SeqCst, SeqCst);
}

pub fn is_called() -> bool {
    LEADER.load(SeqCst) != NOBODY
}

/// Takes part in any halt. The leader runs `lead`, with `None` if a CPU has not answered.
pub fn attend(seat: &mut Seat, mut lead: impl FnMut(Option<Halt>)) {
    // Looking again after `held` is cleared: a new leader may have counted on it.
    while is_called() {
        if LEADER.load(SeqCst) == seat.cpu.id.0 {
            lead(gather(seat.cpu).then_some(Halt(seat)));
            LEADER.store(NOBODY, SeqCst);
        } else {
            follow(seat);
        }
    }
}

fn gather(leader: &Cpu) -> bool {
    let cpus = &Platform::get().cpus;
    await_all(|| {
        cpus.kick(&[Place::Guest, Place::Parked]);
        let is_still = |cpu: &Cpu| cpu.held.load(SeqCst) || !cpu.is_inside();
        cpus.others(leader).all(is_still)
    })
}

fn await_all(mut have_come: impl FnMut() -> bool) -> bool {
    let deadline = Tsc.now() + PATIENCE;
    while !have_come() {
        crash::heed();
        if Tsc.now() >= deadline {
            return false;
        }
        spin_loop();
    }
    true
}

fn follow(seat: &mut Seat) {
    let cpu = seat.cpu;
    cpu.held.store(true, SeqCst);
    while ![NOBODY, cpu.id.0].contains(&LEADER.load(SeqCst)) {
        if cpu.has_task.load(SeqCst) {
            let task = *TASK.lock();
            task.expect("it is set before the flag")(seat);
            cpu.has_task.store(false, SeqCst);
        }
        crash::heed();
        spin_loop();
    }
    cpu.held.store(false, SeqCst);
}

impl Halt<'_, '_> {
    /// Waits for CPUs that have been sent their start-up, and says whether all have come.
    pub fn welcome(&self, ids: &[ApicId]) -> bool {
        let others = || Platform::get().cpus.others(self.0.cpu);
        await_all(|| others().all(|cpu| cpu.held.load(SeqCst) || !ids.contains(&cpu.id)))
    }

    /// Runs a task on every CPU that has a guest, and waits for them.
    pub fn on_each(&mut self, task: Task) {
        // SAFETY: no CPU uses it after clearing its flag, and this call outlasts that.
        self.hand_out(unsafe { core::mem::transmute::<Task, Task<'static>>(task) });
        task(self.0);
        let others = || Platform::get().cpus.others(self.0.cpu);
        while others().any(|cpu| cpu.has_task.load(SeqCst)) {
            crash::heed();
            spin_loop();
        }
        *TASK.lock() = None;
    }

    /// Stops the machine until it is reset.
    pub fn make_final(self) -> ! {
        self.hand_out(&|_| host::halt());
        host::halt()
    }

    fn hand_out(&self, task: Task<'static>) {
        *TASK.lock() = Some(task);
        let others = Platform::get().cpus.others(self.0.cpu);
        for cpu in others.filter(|cpu| cpu.is_inside()) {
            cpu.has_task.store(true, SeqCst);
        }
    }
}
