//! The guest's queues, which stay in its memory and in the controller's use.

use core::mem::offset_of;

use lostwax_hal::{GuestMemory, GuestPhys, NotGuestMemory, PAGE_BYTES};
use zerocopy::IntoBytes;

use super::command::{Command, Completion};

/// Linux makes no deeper queue.
const LONGEST_SEARCH: usize = 4096;

/// A place in a completion queue, and the phase tag that a new entry has there.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub index: u32,
    pub entries: u32,
    phase: u16,
}

impl Cursor {
    pub fn new(entries: u32) -> Self {
        Self {
            index: 0,
            entries,
            phase: Completion::PHASE,
        }
    }

    pub fn offset(&self) -> usize {
        self.index as usize * size_of::<Completion>()
    }

    /// The status is read first, since the rest is only whole once the phase tag has changed.
    pub fn status_offset(&self) -> usize {
        self.offset() + offset_of!(Completion, status)
    }

    pub fn is_new(&self, status: u16) -> bool {
        status & Completion::PHASE == self.phase
    }

    /// How many entries there have been, as far as the index and the phase tag tell.
    pub fn position(&self) -> u32 {
        self.index + u32::from(self.phase == 0) * self.entries
    }

    pub fn advance(&mut self) {
        self.index = (self.index + 1) % self.entries;
        if self.index == 0 {
            self.phase ^= Completion::PHASE;
        }
    }
}

/// A submission queue. Its indices go round in the order `passed`, `taken`, `tail`.
///
/// The entries between `passed` and `tail` are no longer the guest's and not yet the controller's.
/// So a command that was taken from one of them may be passed in another.
#[derive(Clone, Copy)]
pub struct Submissions {
    base: GuestPhys,
    pub entries: u32,
    /// The tail that the controller knows.
    pub passed: u32,
    taken: u32,
    /// The tail that the guest rang.
    pub tail: u32,
}

impl Submissions {
    pub fn new(guest: &impl GuestMemory, base: u64, entries: u32) -> Option<Self> {
        Some(Self {
            base: place::<Command>(guest, base, entries)?,
            entries,
            passed: 0,
            taken: 0,
            tail: 0,
        })
    }

    /// Follows the guest's doorbell, unless it would take commands back or overrun them.
    pub fn submit(&mut self, tail: u32) {
        if tail < self.entries && self.beyond_passed(tail) >= self.beyond_passed(self.tail) {
            self.tail = tail;
        }
    }

    pub fn extent(&self) -> (GuestPhys, usize) {
        (self.base, self.entries as usize * size_of::<Command>())
    }

    /// Makes it an empty queue whose next entry is this one.
    pub fn stand_at(&mut self, index: u32) {
        (self.passed, self.taken, self.tail) = (index, index, index);
    }

    /// Goes past a command that reaches the controller without us. None may be held.
    pub fn adopt(&mut self, guest: &impl GuestMemory) -> Option<Command> {
        let command = self.load(guest, self.passed).ok();
        let (next, tail) = ((self.passed + 1) % self.entries, self.tail);
        let had_new = self.has_new();
        self.stand_at(next);
        if had_new {
            self.tail = tail;
        }
        command
    }

    pub fn distance(&self, from: u32, to: u32) -> u32 {
        (to + self.entries - from) % self.entries
    }

    pub fn has_new(&self) -> bool {
        self.taken != self.tail
    }

    /// How many commands were taken and not passed.
    pub fn held(&self) -> usize {
        self.beyond_passed(self.taken) as usize
    }

    /// Copies the next command. One that cannot be read never completes, as on a controller whose
    /// DMA finds nothing there.
    pub fn take(&mut self, guest: &impl GuestMemory) -> Option<Command> {
        if !self.has_new() {
            return None;
        }
        let command = self.load(guest, self.taken).ok();
        match command {
            Some(_) => self.taken = (self.taken + 1) % self.entries,
            None => self.tail = self.taken,
        }
        command
    }

    /// Takes the command with this id out of turn.
    pub fn take_by_id(&mut self, guest: &impl GuestMemory, id: u16) -> Option<Command> {
        let unread = (self.taken..).map(|index| index % self.entries);
        let (index, found) = unread
            .take_while(|&index| index != self.tail)
            .take(LONGEST_SEARCH)
            .filter_map(|index| Some((index, self.load(guest, index).ok()?)))
            .find(|(_, command)| command.id == id)?;
        let next = self.take(guest)?;
        self.store(guest, index, &next).ok().map(|()| found)
    }

    /// Puts a command where the controller will look next, in return for one that was taken.
    pub fn pass(
        &mut self,
        guest: &impl GuestMemory,
        command: &Command,
    ) -> Result<(), NotGuestMemory> {
        self.store(guest, self.passed, command)?;
        self.passed = (self.passed + 1) % self.entries;
        Ok(())
    }

    pub fn load(&self, guest: &impl GuestMemory, index: u32) -> Result<Command, NotGuestMemory> {
        guest.load(self.address(index))
    }

    pub fn store(
        &self,
        guest: &impl GuestMemory,
        index: u32,
        command: &Command,
    ) -> Result<(), NotGuestMemory> {
        guest.write(self.address(index), command.as_bytes())
    }

    fn address(&self, index: u32) -> GuestPhys {
        self.base
            .plus(u64::from(index) * size_of::<Command>() as u64)
    }

    fn beyond_passed(&self, index: u32) -> u32 {
        self.distance(self.passed, index)
    }
}

/// A completion queue, read over the guest's shoulder.
#[derive(Clone, Copy)]
pub struct Completions {
    base: GuestPhys,
    pub cursor: Cursor,
}

impl Completions {
    pub fn new(guest: &impl GuestMemory, base: u64, entries: u32) -> Option<Self> {
        let base = place::<Completion>(guest, base, entries)?;
        let cursor = Cursor::new(entries);
        Some(Self { base, cursor })
    }

    pub fn extent(&self) -> (GuestPhys, usize) {
        let bytes = self.cursor.entries as usize * size_of::<Completion>();
        (self.base, bytes)
    }

    /// With the cursor where the phase tag changes. The controller may be writing, but the guest
    /// must be stopped, so that it cannot go round more than once.
    pub fn found(mut self, guest: &impl GuestMemory) -> Option<Self> {
        let phase = |index| Some(self.entry(guest, index)?.status & Completion::PHASE);
        let search = || {
            let first = phase(0)?;
            let change = (1..self.cursor.entries).find(|&index| phase(index) != Some(first));
            let place = change.map_or((0, first ^ Completion::PHASE), |index| (index, first));
            (phase(0)? == first).then_some(place)
        };
        (self.cursor.index, self.cursor.phase) = search().or_else(search)?;
        Some(self)
    }

    /// How far the controller had read the submission queue at the entry before the cursor.
    pub fn last_head(&self, guest: &impl GuestMemory) -> Option<u32> {
        let index = self.cursor.index.checked_sub(1);
        let entry = self.entry(guest, index.unwrap_or(self.cursor.entries - 1))?;
        Some(entry.head.into())
    }

    /// The entry at the cursor, if the controller has written it.
    pub fn peek(&self, guest: &impl GuestMemory) -> Option<Completion> {
        let status = guest.load(self.address(self.cursor.status_offset())).ok()?;
        let entry = || guest.load(self.address(self.cursor.offset())).ok();
        self.cursor.is_new(status).then(entry)?
    }

    /// Replaces the entry at the cursor.
    pub fn rewrite(
        &self,
        guest: &impl GuestMemory,
        mut entry: Completion,
    ) -> Result<(), NotGuestMemory> {
        entry.status = entry.status & !Completion::PHASE | self.cursor.phase;
        guest.write(self.address(self.cursor.offset()), entry.as_bytes())
    }

    pub fn clear(&self, guest: &impl GuestMemory) -> Result<(), NotGuestMemory> {
        const EMPTY: [u8; size_of::<Completion>()] = [0; _];
        (0..self.cursor.entries as usize)
            .try_for_each(|index| guest.write(self.address(index * EMPTY.len()), &EMPTY))
    }

    fn entry(&self, guest: &impl GuestMemory, index: u32) -> Option<Completion> {
        let offset = index as usize * size_of::<Completion>();
        guest.load(self.address(offset)).ok()
    }

    fn address(&self, offset: usize) -> GuestPhys {
        self.base.plus(offset as u64)
    }
}

/// Checks that a queue of `T`s is well formed, and starts and ends in the guest's memory.
fn place<T>(guest: &impl GuestMemory, base: u64, entries: u32) -> Option<GuestPhys> {
    let sound = entries >= 2 && base.is_multiple_of(PAGE_BYTES as u64);
    let (base, bytes) = (GuestPhys(base), u64::from(entries) * size_of::<T>() as u64);
    let is_there = |address| guest.load::<u8>(address).is_ok();
    (sound && is_there(base) && is_there(base.plus(bytes - 1))).then_some(base)
}
