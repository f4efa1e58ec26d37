//! The NVM command set, and moving its data.

use lostwax_hal::Span;

use super::controller::WriteZeroes;
use super::spec::*;
use super::state::State;
use crate::medium::Medium;
use crate::number;

impl State {
    pub fn medium(&self, namespace: u32) -> Result<&Medium, u16> {
        let index = namespace.wrapping_sub(1) as usize;
        self.namespaces.get(index).ok_or(INVALID_NAMESPACE)
    }

    pub fn run_io(&self, entry: Entry) -> Result<(), u16> {
        if entry.0[0] & 3 << 8 != 0 {
            return Err(MISSING_FUSED_COMMAND);
        }
        if (entry.opcode(), entry.0[1]) == (FLUSH, ALL_NAMESPACES) {
            let flushed = self.namespaces.iter().try_for_each(Medium::flush);
            return flushed.or(Err(WRITE_FAULT));
        }
        let medium = self.medium(entry.0[1])?;
        let span = span_of(medium, entry.wide(10), (entry.0[12] & 0xFFFF) + 1);
        let transfer = || span.and_then(|span| self.within_limit(span));
        let read = |span| medium.read(span).or(Err(READ_ERROR));
        let fua = entry.0[12] & FUA != 0;
        let written = match (entry.opcode(), self.model.write_zeroes) {
            (READ, _) => return self.write_to_host(entry, &read(transfer()?)?),
            (VERIFY, _) => return read(span?).map(drop),
            (COMPARE, _) => {
                let same = self.read_from_host(entry, transfer()?.length)? == read(span?)?;
                return same.then_some(()).ok_or(COMPARE_FAILURE);
            }
            (DSM, _) => return self.manage_dataset(entry, medium),
            (FLUSH, _) => medium.flush(),
            (WRITE, _) => {
                let data = self.read_from_host(entry, transfer()?.length)?;
                medium.write(span?.offset, &data, fua)
            }
            (WRITE_ZEROES, WriteZeroes::Works) => medium.zero(transfer()?, fua),
            (WRITE_ZEROES, WriteZeroes::Ignored) => Ok(()),
            _ => return Err(INVALID_OPCODE),
        };
        written.or(Err(WRITE_FAULT))
    }

    pub fn write_to_host(&self, entry: Entry, mut data: &[u8]) -> Result<(), u16> {
        for (address, length) in self.pieces(entry, data.len() as u64)? {
            let piece = data.split_off(..length).expect("as many bytes as pieces");
            let written = self.dma(address, length, |bytes| bytes.copy_from_slice(piece));
            written.ok_or(TRANSFER_ERROR)?;
        }
        Ok(())
    }

    fn read_from_host(&self, entry: Entry, length: u64) -> Result<Vec<u8>, u16> {
        let mut data = Vec::with_capacity(length as usize);
        for (address, length) in self.pieces(entry, length)? {
            let read = self.dma(address, length, |bytes| data.extend_from_slice(bytes));
            read.ok_or(TRANSFER_ERROR)?;
        }
        Ok(data)
    }

    fn manage_dataset(&self, entry: Entry, medium: &Medium) -> Result<(), u16> {
        let list = self.read_from_host(entry, 16 * u64::from((entry.0[10] & 0xFF) + 1))?;
        for range in list.chunks(16).filter(|_| entry.0[11] & 1 << 2 != 0) {
            let span = span_of(medium, number(&range[8..]), number(&range[4..8]) as u32)?;
            if span.length > 0 {
                medium.zero(span, false).or(Err(WRITE_FAULT))?;
            }
        }
        Ok(())
    }

    fn within_limit(&self, span: Span) -> Result<Span, u16> {
        let fits = self.model.mdts == 0 || span.length <= PAGE << self.model.mdts;
        let fits = self.require(fits, "a transfer beyond MDTS");
        fits.then_some(span).ok_or(INVALID_FIELD)
    }

    /// Follows a command's PRPs from start to end.
    fn pieces(&self, entry: Entry, length: u64) -> Result<Vec<(u64, usize)>, u16> {
        let aligned = |address: u64, to: u64| {
            let sound = self.require(address.is_multiple_of(to), "a misaligned PRP");
            sound.then_some(address).ok_or(PRP_OFFSET_INVALID)
        };
        if entry.0[0] & 3 << 14 != 0 {
            return Err(INVALID_FIELD);
        }
        let (first, mut next) = (aligned(entry.wide(6), 4)?, entry.wide(8));
        let mut pieces = vec![(first, length.min(PAGE - first % PAGE) as usize)];
        let mut left = length - pieces[0].1 as u64;
        if (1..=PAGE).contains(&left) {
            pieces.push((aligned(next, PAGE)?, left as usize));
            left = 0;
        }
        while left > 0 {
            let page = self.dma(aligned(next, 8)?, 8, |bytes| number(bytes));
            let page = aligned(page.ok_or(TRANSFER_ERROR)?, PAGE)?;
            next += 8;
            if next % PAGE == 0 && left > PAGE {
                next = page;
            } else {
                pieces.push((page, left.min(PAGE) as usize));
                left = left.saturating_sub(PAGE);
            }
        }
        Ok(pieces)
    }
}

fn span_of(medium: &Medium, lba: u64, count: u32) -> Result<Span, u16> {
    let bytes = |sectors: u64| sectors.saturating_mul(medium.sector_bytes().into());
    let span = Span::new(bytes(lba), bytes(count.into()));
    let inside = span.end() <= medium.bytes();
    inside.then_some(span).ok_or(LBA_OUT_OF_RANGE)
}
