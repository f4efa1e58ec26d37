//! What gives us time while we are awake: a timer where the CPU has one, and the traps on the APIC,
//! which cost an exit for each of the guest's interrupts. A timer stands still while its CPU is in a
//! deep sleep, so it cannot do alone.
//!
//! Those also catch the start-ups of CPUs, so they must be there whenever the guest may send one:
//! while the OS boots, and after it has announced one. The MultiProcessor Specification (B.4) has it
//! do that, by setting the shutdown code in the CMOS. A fenced guest is not trusted to.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use core::time::Duration;

use lostwax_hal::{Clock, GuestPhys, HostPhys};
use spin::mutex::SpinMutex;

use super::legacy;
use crate::departure::Order;
use crate::exit::msr;
use crate::exit::ports::TICK_PORTS;
use crate::guard;
use crate::machine::apic;
use crate::machine::clock::Tsc;
use crate::machine::msr::Msr;
use crate::platform::Platform;
use crate::smp::Cpu;
use crate::traps::Permit;
use crate::vcpu::Vcpu;
use crate::vendor::Vendor;

pub const CMOS_INDEX: u16 = 0x70;
const SHUTDOWN_CODE: u8 = 0x0F;
/// In the index, and no part of it.
const NMI_MASK: u8 = 1 << 7;

/// The time that an OS gets to start its CPUs, if it never announces that.
const BOOT: Duration = Duration::from_secs(120);

/// The time in which a start-up follows its announcement.
const NOTICE: Duration = Duration::from_secs(5);

/// The timer's periods. Asleep, only the first CPU has it.
const AWAKE: Duration = Duration::from_millis(4);
const ASLEEP: Duration = Duration::from_secs(1);

static IS_AWAKE: AtomicBool = AtomicBool::new(true);

static STATE: SpinMutex<State> = SpinMutex::new(State {
    trapped: true,
    startups_until: Duration::MAX,
});

struct State {
    trapped: bool,
    startups_until: Duration,
}

impl State {
    fn may_start_cpus(&self) -> bool {
        Platform::get().cpus.are_several() && Tsc.now() < self.startups_until
    }

    fn set(&mut self, trapped: bool) {
        if core::mem::replace(&mut self.trapped, trapped) != trapped {
            set_traps(trapped);
        }
    }
}

/// A CPU that runs its guest meets new traps only after its next exit.
fn set_traps(on: bool) {
    let Platform { traps, cpus, .. } = Platform::get();
    msr::of_apic().for_each(|msr| traps.set_msr_writes(msr, on));
    for port in TICK_PORTS {
        traps.set_port(port, on || legacy::is_watched(port));
    }
    let page = apic::page_of(Msr::APIC_BASE.get());
    let permit = if on {
        Permit::Reading
    } else {
        Permit::Everything
    };
    traps.set_page(GuestPhys(page), HostPhys(page), permit);
    cpus.spoil_tlbs();
}

/// Has the traps there if we want ticks of them, or if a CPU may be about to start.
pub fn want(ticks: bool) {
    IS_AWAKE.store(ticks, Relaxed);
    let mut state = STATE.lock();
    let may_start = state.may_start_cpus();
    let must_watch = guard::is_fenced() && Platform::get().cpus.are_several();
    state.set(ticks || may_start || must_watch);
}

/// For a hypervisor that stays with nothing to do. A CPU that outlives its INIT must still be waited for.
pub fn retire() {
    STATE.lock().startups_until = Duration::ZERO;
    want(false);
    (Platform::get().traps).set_port(CMOS_INDEX, Vendor::outlives_init());
}

pub fn period(cpu: &Cpu) -> Option<Duration> {
    match IS_AWAKE.load(Relaxed) {
        true => Some(AWAKE),
        false => Platform::get().cpus.is_first(cpu).then_some(ASLEEP),
    }
}

pub fn may_start_cpus() -> bool {
    STATE.lock().may_start_cpus()
}

/// For an OS that has booted elsewhere.
pub fn os_arrived() {
    STATE.lock().startups_until = Duration::ZERO;
}

pub fn os_started() {
    STATE.lock().startups_until = Tsc.now() + BOOT;
}

/// The guest has named a register of the CMOS.
pub fn cmos_indexed(index: u8) {
    if index & !NMI_MASK != SHUTDOWN_CODE {
        return;
    }
    let mut state = STATE.lock();
    // The firmware starts CPUs as it pleases.
    if state.startups_until != Duration::MAX {
        state.startups_until = Tsc.now() + NOTICE;
    }
    if matches!(Order::current(), Order::Reside | Order::Stay) {
        state.set(true);
    }
}
