//! Which bytes of a board's chain cross in one shadow chain.
//!
//! Most chains cross whole. But firmware ignores a disk's limits, and reads a kernel with one
//! descriptor. So a long read or write crosses as a series of requests, and needs no more shadow
//! memory than a short one. This is all that the card knows of any device.

use std::ops::Range;

use lostwax_virtq::{Chain, Fault, Memory};
use virtio_bindings::virtio_blk::{VIRTIO_BLK_T_IN, VIRTIO_BLK_T_OUT};

use crate::data::Function;

const PIECE: u64 = 1 << 20;
const SECTOR: u64 = 512;
pub(crate) const HEADER: u64 = 16;

#[derive(Clone, Copy, Default)]
pub(crate) enum Piece {
    #[default]
    Whole,
    Of(Transfer),
}

/// A long request of virtio-blk.
#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    kind: u32,
    sector: u64,
    length: u64,
    done: u64,
}

impl Transfer {
    fn range(&self) -> Range<u64> {
        self.done..self.length.min(self.done + PIECE)
    }

    pub fn header(&self) -> [u8; HEADER as usize] {
        let sector = self.sector.saturating_add(self.done / SECTOR);
        (u128::from(sector) << 64 | u128::from(self.kind)).to_le_bytes()
    }

    /// Moves on to the next piece, if there is one.
    pub fn advance(&mut self) -> bool {
        self.done = self.range().end;
        self.done < self.length
    }
}

impl Piece {
    pub fn first(function: Function, chain: &Chain, memory: &Memory) -> Result<Self, Fault> {
        let (readable, writable) = (chain.readable.len(), chain.writable.len());
        match readable + writable {
            0 => return Err(Fault::Shape),
            length if length <= HEADER + PIECE + 1 => return Ok(Self::Whole),
            _ if function != Function::Disk => return Err(Fault::Length),
            _ => {}
        }
        let mut header = [0; HEADER as usize];
        chain.readable.read(memory, 0, &mut header)?;
        let header = u128::from_le_bytes(header);
        let length = match (header as u32, readable, writable) {
            (VIRTIO_BLK_T_IN, HEADER, _) => writable - 1,
            (VIRTIO_BLK_T_OUT, _, 1) => readable - HEADER,
            _ => return Err(Fault::Length),
        };
        Ok(Self::Of(Transfer {
            kind: header as u32,
            sector: (header >> 64) as u64,
            length,
            done: 0,
        }))
    }

    /// The board's bytes that go to the base, behind the new header if there is one.
    pub fn outward(&self, chain: &Chain) -> Range<u64> {
        match self {
            Self::Whole => 0..chain.readable.len(),
            Self::Of(it) if it.kind == VIRTIO_BLK_T_IN => 0..0,
            Self::Of(it) => HEADER + it.range().start..HEADER + it.range().end,
        }
    }

    /// The board's bytes that the base fills, ahead of the piece's own status if it has one.
    pub fn inward(&self, chain: &Chain) -> Range<u64> {
        match self {
            Self::Whole => 0..chain.writable.len(),
            Self::Of(it) if it.kind == VIRTIO_BLK_T_IN => it.range(),
            Self::Of(_) => 0..0,
        }
    }

    /// The lengths of the shadow chain's readable and writable parts.
    pub fn lengths(&self, chain: &Chain) -> (u64, u64) {
        let (outward, inward) = (self.outward(chain), self.inward(chain));
        let own = u64::from(matches!(self, Self::Of(_)));
        (
            outward.end - outward.start + own * HEADER,
            inward.end - inward.start + own,
        )
    }
}
