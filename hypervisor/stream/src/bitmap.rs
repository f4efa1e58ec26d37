//! One bit for each slot.

use alloc::vec;
use alloc::vec::Vec;

use lostwax_wire::Slot;

const WORD_BITS: u64 = u64::BITS as u64;

pub(crate) struct Bitmap {
    pub words: Vec<u64>,
}

impl Bitmap {
    pub fn new(bits: u64) -> Self {
        Self {
            words: vec![0; bits.div_ceil(WORD_BITS) as usize],
        }
    }

    pub fn get(&self, Slot(bit): Slot) -> bool {
        self.words[(bit / WORD_BITS) as usize] >> (bit % WORD_BITS) & 1 == 1
    }

    pub fn set(&mut self, Slot(bit): Slot) {
        self.words[(bit / WORD_BITS) as usize] |= 1 << (bit % WORD_BITS);
    }

    pub fn count(&self) -> u64 {
        let ones = self.words.iter().map(|word| u64::from(word.count_ones()));
        ones.sum()
    }
}

/// The first set bit in `from..end` of the bitmap whose nth word is `word(n)`.
pub(crate) fn first_set(from: Slot, end: Slot, word: impl Fn(usize) -> u64) -> Option<Slot> {
    let mut mask = u64::MAX << (from.0 % WORD_BITS);
    for index in from.0 / WORD_BITS..end.0.div_ceil(WORD_BITS) {
        let bits = word(index as usize) & mask;
        if bits != 0 {
            let found = Slot(index * WORD_BITS + u64::from(bits.trailing_zeros()));
            return (found < end).then_some(found);
        }
        mask = u64::MAX;
    }
    None
}
