//! The registers that can be written and not read.

use super::{pic, pit, rtc};

/// What the guest has written to them. What it never wrote is as the firmware left it, which like
/// machines have in common.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LegacyWatch {
    pub(super) pics: [pic::Written; 2],
    pub(super) pit: pit::Written,
    pub(super) rtc_index: Option<u8>,
}

impl LegacyWatch {
    /// An OS that uses the APICs leaves these alone once it has booted.
    pub const PORTS: &[u16] = &[
        pic::CHIPS[0].command,
        pic::CHIPS[0].data,
        pit::COUNTERS[0],
        pit::COUNTERS[1],
        pit::COUNTERS[2],
        pit::CONTROL,
        rtc::INDEX,
        pic::CHIPS[1].command,
        pic::CHIPS[1].data,
    ];

    pub const fn new() -> Self {
        Self {
            pics: [pic::Written::NOTHING; 2],
            pit: pit::Written::NOTHING,
            rtc_index: None,
        }
    }

    /// Must see every byte that the guest writes to one of [`PORTS`](Self::PORTS).
    pub fn wrote(&mut self, port: u16, value: u8) {
        for (chip, written) in pic::CHIPS.iter().zip(&mut self.pics) {
            if port == chip.command {
                written.command(value);
            } else if port == chip.data {
                written.data(value);
            }
        }
        self.pit.wrote(port, value);
        if port == rtc::INDEX {
            self.rtc_index = Some(value);
        }
    }
}
