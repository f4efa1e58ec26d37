//! How a value is stored, and what it is charged.
//!
//! redb rounds a leaf up to a power of two, so a row of 512 KiB would take a mebibyte, and a walk over
//! the keys would read it. A long value is therefore cut into pieces that each just fill a leaf.

use std::iter;
use std::ops::Range;

use crate::error::{Error, Result};
use crate::protocol::{Fields, MOST_VALUE_BYTES};

/// What a space is charged for existing.
pub const SPACE_CHARGE: u64 = 8 << 10;

const LEAF_BYTES: [usize; 5] = [64 << 10, 32 << 10, 16 << 10, 8 << 10, 4 << 10];
/// Room for a leaf's header and the piece's number.
const LEAF_OVERHEAD: usize = 32;
const ENTRY_OVERHEAD: usize = 16;

const WHOLE: u8 = 0;
const CUT: u8 = 1;
const CUT_HEADER_BYTES: usize = 13;

/// The lengths of the pieces of a value. What they leave over stays with the key.
pub fn cut(mut length: usize) -> impl Iterator<Item = usize> {
    iter::from_fn(move || {
        let lengths = LEAF_BYTES.map(|leaf| leaf - LEAF_OVERHEAD);
        let piece = lengths.into_iter().find(|&piece| piece <= length)?;
        length -= piece;
        Some(piece)
    })
}

/// What stays with the key counts twice, as the leaves of a B-tree may be half empty.
pub fn charge(key: &[u8], value_bytes: usize) -> u64 {
    let (pieces, in_pieces) = cut(value_bytes).fold((0, 0), |(n, sum), it| (n + 1, sum + it));
    let with_key = key.len() + value_bytes - in_pieces + ENTRY_OVERHEAD;
    (2 * with_key + in_pieces + pieces * 2 * LEAF_OVERHEAD) as u64
}

#[derive(Debug, Clone, Copy)]
pub struct Entry<'a> {
    length: usize,
    first_piece: u64,
    /// What follows the pieces.
    pub tail: &'a [u8],
}

impl<'a> Entry<'a> {
    pub fn new(length: usize, first_piece: u64, tail: &'a [u8]) -> Self {
        Self {
            length,
            first_piece,
            tail,
        }
    }

    pub fn parse(stored: &'a [u8]) -> Result<Self> {
        let entry = match stored {
            [WHOLE, tail @ ..] => Some(Self::new(tail.len(), 0, tail)),
            [CUT, rest @ ..] => {
                let mut fields = Fields(rest);
                let header = fields.u32().ok().zip(fields.u64().ok());
                header.map(|(length, first)| Self::new(length as usize, first, fields.0))
            }
            _ => None,
        };
        let is_sound = |it: &Self| {
            it.length <= MOST_VALUE_BYTES
                && cut(it.length).sum::<usize>() + it.tail.len() == it.length
        };
        let damaged = || Error::damaged("an entry is malformed");
        entry.filter(is_sound).ok_or_else(damaged)
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(CUT_HEADER_BYTES + self.tail.len());
        if self.is_whole() {
            bytes.push(WHOLE);
        } else {
            bytes.push(CUT);
            bytes.extend((self.length as u32).to_le_bytes());
            bytes.extend(self.first_piece.to_le_bytes());
        }
        bytes.extend_from_slice(self.tail);
        bytes
    }

    /// Of the value.
    pub fn length(&self) -> usize {
        self.length
    }

    pub fn is_whole(&self) -> bool {
        self.tail.len() == self.length
    }

    pub fn pieces(&self) -> Range<u64> {
        let count = cut(self.length).count() as u64;
        self.first_piece..self.first_piece.saturating_add(count)
    }
}
