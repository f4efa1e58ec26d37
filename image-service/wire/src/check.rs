//! What check mode says of a machine.

use alloc::string::String;

use serde::{Deserialize, Serialize};

use crate::MAX_TEXT_BYTES;

/// The most that one report has.
pub const MAX_FINDINGS: usize = 128;

/// Whether Lostwax can use one part of a machine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// One word, such as `cpu` or `disk`.
    pub kind: String,
    pub name: String,
    /// Why not, if it cannot.
    pub problem: Option<String>,
    /// Whether no deployment works without it. A second NIC, for one, may be of any kind.
    pub needed: bool,
}

impl Finding {
    /// Whether it keeps Lostwax off the machine.
    pub fn is_fatal(&self) -> bool {
        self.needed && self.problem.is_some()
    }

    /// Its texts, each with the length at which all of them still fit a datagram.
    pub fn texts(&mut self) -> impl Iterator<Item = (&mut String, usize)> {
        let texts = [&mut self.kind, &mut self.name].into_iter();
        let texts = texts.chain(&mut self.problem);
        texts.zip([32, MAX_TEXT_BYTES / 3, MAX_TEXT_BYTES / 2])
    }
}
