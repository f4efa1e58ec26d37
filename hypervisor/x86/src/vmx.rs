//! VT-x's controls, and its form of a segment's attributes.

use crate::state::Segment;

/// What a capability register allows in one word of controls (SDM A.3).
#[derive(Debug, Clone, Copy)]
pub struct Allowed(pub u64);

impl Allowed {
    pub fn has(self, controls: u32) -> bool {
        (self.0 >> 32) as u32 & controls == controls
    }

    pub fn can_clear(self, controls: u32) -> bool {
        self.0 as u32 & controls == 0
    }

    /// Those of the `wanted` that exist, with those that must be set.
    pub fn settle(self, wanted: u32) -> u32 {
        wanted & (self.0 >> 32) as u32 | self.0 as u32
    }
}

/// Where other forms have a segment that is not present (SDM 25.4.1).
const UNUSABLE: u32 = 1 << 16;

pub fn access_rights(Segment { attributes, .. }: Segment) -> u32 {
    let mut rights = u32::from(attributes & 0xFF | (attributes & 0xF00) << 4);
    if attributes & Segment::PRESENT == 0 {
        rights |= UNUSABLE;
    } else if attributes & Segment::CODE_OR_DATA != 0 {
        // A descriptor in read-only memory lacks it, and an entry would fail.
        rights |= u32::from(Segment::ACCESSED);
    }
    rights
}

pub fn attributes(rights: u32) -> u16 {
    let attributes = (rights & 0xFF | rights >> 4 & 0xF00) as u16;
    match rights & UNUSABLE {
        0 => attributes,
        _ => attributes & !Segment::PRESENT,
    }
}
