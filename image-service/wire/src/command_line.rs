//! The settings of `LOSTWAX.CFG` as `name=value` words, for network boots that have no media.

use alloc::string::String;

use zeroize::Zeroizing;

use crate::BootConfig;

/// Firmware may pass anything as a program's options, so the settings start with this one.
const FIRST: &str = "version=";

impl BootConfig {
    /// It holds the key.
    pub fn to_command_line(&self) -> String {
        self.to_text()
            .trim_end()
            .replace(' ', "")
            .replace('\n', " ")
    }
}

/// The file that UEFI load options stand for, if they hold settings. The program's own name may
/// come first.
pub fn config_of_load_options(options: &[u8]) -> Option<Zeroizing<String>> {
    let units = options
        .as_chunks()
        .0
        .iter()
        .map(|&it| u16::from_le_bytes(it));
    let line = char::decode_utf16(units.take_while(|&unit| unit != 0));
    // With room for all, so that no growing leaves a copy of the key.
    let mut text = Zeroizing::new(String::with_capacity(2 * options.len()));
    text.extend(line.map(|c| match c {
        Ok(c) if c.is_whitespace() => '\n',
        c => c.unwrap_or(char::REPLACEMENT_CHARACTER),
    }));
    let is_first = |word: &str| {
        word.get(..FIRST.len())
            .is_some_and(|it| it.eq_ignore_ascii_case(FIRST))
    };
    let words = text.trim_start();
    let settings = match is_first(words) {
        true => words,
        false => words.split_once('\n')?.1.trim_start(),
    };
    is_first(settings).then(|| Zeroizing::new(settings.into()))
}
