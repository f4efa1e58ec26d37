//! A private copy of a descriptor chain, and the bytes that it points at.

use std::ops::Range;

use crate::{Bytes, Descriptor, Fault, Memory};

/// The most descriptors in one chain, those of an indirect table included.
pub const MAX_SEGMENTS: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Segment {
    pub address: u64,
    pub length: u32,
}

/// Segments, taken as one run of bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Buffers {
    segments: Vec<Segment>,
    length: u64,
}

impl Buffers {
    #[inline]
    pub fn len(&self) -> u64 {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    #[inline]
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    #[inline]
    pub fn clear(&mut self) {
        self.segments.clear();
        self.length = 0;
    }

    #[inline]
    pub fn push(&mut self, segment: Segment) {
        self.segments.push(segment);
        self.length += u64::from(segment.length);
    }

    /// The segments of a range, or of as much of it as there is. None is empty.
    #[inline]
    pub fn range(&self, range: Range<u64>) -> impl Iterator<Item = Segment> {
        let mut position = 0;
        self.segments.iter().filter_map(move |segment| {
            let start = position;
            position += u64::from(segment.length);
            let (from, to) = (range.start.max(start), range.end.min(position));
            (from < to).then(|| Segment {
                address: segment.address.saturating_add(from - start),
                length: (to - from) as u32,
            })
        })
    }

    /// Has the cache begin to fetch what a short frame at this offset takes.
    #[inline]
    pub fn prefetch(&self, memory: &Memory, at: u64) {
        let first = self.range(at..at + 1).next();
        if let Some(Ok(bytes)) = first.map(|it| memory.bytes(it.address, 1)) {
            bytes.prefetch(0);
        }
    }

    /// Visits each part of a range, with its offset in that range.
    #[inline]
    fn visit<'a>(
        &self,
        memory: &'a Memory,
        at: u64,
        length: usize,
        mut visit: impl FnMut(usize, Bytes<'a>),
    ) -> Result<(), Fault> {
        let end = at.saturating_add(length as u64);
        if end > self.length {
            return Err(Fault::Shape);
        }
        let mut done = 0;
        for segment in self.range(at..end) {
            let bytes = memory.bytes(segment.address, segment.length as usize)?;
            visit(done, bytes);
            done += bytes.len();
        }
        Ok(())
    }

    #[inline]
    pub fn read(&self, memory: &Memory, at: u64, into: &mut [u8]) -> Result<(), Fault> {
        self.visit(memory, at, into.len(), |done, bytes| {
            bytes.read(0, &mut into[done..][..bytes.len()]);
        })
    }

    #[inline]
    pub fn write(&self, memory: &Memory, at: u64, from: &[u8]) -> Result<(), Fault> {
        self.visit(memory, at, from.len(), |done, bytes| {
            bytes.write(0, &from[done..][..bytes.len()]);
        })
    }

    /// Fills `to`.
    #[inline]
    pub fn copy_to(&self, memory: &Memory, at: u64, to: Bytes<'_>) -> Result<(), Fault> {
        self.visit(memory, at, to.len(), |done, bytes| {
            bytes.copy_to(to.at(done, bytes.len()));
        })
    }

    #[inline]
    pub fn copy_from(&self, memory: &Memory, at: u64, from: Bytes<'_>) -> Result<(), Fault> {
        self.visit(memory, at, from.len(), |done, bytes| {
            from.at(done, bytes.len()).copy_to(bytes);
        })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Chain {
    pub head: u16,
    /// By the device. They come first.
    pub readable: Buffers,
    pub writable: Buffers,
}

impl Chain {
    /// Becomes the chain that starts at `head`. Every segment is then known to be in `memory`.
    #[inline]
    pub(crate) fn load<'a>(
        &mut self,
        mut table: Bytes<'a>,
        head: u16,
        memory: &'a Memory,
    ) -> Result<(), Fault> {
        self.head = head;
        self.readable.clear();
        self.writable.clear();
        let (mut number, mut is_indirect) = (head, false);
        for _ in 0..MAX_SEGMENTS {
            let descriptor = Descriptor::load(table, number)?;
            let Descriptor {
                address,
                length,
                flags,
                next,
            } = descriptor;
            let bytes = memory.bytes(address, length as usize)?;
            if flags & Descriptor::INDIRECT != 0 {
                let is_whole = bytes.len().is_multiple_of(Descriptor::BYTES);
                if is_indirect || !is_whole || flags & Descriptor::NEXT != 0 {
                    return Err(Fault::Indirect);
                }
                (table, number, is_indirect) = (bytes, 0, true);
                continue;
            }
            let segment = Segment { address, length };
            match flags & Descriptor::WRITE {
                0 if self.writable.segments.is_empty() => self.readable.push(segment),
                0 => return Err(Fault::Shape),
                _ => self.writable.push(segment),
            }
            if flags & Descriptor::NEXT == 0 {
                // The used ring could not say the length of a longer one.
                let fits = self.readable.length + self.writable.length <= u32::MAX.into();
                return fits.then_some(()).ok_or(Fault::Length);
            }
            number = next;
        }
        Err(Fault::Length)
    }
}
