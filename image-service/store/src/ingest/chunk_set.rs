//! A set of chunks' numbers, whose size does not depend on how scattered they are.

use std::ops::Range;

const WORD_BITS: u64 = u64::BITS as u64;

/// A bit for each chunk up to the highest, which is 2 MiB for each TiB.
#[derive(Default)]
pub(super) struct ChunkSet {
    words: Vec<u64>,
    count: u64,
}

fn place(index: u64) -> (usize, u64) {
    ((index / WORD_BITS) as usize, 1 << (index % WORD_BITS))
}

impl ChunkSet {
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn insert(&mut self, index: u64) {
        let (word, bit) = place(index);
        self.words.resize(self.words.len().max(word + 1), 0);
        self.count += u64::from(self.words[word] & bit == 0);
        self.words[word] |= bit;
    }

    pub fn remove(&mut self, index: u64) {
        let (word, bit) = place(index);
        if let Some(word) = self.words.get_mut(word) {
            self.count -= u64::from(*word & bit != 0);
            *word &= !bit;
        }
    }

    /// Returns the first member in `range`, and moves the range's start past it.
    pub fn next_in(&self, range: &mut Range<u64>) -> Option<u64> {
        while range.start < range.end {
            let (at, (word, _)) = (range.start, place(range.start));
            match self.words.get(word)? >> (at % WORD_BITS) {
                0 => range.start = (at + 1).next_multiple_of(WORD_BITS),
                bits => {
                    range.start += u64::from(bits.trailing_zeros());
                    return range.next();
                }
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::iter;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::ChunkSet;

    proptest! {
        #[test]
        fn it_agrees_with_a_tree(
            changes in vec((any::<bool>(), 0..400u64), 0..200),
            (start, length) in (0..500u64, 0..500u64),
        ) {
            let (mut set, mut tree) = (ChunkSet::default(), BTreeSet::new());
            for (is_added, index) in changes {
                if is_added {
                    set.insert(index);
                    tree.insert(index);
                } else {
                    set.remove(index);
                    tree.remove(&index);
                }
            }
            let mut range = start..start + length;
            let expected = tree.range(range.clone()).copied();
            prop_assert!(iter::from_fn(|| set.next_in(&mut range)).eq(expected));
            prop_assert_eq!(set.count(), tree.len() as u64);
        }
    }
}
