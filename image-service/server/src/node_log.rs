//! Text from nodes, made harmless and kept within bounds.

use lostwax_wire::{Finding, MAX_TEXT_BYTES};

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

pub fn sanitize_finding(mut finding: Finding) -> Finding {
    for (text, bytes) in finding.texts() {
        *text = sanitize(text);
        text.truncate(text.floor_char_boundary(bytes));
    }
    finding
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
