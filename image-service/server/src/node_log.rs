//! Text from nodes, made harmless and kept within bounds.

use std::collections::VecDeque;

use lostwax_wire::MAX_TEXT_BYTES;

const MAX_LINES: usize = 256;

/// How many runs of a hypervisor are told apart. Only the latest is expected to speak.
const MAX_BOOTS: usize = 4;

/// One line of at most [`MAX_TEXT_BYTES`], with nothing that a terminal would act on or hide.
pub fn sanitize(text: &str) -> String {
    let mut clean = String::new();
    for letter in text.trim_end().chars() {
        let before = clean.len();
        match letter {
            '"' | '\'' | '\\' => clean.push(letter),
            _ => clean.extend(letter.escape_debug()),
        }
        if clean.len() > MAX_TEXT_BYTES {
            clean.truncate(before);
            break;
        }
    }
    clean
}

/// Adds a line, and forgets the oldest if the log is full.
pub fn append(log: &mut VecDeque<String>, line: String) {
    if log.len() >= MAX_LINES {
        log.pop_front();
    }
    log.push_back(line);
}

/// The last line number of each recent boot.
#[derive(Default)]
pub struct Cursors(VecDeque<(u64, u64)>);

impl Cursors {
    /// Tells whether the line is new, and not a repeat.
    pub fn advance(&mut self, boot: u64, line: u64) -> bool {
        if let Some((_, last)) = self.0.iter_mut().find(|(known, _)| *known == boot) {
            let is_new = line > *last;
            *last = line.max(*last);
            return is_new;
        }
        self.0.push_front((boot, line));
        self.0.truncate(MAX_BOOTS);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_and_direction_characters_become_visible() {
        assert_eq!(
            sanitize("a\x1b[2J\nb\u{9b}\u{202e} \"é\"\r\n"),
            r#"a\u{1b}[2J\nb\u{9b}\u{202e} "é""#
        );
    }

    #[test]
    fn the_limit_holds_after_escaping() {
        let clean = sanitize(&"\x1b".repeat(MAX_TEXT_BYTES));
        assert_eq!(clean, r"\u{1b}".repeat(MAX_TEXT_BYTES / 6));
    }
}
