//! An HPET with three timers and ACPI's fixed hardware, which both count time.

use std::time::Duration;

#[derive(Default, Clone, Copy)]
pub struct Timer {
    mode: u32,
    comparator: u32,
    pub period: u32,
    pub fired: usize,
}

/// It ticks every ten nanoseconds. Its comparators have 32 bits, and fire only when they are met.
#[derive(Default)]
pub struct Hpet {
    config: u32,
    counter: u64,
    updated: Duration,
    pub timers: [Timer; 3],
}

impl Hpet {
    fn run(&mut self, now: Duration) {
        let elapsed = now - std::mem::replace(&mut self.updated, now);
        let ticks = u64::from(self.config & 1) * (elapsed.as_nanos() / 10) as u64;
        for timer in self.timers.iter_mut().filter(|timer| timer.mode & 4 != 0) {
            let ahead = u64::from(timer.comparator.wrapping_sub(self.counter as u32));
            if (1..=ticks).contains(&ahead) {
                let period = if timer.mode & 8 != 0 { timer.period } else { 0 };
                let times = 1 + (ticks - ahead).checked_div(period.into()).unwrap_or(0);
                timer.fired += times as usize;
                timer.comparator =
                    (timer.comparator).wrapping_add(period.wrapping_mul(times as u32));
            }
        }
        self.counter = self.counter.wrapping_add(ticks);
    }

    pub(super) fn access(&mut self, at: usize, value: Option<u32>, now: Duration) -> u32 {
        self.run(now);
        let timer = at
            .checked_sub(0x100)
            .and_then(|at| self.timers.get_mut(at / 0x20));
        match (timer, at, value) {
            (Some(timer), _, _) => match (at % 0x20, value) {
                (0, None) => return timer.mode,
                (0, Some(mode)) => timer.mode = mode & 0x7F4E,
                (8, None) => return timer.comparator,
                (8, Some(value)) => {
                    if timer.mode & 0x48 != 0x08 {
                        timer.comparator = value;
                    }
                    timer.period = value;
                    timer.mode &= !0x40;
                }
                _ => {}
            },
            (_, 0x00, None) => return 0x8086_A201,
            (_, 0x04, None) => return 10_000_000,
            (_, 0x10, None) => return self.config,
            (_, 0x10, Some(config)) => self.config = config & 3,
            (_, 0xF0 | 0xF4, _) => {
                let shift = (at - 0xF0) * 8;
                // It can be set only while it is halted.
                if let Some(half) = value.filter(|_| self.config & 1 == 0) {
                    self.counter =
                        self.counter & !(0xFFFF_FFFF << shift) | u64::from(half) << shift;
                }
                return (self.counter >> shift) as u32;
            }
            _ => {}
        }
        0
    }
}

pub struct Power {
    started: Duration,
    pub status: u32,
    pub enable: u32,
    pub control: u32,
    pub gpe_enables: [u8; 8],
}

impl Power {
    pub(super) fn new(started: Duration) -> Self {
        Self {
            started,
            status: 0,
            enable: 0,
            control: 0,
            gpe_enables: [0; 8],
        }
    }

    pub(super) fn access(&mut self, port: u16, value: Option<u32>, now: Duration) -> Option<u32> {
        match (port, value) {
            (0xB2, Some(2)) => self.control |= 1,
            (0x600, None) => return Some(self.status),
            (0x600, Some(ones)) => self.status &= !ones,
            (0x602, None) => return Some(self.enable),
            (0x602, Some(enable)) => self.enable = enable,
            (0x604, None) => return Some(self.control),
            (0x604, Some(control)) => {
                assert!(control & 1 << 13 == 0, "the machine was put to sleep");
                // Only the firmware changes SCI_EN.
                self.control = self.control & 1 | control & !1;
            }
            (0x608, None) => {
                let ticks = (now - self.started).as_nanos() * 3_579_545 / 1_000_000_000;
                return Some(ticks as u32 & 0xFF_FFFF);
            }
            (0x620..0x628, _) => {}
            (0x628..0x630, None) => return Some(self.gpe_enables[usize::from(port & 7)].into()),
            (0x628..0x630, Some(bits)) => self.gpe_enables[usize::from(port & 7)] = bits as u8,
            _ => return None,
        }
        Some(0)
    }
}
