//! The high precision event timer (IA-PC HPET 1.0a, 2.3).

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use bitflags::bitflags;
use lostwax_hal::{Board, Clock, DmaLog};
use serde::{Deserialize, Serialize};

use crate::register::{Block, Register};
use crate::state::{Device, Reading, Refusal, Shadows, within};

const BYTES: u64 = 0x400;

const CAPABILITIES: Register = Register::at(0x00);
const FEMTOSECONDS_A_TICK: Register = Register::at(0x04);
const CONFIG: Register<Config> = Register::at(0x10);
const COUNTER: Register<u64> = Register::at(0xF0);
const COUNTER_HIGH: Register = Register::at(0xF4);

const FIRST_TIMER: usize = 0x100;
const TIMER_BYTES: usize = 0x20;
const MAX_TIMERS: usize = 24;

// The registers of each timer.
const MODE: Register<Mode> = Register::at(0x00);
const COMPARATOR: Register<u64> = Register::at(0x08);
const COMPARATOR_HALVES: [usize; 2] = [0x08, 0x0C];
const MESSAGE: Register<u64> = Register::at(0x10);

/// A comparator fires only when the counter meets it, so one that is overdue is set this far ahead.
const LEAD: Duration = Duration::from_millis(4);
/// How far behind the clock the counter may be started, if a few attempts can do that well.
const SLIP: Duration = Duration::from_micros(50);
const ATTEMPTS: usize = 4;
/// Two ticks of an OS that has a hundred a second.
const LONGEST_PERIOD: Duration = Duration::from_millis(20);

bitflags! {
    #[derive(Clone, Copy)]
    struct Config: u32 {
        const RUNNING = 1 << 0;
        const LEGACY_ROUTES = 1 << 1;
    }

    #[derive(Clone, Copy)]
    struct Mode: u32 {
        const ENABLED = 1 << 2;
        const PERIODIC = 1 << 3;
        const CAN_BE_WIDE = 1 << 5;
        /// The next write to a periodic comparator sets its value, and not only its period.
        const SET_VALUE = 1 << 6;
        const NARROW = 1 << 8;
    }
}

impl Mode {
    fn is_wide(self) -> bool {
        self.contains(Self::CAN_BE_WIDE) && !self.contains(Self::NARROW)
    }
}

#[derive(Serialize, Deserialize)]
struct Timer {
    mode: u32,
    comparator: u64,
    /// Of a periodic timer that runs.
    period: Option<u32>,
    message: u64,
}

#[derive(Serialize, Deserialize)]
pub struct State {
    femtoseconds_a_tick: u32,
    config: u32,
    counter: Reading,
    timers: Vec<Timer>,
}

pub struct Hpet<B: Board> {
    chip: Block<B::Registers>,
    clock: B::Clock,
}

impl<B: Board> Hpet<B> {
    pub fn new(board: &B, address: u64) -> Self {
        Self {
            chip: Block::new(board.mapped(address..address.saturating_add(BYTES))),
            clock: board.clock(),
        }
    }

    fn timers(&self) -> impl ExactSizeIterator<Item = Block<B::Registers>> {
        let count = (self.chip.read(CAPABILITIES) >> 8 & 0x1F) as usize + 1;
        (0..count.min(MAX_TIMERS)).map(|n| Block {
            registers: self.chip.registers.clone(),
            base: FIRST_TIMER + n * TIMER_BYTES,
        })
    }

    fn count(&self) -> u64 {
        let high = self.chip.read(COUNTER_HIGH);
        match self.chip.read_address(COUNTER) {
            count if (count >> 32) as u32 == high => count,
            // The low half has just carried, and will not again for a long time.
            _ => self.chip.read_address(COUNTER),
        }
    }

    /// The period cannot be read, but the comparator steps by it. An emulator that is late takes
    /// several steps at once.
    fn period(&self, timer: &Block<B::Registers>) -> Result<u32, Refusal> {
        let step = || {
            let (from, mut step) = (timer.read(COMPARATOR), 0);
            let stepped = within(&self.clock, LONGEST_PERIOD, || {
                step = timer.read(COMPARATOR).wrapping_sub(from);
                step != 0
            });
            stepped.then_some(step)
        };
        let shortest = (0..3).filter_map(|_| step()).min();
        shortest.ok_or("one of its timers has a period that is too long to measure")
    }

    /// Sets a timer of a halted chip to fire no earlier than at the count `soon`.
    fn set(timer: &Block<B::Registers>, saved: &Timer, counted: u64, soon: Option<u64>) {
        let mode = Mode::from_bits_retain(saved.mode);
        let (halves, mask) = match mode.is_wide() {
            true => (&COMPARATOR_HALVES[..], u64::MAX),
            false => (&COMPARATOR_HALVES[..1], u32::MAX.into()),
        };
        let ahead = saved.comparator.wrapping_sub(counted) & mask;
        // One that had just been met may not have got its interrupt through.
        let is_due = |soon: &u64| ahead < soon.wrapping_sub(counted) || ahead > mask / 2;
        let due = soon.filter(|soon| mode.contains(Mode::ENABLED) && is_due(soon));
        let write = |value: u64, mode: Mode| {
            for (&half, shift) in halves.iter().zip([0, 32]) {
                timer.set(MODE, mode);
                timer.write(Register::<u32>::at(half), (value >> shift) as u32);
            }
        };
        timer.write_address(MESSAGE, saved.message);
        let mut setting = mode;
        setting.set(Mode::SET_VALUE, mode.contains(Mode::PERIODIC));
        write(due.unwrap_or(saved.comparator), setting);
        if let Some(period) = saved.period {
            write(period.into(), mode - Mode::SET_VALUE);
        }
        timer.set(MODE, mode);
    }
}

impl<B: Board> Device for Hpet<B> {
    type State = State;
    const VERSION: u16 = 1;

    fn name(&self) -> String {
        "the HPET".into()
    }

    fn prepare(&mut self) {
        for timer in self.timers() {
            timer.set(MODE, timer.get(MODE) - Mode::ENABLED);
        }
    }

    fn save(&mut self, _: &Shadows, _: &mut dyn DmaLog) -> Result<State, Refusal> {
        let config = self.chip.get(CONFIG);
        let timers = self.timers().map(|timer| {
            let mode = timer.get(MODE);
            let ticks =
                config.contains(Config::RUNNING) && mode.contains(Mode::ENABLED | Mode::PERIODIC);
            Ok(Timer {
                mode: mode.bits(),
                period: ticks.then(|| self.period(&timer)).transpose()?,
                comparator: timer.read_address(COMPARATOR),
                message: timer.read_address(MESSAGE),
            })
        });
        Ok(State {
            timers: timers.collect::<Result<_, Refusal>>()?,
            femtoseconds_a_tick: self.chip.read(FEMTOSECONDS_A_TICK),
            config: config.bits(),
            counter: Reading::take(&self.clock, || self.count()),
        })
    }

    fn restore(&mut self, state: &State, _: &mut Shadows) -> Result<(), Refusal> {
        let tick = self.chip.read(FEMTOSECONDS_A_TICK);
        if (tick, self.timers().len()) != (state.femtoseconds_a_tick, state.timers.len()) {
            return Err("the destination's has another rate or another number of timers");
        }
        let halted = self.chip.get(CONFIG) - Config::RUNNING;
        let config = (halted - Config::all()) | Config::from_bits_truncate(state.config);
        let runs = config.contains(Config::RUNNING);
        let count = |time| runs.then(|| state.counter.at(time, tick));
        for _ in 0..ATTEMPTS {
            self.chip.set(CONFIG, config - Config::RUNNING);
            let begun = self.clock.now().max(state.counter.time());
            for (timer, saved) in self.timers().zip(&state.timers) {
                Self::set(&timer, saved, state.counter.count, count(begun + LEAD));
            }
            let start = self.clock.now().min(begun + LEAD / 2);
            let counter = count(start).unwrap_or(state.counter.count);
            self.chip.write_address(COUNTER, counter);
            self.chip.set(CONFIG, config);
            if !runs || self.clock.now() <= start + SLIP {
                break;
            }
        }
        Ok(())
    }
}
