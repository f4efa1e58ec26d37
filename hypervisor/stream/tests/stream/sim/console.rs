//! The lines that the engine logged during this thread's test.

use std::cell::RefCell;
use std::sync::Once;

thread_local!(static LINES: RefCell<Vec<String>> = RefCell::default());

struct Console;

impl log::Log for Console {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        LINES.with_borrow_mut(|lines| lines.push(record.args().to_string()));
    }

    fn flush(&self) {}
}

pub fn attach() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        log::set_logger(&Console).unwrap();
        log::set_max_level(log::LevelFilter::Info);
    });
    LINES.take();
}

/// How many lines hold the phrase.
pub fn said(phrase: &str) -> usize {
    LINES.with_borrow(|lines| lines.iter().filter(|line| line.contains(phrase)).count())
}
