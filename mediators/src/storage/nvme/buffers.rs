//! A guest command's data, behind its physical region pages (4.3).

use core::cell::Cell;
use core::ops::Range;

use lostwax_hal::{DmaLog, GuestMemory, GuestPhys, NotGuestMemory, PAGE_BYTES, Payload};

use super::command::Command;

const PAGE: u64 = PAGE_BYTES as u64;
const ENTRY: u64 = size_of::<u64>() as u64;

pub struct GuestBuffers<'a, M> {
    pub memory: &'a M,
    pub command: &'a Command,
    /// Of the whole transfer. It decides whether an entry names a page or a list.
    pub length: u64,
}

impl<M: GuestMemory> GuestBuffers<'_, M> {
    /// A controller goes no further than the first entry that is unsound, either.
    pub fn log(&self, log: &mut dyn DmaLog) {
        let note = |page, part: Range<usize>| {
            log.note(page, part.len() as u64);
            Ok(())
        };
        self.walk(0, self.length as usize, note).unwrap_or(());
    }

    /// Visits the pieces of `length` bytes from offset `at` of the transfer, each with its place
    /// in those bytes.
    fn walk(
        &self,
        at: u64,
        length: usize,
        mut visit: impl FnMut(GuestPhys, Range<usize>) -> Result<(), NotGuestMemory>,
    ) -> Result<(), NotGuestMemory> {
        if !self.command.has_page_list() || at.saturating_add(length as u64) > self.length {
            return Err(NotGuestMemory);
        }
        let mut done = 0;
        while done < length {
            let position = self.command.pages[0] % PAGE + at + done as u64;
            let end = length.min(done + (PAGE - position % PAGE) as usize);
            visit(self.page(position / PAGE)?.plus(position % PAGE), done..end)?;
            done = end;
        }
        Ok(())
    }

    fn page(&self, index: u64) -> Result<GuestPhys, NotGuestMemory> {
        let [first, second] = self.command.pages;
        let others = (first % PAGE + self.length).div_ceil(PAGE) - 1;
        match (index, others) {
            (0, _) => Ok(GuestPhys(first - first % PAGE)),
            (_, 1) => aligned(second, PAGE),
            _ => self.listed(aligned(second, ENTRY)?, index - 1, others),
        }
    }

    /// A list that does not fit goes on in the page that its last entry names. Every list after
    /// the first fills a page, which bounds the walk.
    fn listed(
        &self,
        mut list: GuestPhys,
        mut index: u64,
        mut count: u64,
    ) -> Result<GuestPhys, NotGuestMemory> {
        loop {
            let entry = |index: u64| aligned(self.memory.load(list.plus(index * ENTRY))?, PAGE);
            let last = (PAGE - list.0 % PAGE) / ENTRY - 1;
            if index < last || count <= last + 1 {
                return entry(index);
            }
            (list, index, count) = (entry(last)?, index - last, count - last);
        }
    }
}

fn aligned(address: u64, to: u64) -> Result<GuestPhys, NotGuestMemory> {
    let sound = address.is_multiple_of(to);
    sound.then_some(GuestPhys(address)).ok_or(NotGuestMemory)
}

impl<M: GuestMemory> Payload for GuestBuffers<'_, M> {
    fn read(&self, at: u64, into: &mut [u8]) -> Result<(), NotGuestMemory> {
        self.walk(at, into.len(), |page, part| {
            self.memory.read(page, &mut into[part])
        })
    }

    fn write(&self, at: u64, from: &[u8]) -> Result<(), NotGuestMemory> {
        self.walk(at, from.len(), |page, part| {
            self.memory.write(page, &from[part])
        })
    }
}

/// Takes what is read for a command that returns no data: a Compare, or a Verify.
pub struct Comparison<'a> {
    pub expected: Option<&'a dyn Payload>,
    pub differs: &'a Cell<bool>,
}

impl Payload for Comparison<'_> {
    fn read(&self, _: u64, _: &mut [u8]) -> Result<(), NotGuestMemory> {
        Err(NotGuestMemory)
    }

    fn write(&self, at: u64, found: &[u8]) -> Result<(), NotGuestMemory> {
        let Some(expected) = self.expected else {
            return Ok(());
        };
        let mut piece = [0; 512];
        for (at, found) in (at..).step_by(piece.len()).zip(found.chunks(piece.len())) {
            let piece = &mut piece[..found.len()];
            expected.read(at, piece)?;
            self.differs.set(self.differs.get() || piece != found);
        }
        Ok(())
    }
}
