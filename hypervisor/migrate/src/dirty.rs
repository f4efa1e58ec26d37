//! Which pieces of memory or of a disk have yet to be sent.

use alloc::vec;
use alloc::vec::Vec;
use core::mem;
use core::ops::Range;

const WORD_BITS: u64 = u64::BITS as u64;

/// A bit for each unit of a space.
#[derive(Clone)]
pub(crate) struct DirtyMap {
    words: Vec<u64>,
    unit: u64,
    end: u64,
    marked: u64,
    /// No word before this one has a bit set.
    first: usize,
}

impl DirtyMap {
    pub fn new(end: u64, unit: u64) -> Self {
        Self {
            words: vec![0; end.div_ceil(unit * WORD_BITS) as usize],
            unit,
            end,
            marked: 0,
            first: 0,
        }
    }

    pub fn bytes(&self) -> u64 {
        self.marked * self.unit
    }

    /// Marks every unit that the range touches.
    pub fn mark(&mut self, range: Range<u64>) {
        let end = range.end.min(self.end);
        if range.start >= end {
            return;
        }
        let (mut bit, end) = (range.start / self.unit, end.div_ceil(self.unit));
        while bit < end {
            let count = (WORD_BITS - bit % WORD_BITS).min(end - bit);
            let bits = u64::MAX >> (WORD_BITS - count) << (bit % WORD_BITS);
            self.add((bit / WORD_BITS) as usize, bits);
            bit += count;
        }
    }

    /// Takes over the marks of a map of the same space.
    pub fn absorb(&mut self, other: &mut Self) {
        if mem::take(&mut other.marked) > 0 {
            for (index, word) in other.words.iter_mut().enumerate().skip(other.first) {
                self.add(index, mem::take(word));
            }
        }
    }

    /// Takes the lowest marked run, or as many whole units of it as fit `longest`, but one at least.
    pub fn take(&mut self, longest: u64) -> Option<Range<u64>> {
        if self.marked == 0 {
            return None;
        }
        self.first += self.words[self.first..].iter().position(|&it| it != 0)?;
        let start = self.first as u64 * WORD_BITS;
        let start = start + u64::from(self.words[self.first].trailing_zeros());
        let mut bit = start;
        while bit < start + (longest / self.unit).max(1)
            && let Some(word) = self.words.get_mut((bit / WORD_BITS) as usize)
            && *word >> (bit % WORD_BITS) & 1 == 1
        {
            *word &= !(1 << (bit % WORD_BITS));
            bit += 1;
        }
        self.marked -= bit - start;
        Some(start * self.unit..(bit * self.unit).min(self.end))
    }

    fn add(&mut self, index: usize, bits: u64) {
        let new = bits & !self.words[index];
        if new != 0 {
            self.words[index] |= new;
            self.marked += u64::from(new.count_ones());
            self.first = self.first.min(index);
        }
    }
}
