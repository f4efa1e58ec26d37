//! Root device hints.

use lostwax_wire::Candidate;
use serde::{Deserialize, Serialize};

/// The operator's root device hints, all of which must match.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskHints {
    pub serial: Option<String>,
    /// In hexadecimal, with or without `0x`.
    pub wwn: Option<String>,
    pub model: Option<String>,
    /// The disk's size, rounded down.
    pub size_gib: Option<u64>,
}

impl DiskHints {
    pub fn matches(&self, Candidate { disk, .. }: &Candidate) -> bool {
        let text = |hint: &Option<String>, value: &str| {
            hint.as_ref()
                .is_none_or(|hint| hint.trim().eq_ignore_ascii_case(value))
        };
        let wwn = self.wwn.as_ref().is_none_or(|hint| {
            let digits = hint.trim().to_ascii_lowercase();
            u128::from_str_radix(digits.trim_start_matches("0x"), 16)
                .is_ok_and(|n| Some(n) == disk.wwn)
        });
        text(&self.serial, &disk.serial)
            && text(&self.model, &disk.model)
            && wwn
            && self.size_gib.is_none_or(|gib| gib == disk.bytes >> 30)
    }
}
