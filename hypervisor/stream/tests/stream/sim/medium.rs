//! A disk's bytes. Equal chunks share memory, so gigabytes are cheap to hold and to copy.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use lostwax_hal::Span;
use lostwax_wire::CHUNK_BYTES;

use super::{CHUNK, SECTOR};

/// What the last tenant left behind.
pub const GARBAGE: u8 = 0xDB;

static ZEROS: LazyLock<Arc<Vec<u8>>> = LazyLock::new(|| Arc::new(vec![0; CHUNK_BYTES]));

#[derive(Clone)]
pub struct Medium(Vec<Arc<Vec<u8>>>);

impl Medium {
    pub fn garbage(bytes: u64) -> Self {
        let chunk = Arc::new(vec![GARBAGE; CHUNK_BYTES]);
        Self(vec![chunk; bytes.div_ceil(CHUNK) as usize])
    }

    pub fn read(&self, span: Span) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(span.length as usize);
        for (chunk, range) in pieces(span) {
            bytes.extend_from_slice(&self.0[chunk][range]);
        }
        bytes
    }

    pub fn write(&mut self, offset: u64, mut bytes: &[u8]) {
        for (chunk, range) in pieces(Span::new(offset, bytes.len() as u64)) {
            let piece = bytes.split_off(..range.len()).unwrap();
            Arc::make_mut(&mut self.0[chunk])[range].copy_from_slice(piece);
        }
    }

    pub fn zero(&mut self, span: Span) {
        for (chunk, range) in pieces(span) {
            match range.len() {
                CHUNK_BYTES => self.0[chunk] = ZEROS.clone(),
                _ => {
                    Arc::make_mut(&mut self.0[chunk])[range.clone()].copy_from_slice(&ZEROS[range])
                }
            }
        }
    }

    pub fn is_zero(&self, span: Span) -> bool {
        pieces(span).all(|(chunk, range)| {
            Arc::ptr_eq(&self.0[chunk], &ZEROS) || self.0[chunk][range.clone()] == ZEROS[range]
        })
    }
}

/// Sectors that each name their own place and their writer, so that none passes for another.
pub fn labelled(span: Span, writer: u32) -> Vec<u8> {
    let sector = |lba: u64| {
        let label = [(lba as u32).to_le_bytes(), (!writer).to_le_bytes()];
        label.as_flattened().repeat(SECTOR as usize / 8)
    };
    lbas(span).map(sector).collect::<Vec<_>>().concat()
}

pub fn lbas(span: Span) -> Range<u64> {
    span.offset / SECTOR..span.end() / SECTOR
}

fn pieces(span: Span) -> impl Iterator<Item = (usize, Range<usize>)> {
    (span.offset / CHUNK..span.end().div_ceil(CHUNK)).map(move |chunk| {
        let start = span.offset.saturating_sub(chunk * CHUNK);
        let end = CHUNK.min(span.end() - chunk * CHUNK);
        (chunk as usize, start as usize..end as usize)
    })
}
