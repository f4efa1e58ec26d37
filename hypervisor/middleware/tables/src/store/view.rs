//! One state of the store, to read.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Bound::{Excluded, Included, Unbounded};

use redb::{
    AccessGuard, Range, ReadOnlyTable, ReadTransaction, ReadableTable, ReadableTableMetadata,
    TableError,
};

use super::Entry;
use super::schema::Names;
use crate::error::{Error, Result};
use crate::protocol::{Bounds, Space};

type Bytes = &'static [u8];

pub struct View(pub(super) ReadTransaction);

impl View {
    pub fn space(&self, name: Space) -> Result<SpaceView<'_>> {
        let entries = match self.0.open_table(Names::of(name).entries()) {
            Err(TableError::TableDoesNotExist(_)) => None,
            table => Some(table?),
        };
        Ok(SpaceView {
            view: self,
            name,
            entries,
            pieces: OnceCell::new(),
        })
    }
}

pub struct SpaceView<'a> {
    view: &'a View,
    name: Space,
    entries: Option<ReadOnlyTable<Bytes, Bytes>>,
    pieces: OnceCell<ReadOnlyTable<u64, Bytes>>,
}

impl SpaceView<'_> {
    pub fn name(&self) -> Space {
        self.name
    }

    pub fn entries(&self) -> Result<u64> {
        Ok(self.entries.as_ref().map_or(Ok(0), |it| it.len())?)
    }

    /// What it returns is an [`Entry`].
    pub fn get(&self, key: &[u8]) -> Result<Option<AccessGuard<'_, Bytes>>> {
        Ok(self.entries.as_ref().map_or(Ok(None), |it| it.get(key))?)
    }

    /// From keys to [`Entry`]s, unless it is plain that there are none.
    pub fn range(&self, bounds: Bounds<'_>) -> Result<Option<Range<'_, Bytes, Bytes>>> {
        let Bounds { lower, upper } = bounds;
        let is_open = upper.is_none_or(|upper| lower < upper);
        let bounds = (Included(lower), upper.map_or(Unbounded, Excluded));
        let entries = self.entries.as_ref().filter(|_| is_open);
        Ok(entries.map(|it| it.range(bounds)).transpose()?)
    }

    pub fn value<'e>(&self, entry: Entry<'e>) -> Result<Cow<'e, [u8]>> {
        if entry.is_whole() {
            return Ok(entry.tail.into());
        }
        let mut value = Vec::new();
        self.append(entry, &mut value).map(|()| value.into())
    }

    pub fn append(&self, entry: Entry<'_>, to: &mut Vec<u8>) -> Result<()> {
        let end = to.len() + entry.length();
        if !entry.is_whole() {
            for piece in self.pieces()?.range(entry.pieces())? {
                to.extend_from_slice(piece?.1.value());
            }
        }
        to.extend_from_slice(entry.tail);
        let damaged = || Error::damaged("a value has lost a piece");
        (to.len() == end).then_some(()).ok_or_else(damaged)
    }

    fn pieces(&self) -> Result<&ReadOnlyTable<u64, Bytes>> {
        if let Some(pieces) = self.pieces.get() {
            return Ok(pieces);
        }
        let pieces = self.view.0.open_table(Names::of(self.name).pieces())?;
        Ok(self.pieces.get_or_init(|| pieces))
    }
}
