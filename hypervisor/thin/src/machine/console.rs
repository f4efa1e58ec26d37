//! The log: to the first serial port at once, and to a queue for the image service.

use alloc::collections::VecDeque;
use alloc::format;
use alloc::string::String;
use core::fmt::{self, Write};
use core::mem;

use log::{Level, LevelFilter, Log, Metadata, Record};
use spin::mutex::SpinMutex;
use x86_64::instructions::port::Port;

const DATA: u16 = 0x3F8;
const LINE_CONTROL: u16 = DATA + 3;
const LINE_STATUS: u16 = DATA + 5;
const DIVISOR_LATCH: u8 = 1 << 7;
const TRANSMITTER_EMPTY: u8 = 1 << 5;

/// Polls of the status register: several characters' time at 9600 baud.
const PATIENCE: u32 = 5000;

const MAX_QUEUED_LINES: usize = 64;

static CONSOLE: Console = Console(SpinMutex::new(State {
    lines: VecDeque::new(),
    screen: None,
}));

struct Console(SpinMutex<State>);

struct State {
    lines: VecDeque<String>,
    screen: Option<fn(&str)>,
}

pub fn install() {
    if log::set_logger(&CONSOLE).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}

/// Errors also go here. The serial port may not be the console that the operator watches.
pub fn set_screen(screen: Option<fn(&str)>) {
    CONSOLE.0.lock().screen = screen;
}

/// Hands over the lines that the image service has not been given yet.
pub fn drain(send: impl FnMut(String)) {
    let lines = mem::take(&mut CONSOLE.0.lock().lines);
    lines.into_iter().for_each(send);
}

/// Writes an error with no lock and no heap, which may be what has failed.
pub fn last_words(text: fmt::Arguments<'_>) {
    let _ = write!(Uart, "\r\nlostwax: error: {text}\r\n");
}

impl Log for Console {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let line = match record.level() {
            Level::Error => format!("error: {}", record.args()),
            Level::Warn => format!("warning: {}", record.args()),
            _ => format!("{}", record.args()),
        };
        let mut state = self.0.lock();
        let _ = write!(Uart, "lostwax: {line}\r\n");
        if let (Level::Error, Some(screen)) = (record.level(), state.screen) {
            screen(&line);
        }
        if state.lines.len() < MAX_QUEUED_LINES {
            state.lines.push_back(line);
        }
    }

    fn flush(&self) {}
}

/// COM1, at whatever speed the firmware or the guest has set.
struct Uart;

impl Write for Uart {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: reading these two registers changes nothing that a driver relies on.
        let read = |port| unsafe { Port::<u8>::new(port).read() };
        for byte in text.bytes() {
            // With the latch open, the guest is setting the speed, and data would change it.
            let ready = || {
                read(LINE_STATUS) & TRANSMITTER_EMPTY != 0
                    && read(LINE_CONTROL) & DIVISOR_LATCH == 0
            };
            if !(0..PATIENCE).any(|_| ready()) {
                return Err(fmt::Error);
            }
            // SAFETY: this sends a character, and touches no memory.
            unsafe { Port::new(DATA).write(byte) };
        }
        Ok(())
    }
}
