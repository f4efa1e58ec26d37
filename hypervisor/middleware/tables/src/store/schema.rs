//! The tables of the redb database.

use redb::{ReadableTable, Table, TableDefinition};

use crate::error::{Error, Result};
use crate::protocol::Space;

/// One row: see [`State`].
pub const STATE: TableDefinition<(), StateRow> = TableDefinition::new("state");
/// Each lane's last applied serial.
pub const LANES: TableDefinition<u16, u64> = TableDefinition::new("lanes");
/// What each space that has entries is charged.
pub const SPACES: TableDefinition<u64, u64> = TableDefinition::new("spaces");

/// From a key to an [`Entry`](super::Entry).
pub type Entries<'a> = TableDefinition<'a, &'static [u8], &'static [u8]>;
/// From a number to a piece of a long value.
pub type Pieces<'a> = TableDefinition<'a, u64, &'static [u8]>;

type StateRow = (Option<u64>, u64, u64, u64);

/// The names of a space's two tables.
pub struct Names(String);

impl Names {
    const SUFFIX: &str = ".pieces";

    pub fn of(space: Space) -> Self {
        Self(format!("{:016x}{}", space.0, Self::SUFFIX))
    }

    pub fn entries(&self) -> Entries<'_> {
        TableDefinition::new(self.0.trim_end_matches(Self::SUFFIX))
    }

    pub fn pieces(&self) -> Pieces<'_> {
        TableDefinition::new(&self.0)
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct State {
    pub claim: Option<u64>,
    /// The charges of all spaces together.
    pub used: u64,
    /// How many groups of commits have been written.
    pub sequence: u64,
    /// Marks the journal's records since the last checkpoint. It is random, and kept from the guest,
    /// so nothing that it has sent can pass for a record.
    pub epoch: u64,
}

impl State {
    pub fn load(table: &impl ReadableTable<(), StateRow>) -> Result<Self> {
        let row = table.get(())?;
        let row = row.ok_or_else(|| Error::damaged("the database has lost its state"))?;
        let (claim, used, sequence, epoch) = row.value();
        Ok(Self {
            claim,
            used,
            sequence,
            epoch,
        })
    }

    pub fn save(&self, table: &mut Table<'_, (), StateRow>) -> Result<()> {
        table.insert((), (self.claim, self.used, self.sequence, self.epoch))?;
        Ok(())
    }
}
