//! Which chains a device has taken and not given back, kept where its successor finds them.
//!
//! The device may die between any two stores. A chain is marked as it is taken, and unmarked only
//! after the used ring shows it. The successor first unmarks what the ring shows beyond `SETTLED`.

use crate::{Area, Fault, MAX_QUEUE_SIZE, Rings};

pub const JOURNAL_BYTES: usize = 4096;

/// The used index up to which marks have been cleared.
const SETTLED: usize = 0;
/// A byte for each head.
const MARKS: usize = 64;

pub(crate) struct Journal(pub Area);

impl Journal {
    #[inline]
    pub fn begin(&self, head: u16) -> Result<(), Fault> {
        let (bytes, mark) = (self.0.bytes(), MARKS + usize::from(head));
        if bytes.load::<u8>(mark) != 0 {
            return Err(Fault::Repeated);
        }
        bytes.store(mark, 1u8);
        Ok(())
    }

    /// A driver that writes to the used ring confuses only its own queue.
    #[inline]
    pub fn settle(&self, rings: &Rings, used: u16) {
        let bytes = self.0.bytes();
        for back in 1..=used.wrapping_sub(bytes.load(SETTLED)).min(rings.size) {
            let entry = rings.used_entry(used.wrapping_sub(back));
            let head = rings.used.bytes().load::<u32>(entry) % u32::from(MAX_QUEUE_SIZE);
            bytes.store(MARKS + head as usize, 0u8);
        }
        bytes.store(SETTLED, used);
    }

    pub fn open(&self, size: u16) -> Vec<u16> {
        let is_marked = |head: &u16| self.0.bytes().load::<u8>(MARKS + usize::from(*head)) != 0;
        (0..size).filter(is_marked).collect()
    }
}
