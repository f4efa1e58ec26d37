//! Applies commits within a transaction, and keeps the account of what they use.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry::{Occupied, Vacant};

use redb::{ReadableTable, Table, WriteTransaction};

use super::entry::{Entry, SPACE_CHARGE, charge, cut};
use super::schema::{LANES, Names, SPACES};
use crate::body::{Body, Stop};
use crate::error::Result;
use crate::protocol::{Change, Refusal, Space};

/// A table and its indexes are changed by turns.
const MOST_OPEN_SPACES: usize = 128;

type Bytes = &'static [u8];

/// After a refusal, the transaction must be given up.
pub struct Edit<'t> {
    transaction: &'t WriteTransaction,
    lanes: Table<'t, u16, u64>,
    spaces: Table<'t, u64, u64>,
    open: BTreeMap<Space, OpenSpace<'t>>,
    /// The charges of the spaces that are not open.
    pub used: u64,
    pub changes: u64,
    pub has_dropped: bool,
}

impl<'t> Edit<'t> {
    pub fn new(transaction: &'t WriteTransaction, used: u64) -> Result<Self> {
        Ok(Self {
            transaction,
            lanes: transaction.open_table(LANES)?,
            spaces: transaction.open_table(SPACES)?,
            open: BTreeMap::new(),
            used,
            changes: 0,
            has_dropped: false,
        })
    }

    /// A commit that uses more must end within `most`.
    pub fn apply(&mut self, body: &Body, most: u64) -> Result<(), Stop> {
        let before = self.used;
        body.each(|index, change| {
            match change {
                Change::Put(at, value) => _ = self.space(at.space)?.put(at.key, value)?,
                Change::Insert(at, value) => {
                    if self.space(at.space)?.put(at.key, value)? {
                        return Err(Refusal::Exists(index).into());
                    }
                }
                Change::Delete(at) => self.space(at.space)?.delete(at.key)?,
                Change::Drop(space) => {
                    self.space(space)?.charged = 0;
                    self.close(space)?;
                    self.has_dropped = true;
                }
            }
            Ok(())
        })?;
        self.close_all()?;
        if self.used > most.max(before) {
            return Err(Refusal::Full.into());
        }
        self.changes += u64::from(body.head.changes);
        self.lanes.insert(body.head.lane, body.head.serial)?;
        Ok(())
    }

    fn space(&mut self, space: Space) -> Result<&mut OpenSpace<'t>> {
        if self.open.len() >= MOST_OPEN_SPACES && !self.open.contains_key(&space) {
            self.close_all()?;
        }
        let vacant = match self.open.entry(space) {
            Occupied(open) => return Ok(open.into_mut()),
            Vacant(vacant) => vacant,
        };
        let charged = self.spaces.get(space.0)?;
        let charged = charged.map_or(0, |it| it.value());
        self.used -= charged;
        let names = Names::of(space);
        Ok(vacant.insert(OpenSpace {
            transaction: self.transaction,
            entries: self.transaction.open_table(names.entries())?,
            pieces: None,
            names,
            charged: charged.saturating_sub(SPACE_CHARGE),
        }))
    }

    /// A space with no entries leaves nothing behind.
    fn close(&mut self, space: Space) -> Result<()> {
        let Some(open) = self.open.remove(&space) else {
            return Ok(());
        };
        drop((open.entries, open.pieces));
        if open.charged == 0 {
            self.transaction.delete_table(open.names.entries())?;
            self.transaction.delete_table(open.names.pieces())?;
            self.spaces.remove(space.0)?;
        } else {
            self.used += SPACE_CHARGE + open.charged;
            self.spaces.insert(space.0, SPACE_CHARGE + open.charged)?;
        }
        Ok(())
    }

    fn close_all(&mut self) -> Result<()> {
        while let Some(&space) = self.open.keys().next() {
            self.close(space)?;
        }
        Ok(())
    }
}

struct OpenSpace<'t> {
    transaction: &'t WriteTransaction,
    names: Names,
    entries: Table<'t, Bytes, Bytes>,
    pieces: Option<Table<'t, u64, Bytes>>,
    /// For its entries.
    charged: u64,
}

impl<'t> OpenSpace<'t> {
    /// Says whether the key was there.
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<bool> {
        let (mut tail, mut first) = (value, 0);
        if cut(value.len()).next().is_some() {
            let pieces = self.pieces()?;
            first = pieces.last()?.map_or(0, |(last, _)| last.value() + 1);
            for (number, length) in (first..).zip(cut(value.len())) {
                pieces.insert(number, &tail[..length])?;
                tail = &tail[length..];
            }
        }
        let entry = Entry::new(value.len(), first, tail).to_bytes();
        self.charged += charge(key, value.len());
        let old = self.entries.insert(key, &*entry)?;
        let old = old.map(|it| it.value().to_vec());
        self.release(key, old)
    }

    fn delete(&mut self, key: &[u8]) -> Result<()> {
        let old = self.entries.remove(key)?.map(|it| it.value().to_vec());
        self.release(key, old).map(drop)
    }

    /// Says whether there was anything to release.
    fn release(&mut self, key: &[u8], stored: Option<Vec<u8>>) -> Result<bool> {
        if let Some(stored) = &stored {
            let entry = Entry::parse(stored)?;
            self.charged -= charge(key, entry.length());
            for number in entry.pieces() {
                self.pieces()?.remove(number)?;
            }
        }
        Ok(stored.is_some())
    }

    fn pieces(&mut self) -> Result<&mut Table<'t, u64, Bytes>> {
        Ok(match &mut self.pieces {
            Some(pieces) => pieces,
            none => none.insert(self.transaction.open_table(self.names.pieces())?),
        })
    }
}
