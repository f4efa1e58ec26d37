//! Which connections the guest may believe in, kept where the next channel finds them.
//!
//! That one resets each by name. A transport reset event would say the same, but its queue stays
//! with QEMU, and in Linux it races with connections that are being made.
//!
//! An entry stays until its place is needed, since we may die before the guest has seen a
//! connection end. A reset for one that it has forgotten does nothing.

use lostwax_virtq::{Area, JOURNAL_BYTES};

use crate::packet::Ports;

pub const PLACES: usize = JOURNAL_BYTES / size_of::<u64>();

/// An entry is inverted, so that an empty one is port `u32::MAX`, which no socket has.
pub struct Ledger(pub Area);

impl Ledger {
    pub fn record(&self, place: usize, ports: Ports) {
        let bytes = self.0.bytes();
        bytes.store(place * size_of::<u64>(), !ports.to_bits());
    }

    pub fn entries(&self) -> impl Iterator<Item = Ports> {
        let all = (0..PLACES).map(|place| self.0.bytes().load::<u64>(place * size_of::<u64>()));
        all.filter(|&entry| entry != 0)
            .map(|entry| Ports::from_bits(!entry))
    }
}
