//! One bit for each slot.

use alloc::vec;
use alloc::vec::Vec;
use core::iter;
use core::ops::Range;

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

/// The set bits in `range` of the bitmap whose nth word is `word(n)`.
pub(crate) fn set_bits(
    mut range: Range<u64>,
    word: impl Fn(usize) -> u64,
) -> impl Iterator<Item = Slot> {
    iter::from_fn(move || {
        while !range.is_empty() {
            let bits = word((range.start / WORD_BITS) as usize) >> (range.start % WORD_BITS);
            if bits != 0 {
                range.start += u64::from(bits.trailing_zeros());
                return range.next().map(Slot);
            }
            range.start = (range.start + 1).next_multiple_of(WORD_BITS);
        }
        None
    })
}
