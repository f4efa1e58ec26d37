//! The chipset's old ports, whose write-only registers must be known when the instance moves.

use core::sync::atomic::{AtomicU64, Ordering::SeqCst};

use lostwax_mediators::state::LegacyWatch;
use lostwax_x86::emulate::{Device, Later};
use spin::mutex::SpinMutex;

use crate::exit::ports::Direct;
use crate::platform::Platform;
use crate::traps::Traps;

static WATCH: SpinMutex<LegacyWatch> = SpinMutex::new(LegacyWatch::new());
/// The ACPI timer cannot be set. So after a move its port, in the high half, reads this much more.
static TIMER: AtomicU64 = AtomicU64::new(0);

pub fn is_watched(port: u16) -> bool {
    Platform::get().home.is_some() && LegacyWatch::PORTS.contains(&port)
}

pub fn set_traps(traps: &Traps) {
    for &port in LegacyWatch::PORTS {
        traps.set_port(port, true);
    }
}

pub fn with<T>(access: impl FnOnce(&mut LegacyWatch) -> T) -> T {
    access(&mut WATCH.lock())
}

pub fn timer_shift() -> u32 {
    TIMER.load(SeqCst) as u32
}

pub fn shift_timer(shift: Option<(u16, u32)>) {
    if let Some((port, ticks)) = shift {
        TIMER.store(u64::from(port) << 32 | u64::from(ticks), SeqCst);
        Platform::get().traps.set_port(port, true);
    }
}

/// The ports as they are, but for that.
pub struct Chipset;

impl Device for Chipset {
    fn load(&mut self, port: u64, width: u8) -> Result<u64, Later> {
        let (value, timer) = (Direct.load(port, width)?, TIMER.load(SeqCst));
        Ok(match &Platform::get().home {
            Some(home) if timer != 0 && port == timer >> 32 => {
                (value + u64::from(timer as u32)) & ((1 << home.chipset.pm_timer_bits) - 1)
            }
            _ => value,
        })
    }

    fn store(&mut self, port: u64, width: u8, value: u64) -> Result<(), Later> {
        let bytes = value.to_le_bytes().into_iter().take(width.into());
        for (port, byte) in (port..).zip(bytes) {
            if is_watched(port as u16) {
                WATCH.lock().wrote(port as u16, byte);
            }
        }
        Direct.store(port, width, value)
    }
}
