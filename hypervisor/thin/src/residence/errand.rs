//! A transfer's time, which comes from the same exits as that of the copy, and its traps.

use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use core::time::Duration;

use lostwax_hal::{Clock, GuestPhys};
use lostwax_mediators::storage::Mediator;
use lostwax_x86::paging::PAGE;
use lostwax_x86::pci::Write;

use super::watch::{self, Watcher};
use super::{RESIDENT, Resident, turn};
use crate::controller::Decoding;
use crate::machine::clock::Tsc;
use crate::smp::Cpu;
use crate::smp::halt::{self, Halt};
use crate::transfer::{Means, Next, Transfer};
use crate::turns::Shift;

/// How long an idle CPU works before the guest may look for an interrupt.
const IDLE_SLICE: Duration = Duration::from_millis(1);
/// A busy guest lends as much time as it has had, which is half a CPU, but no more than this at once.
const BORROWED_SLICE: Duration = Duration::from_millis(4);

static IS_UNDER_WAY: AtomicBool = AtomicBool::new(false);

pub struct Errand {
    transfer: Transfer,
    shift: Shift,
    /// From when on a busy guest has had as much time as it has lent.
    repaid: Duration,
}

impl Errand {
    pub fn new(transfer: Transfer) -> Self {
        IS_UNDER_WAY.store(true, SeqCst);
        Self {
            transfer,
            shift: Shift::default(),
            repaid: Duration::ZERO,
        }
    }
}

impl Drop for Errand {
    fn drop(&mut self) {
        IS_UNDER_WAY.store(false, SeqCst);
    }
}

pub fn is_under_way() -> bool {
    IS_UNDER_WAY.load(SeqCst)
}

/// Works in place of a sleep, and says whether this CPU should go on doing so.
pub fn idle(cpu: &Cpu) -> bool {
    let Some(mut guard) = RESIDENT.offer() else {
        return is_under_way();
    };
    let is_needed = |it: &Resident| {
        it.errand
            .as_ref()
            .is_some_and(|it| !it.shift.relieves(cpu.id))
    };
    let Some(resident) = guard.as_mut().filter(|it| is_needed(it)) else {
        return false;
    };
    resident.toil(cpu, IDLE_SLICE);
    if let Some(errand) = &mut resident.errand {
        errand.shift.worked(cpu.id, true);
    }
    if resident.has_rested(cpu) {
        turn(&mut guard, cpu);
    }
    true
}

/// Carries out a guest's access to the disk controller, unless its mediator sleeps.
pub fn mediate<T>(
    cpu: &Cpu,
    access: impl FnOnce(&mut dyn Mediator, &mut Decoding) -> T,
) -> Option<T> {
    let mut guard = RESIDENT.demand();
    let resident = guard.as_mut()?;
    let result = access(&mut *resident.disk, resident.arming.decoding()?);
    if let Some(errand) = &mut resident.errand {
        errand
            .transfer
            .release(&mut *resident.disk, &resident.arming);
    }
    resident.borrow_time(cpu);
    Some(result)
}

/// The guest has written to the configuration of a disk controller that is not mediated.
pub fn configured(write: Write) {
    if let Some(resident) = RESIDENT.demand().as_mut() {
        resident.arming.configured(&mut *resident.disk, write);
    }
}

/// Shows a write to its page's watcher, and has `store` carry it out.
pub fn watched_write(at: GuestPhys, bytes: u8, mut value: u64, store: impl FnOnce(u64)) {
    let mut guard = RESIDENT.demand();
    match (guard.as_mut(), watch::watcher_of(at)) {
        (Some(resident), Some(Watcher::Disk(page))) => {
            value = (resident.disk).watch_write(page, (at.0 % PAGE) as usize, bytes, value);
            resident.arming.update_watch(&mut *resident.disk);
        }
        (
            Some(Resident {
                errand: Some(errand),
                ..
            }),
            Some(Watcher::Nic),
        ) => {
            errand.transfer.before_write(at, bytes, value);
        }
        _ => {}
    }
    store(value);
}

/// The guest writes to a watched page in a way that cannot be emulated, so the watch must go.
pub fn lose_watch(watcher: Watcher) {
    let mut guard = RESIDENT.demand();
    match (guard.as_mut(), watcher) {
        (Some(resident), Watcher::Disk(_)) => resident.disk.lose_watch(),
        (
            Some(Resident {
                errand: Some(errand),
                ..
            }),
            Watcher::Nic,
        ) => {
            errand
                .transfer
                .refuse("the guest drives a NIC in a way that cannot be followed");
        }
        _ => {}
    }
    // The disk's registers are watched again from its next configuration on.
    let kind = if watcher.is_nic() {
        Watcher::is_nic
    } else {
        Watcher::is_disk
    };
    watch::replace(kind, []);
    if let Some(resident) = guard.as_mut()
        && watcher != Watcher::Disk(lostwax_mediators::storage::Watched::Registers)
    {
        resident.arming.update_watch(&mut *resident.disk);
    }
}

/// Leads the halt that a transfer has called for.
pub fn lead(halt: Option<Halt>) {
    let mut guard = RESIDENT.demand();
    let Some((transfer, means)) = guard.as_mut().and_then(Resident::transfer) else {
        return;
    };
    let Some(mut halt) = halt else {
        return transfer.refuse("a CPU does not stop, or runs outside the hypervisor");
    };
    if !transfer.halted(means, &mut halt) {
        log::info!("the instance has moved; this node may be powered off");
        guard.take().into_iter().for_each(|it| it.service.close());
        halt.make_final();
    }
}

impl Resident {
    /// Works on a busy guest's time, as far as that is its share.
    pub(super) fn borrow_time(&mut self, cpu: &Cpu) {
        let start = Tsc.now();
        let Some(earned) = self
            .errand
            .as_ref()
            .and_then(|it| start.checked_sub(it.repaid))
        else {
            return;
        };
        let slice = earned.min(BORROWED_SLICE);
        self.toil(cpu, slice);
        if let Some(errand) = &mut self.errand {
            errand.repaid = start - slice + 2 * Tsc.now().saturating_sub(start);
        }
    }

    fn toil(&mut self, cpu: &Cpu, slice: Duration) {
        let until = Tsc.now() + slice;
        while !halt::is_called()
            && let Some((transfer, means)) = self.transfer()
        {
            match transfer.poll(means) {
                Next::Time if !RESIDENT.is_demanded() && Tsc.now() < until => {}
                Next::Time | Next::Patience => return,
                Next::Halt => halt::call(cpu.id),
                Next::End => self.errand = None,
            }
        }
    }

    fn transfer(&mut self) -> Option<(&mut Transfer, Means<'_>)> {
        let means = Means {
            service: &mut self.service,
            disk: &mut *self.disk,
            arming: &mut self.arming,
        };
        Some((&mut self.errand.as_mut()?.transfer, means))
    }
}
