//! A queue pair as a driver keeps it.

use super::spec::*;
use crate::number;
use crate::ram::Ram;

/// A completion queue entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Answer {
    pub id: u16,
    pub outcome: Outcome,
    pub sq_head: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct Queue {
    pub id: u16,
    pub sq: u64,
    pub cq: u64,
    pub sq_entries: u32,
    pub cq_entries: u32,
    pub tail: u32,
    /// How many completions were ever taken.
    taken: u32,
}

impl Queue {
    /// Each ring has one page, at a place that goes with the id.
    pub fn new(id: u16, sq_entries: u32, cq_entries: u32) -> Self {
        let sq = 2 * PAGE * u64::from(id);
        Self {
            id,
            sq,
            cq: sq + PAGE,
            sq_entries,
            cq_entries,
            tail: 0,
            taken: 0,
        }
    }

    /// The register writes that make this the admin queue.
    pub fn placement(&self) -> [(usize, u32); 5] {
        let sizes = (self.cq_entries - 1) << 16 | (self.sq_entries - 1);
        let (sq, cq) = (self.sq as u32, self.cq as u32);
        [
            (AQA, sizes),
            (ASQ, sq),
            (ASQ + 4, 0),
            (ACQ, cq),
            (ACQ + 4, 0),
        ]
    }

    /// The commands that make this an I/O queue pair.
    pub fn creation(&self, vector: Option<u16>) -> [Entry; 2] {
        let id = u32::from(self.id);
        let interrupts = vector.map_or(0, |vector| u32::from(vector) << 16 | 2);
        let create = |opcode, base, entries: u32, flags: u32| {
            Entry::admin(opcode, &[(entries - 1) << 16 | id, flags | 1]).with_prps(base, 0)
        };
        [
            create(CREATE_CQ, self.cq, self.cq_entries, interrupts),
            create(CREATE_SQ, self.sq, self.sq_entries, id << 16),
        ]
    }

    pub fn deletion(&self) -> [Entry; 2] {
        [DELETE_SQ, DELETE_CQ].map(|opcode| Entry::admin(opcode, &[self.id.into()]))
    }

    pub fn clear(&self, ram: &Ram) {
        ram.put(self.cq, &vec![0; 16 * self.cq_entries as usize]);
    }

    pub fn push(&mut self, ram: &Ram, entry: Entry) {
        ram.put(self.sq + 64 * u64::from(self.tail), &entry.bytes());
        self.tail = (self.tail + 1) % self.sq_entries;
    }

    pub fn head(&self) -> u32 {
        self.taken % self.cq_entries
    }

    pub fn pop(&mut self, ram: &Ram) -> Option<Answer> {
        let entry = ram.get(self.cq + 16 * u64::from(self.head()), 16);
        let status = number(&entry[14..]) as u16;
        if u32::from(status & 1) == self.taken / self.cq_entries % 2 {
            return None;
        }
        assert_eq!(
            number(&entry[10..12]),
            self.id.into(),
            "another's completion"
        );
        self.taken += 1;
        Some(Answer {
            id: number(&entry[12..14]) as u16,
            outcome: match status >> 1 {
                0 => Ok(number(&entry[..4]) as u32),
                code => Err(code),
            },
            sq_head: number(&entry[8..10]) as u32,
        })
    }
}

/// A command's buffer: it starts at `offset` in the first of its pages.
#[derive(Debug, Clone, Default)]
pub struct Buffer {
    pub pages: Vec<u64>,
    pub offset: u64,
    pub length: usize,
}

impl Buffer {
    /// Points the command at the buffer, with a PRP list at `list` if it takes one. A list that
    /// does not fit goes on in the page after.
    pub fn attach(&self, ram: &Ram, entry: Entry, mut list: u64) -> Entry {
        let (second, listed) = match self.pages[..] {
            [] => return entry,
            [_] => (0, &[][..]),
            [_, second] => (second, &[][..]),
            [_, ref others @ ..] => (list, others),
        };
        for (n, page) in listed.iter().enumerate() {
            if (list + 8).is_multiple_of(PAGE) && n + 1 < listed.len() {
                ram.put(list, &(list + 8).to_le_bytes());
                list += 8;
            }
            ram.put(list, &page.to_le_bytes());
            list += 8;
        }
        entry.with_prps(self.pages[0] + self.offset, second)
    }

    pub fn put(&self, ram: &Ram, mut data: &[u8]) {
        for (address, length) in self.pieces() {
            ram.put(address, data.split_off(..length).expect("enough data"));
        }
    }

    pub fn get(&self, ram: &Ram) -> Vec<u8> {
        let pieces = self.pieces().map(|(at, length)| ram.get(at, length));
        pieces.collect::<Vec<_>>().concat()
    }

    fn pieces(&self) -> impl Iterator<Item = (u64, usize)> {
        let end = self.offset + self.length as u64;
        (0..).zip(&self.pages).map(move |(n, page)| {
            let (from, to) = (self.offset.max(n * PAGE), end.min((n + 1) * PAGE));
            (page + from % PAGE, (to - from) as usize)
        })
    }
}
