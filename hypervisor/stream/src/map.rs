//! The fill map: which chunks are on the disk, in memory and in its stored form.
//!
//! Stored bits are only ever set. So the union of any valid copies is a truthful map, and the copies
//! need no sequence numbers. The bit after the last slot says that the tables are published.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::mem;
use core::ops::Range;

use crc::{CRC_32_ISCSI, Crc};
use lostwax_wire::{DeploymentId, Slot};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::bitmap::{Bitmap, set_bits};

pub(crate) const PAGE_BYTES: usize = 4096;

const MAGIC: [u8; 4] = *b"LWFM";
const VERSION: u32 = 1;
const WORDS_PER_PAGE: usize = 508;
const BITS_PER_PAGE: u64 = WORDS_PER_PAGE as u64 * u64::BITS as u64;
const CRC32C: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PageIndex(pub usize);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MapCopy {
    First,
    Second,
}

pub(crate) fn pages_for(slots: u64) -> usize {
    (slots + 1).div_ceil(BITS_PER_PAGE) as usize
}

/// The page whose last bit in use says that the tables are published.
pub(crate) fn last_page(slots: u64) -> PageIndex {
    PageIndex(pages_for(slots) - 1)
}

/// What one stored copy of the [`last_page`] says of the tables.
pub(crate) fn says_published(
    deployment: DeploymentId,
    slots: u64,
    bytes: &[u8],
) -> Result<bool, PageError> {
    let page = Page::parse(deployment, last_page(slots), bytes)?;
    let bit = slots % BITS_PER_PAGE;
    Ok(set_bits(bit..bit + 1, |n| page.words[n].get())
        .next()
        .is_some())
}

/// A page of the map as stored. Each stands alone, so a commit writes only those that changed.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(crate) struct Page {
    magic: [u8; 4],
    version: U32,
    deployment: [u8; 16],
    index: U32,
    words: [U64; WORDS_PER_PAGE],
    /// Of all that comes before.
    checksum: U32,
}

const _: () = assert!(size_of::<Page>() == PAGE_BYTES);

impl Page {
    pub fn index(&self) -> PageIndex {
        PageIndex(self.index.get() as usize)
    }

    fn parse(deployment: DeploymentId, index: PageIndex, bytes: &[u8]) -> Result<&Self, PageError> {
        let (page, _) = Self::ref_from_prefix(bytes).map_err(|_| PageError::Missing)?;
        if page.magic != MAGIC {
            Err(PageError::Missing)
        } else if page.checksum.get() != page.expected_checksum() {
            Err(PageError::Damaged)
        } else if page.version.get() != VERSION {
            Err(PageError::Version(page.version.get()))
        } else if page.deployment != deployment.0 || page.index() != index {
            Err(PageError::Foreign)
        } else {
            Ok(page)
        }
    }

    fn expected_checksum(&self) -> u32 {
        CRC32C.checksum(&self.as_bytes()[..mem::offset_of!(Self, checksum)])
    }
}

/// Why a stored page cannot be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum PageError {
    #[error("it is missing")]
    Missing,
    #[error("it is damaged")]
    Damaged,
    #[error("the disk cannot read it")]
    Unreadable,
    #[error("it belongs to another deployment")]
    Foreign,
    #[error("it is of format version {0}, from a later release")]
    Version(u32),
}

/// Which slots a search is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Any,
    Data,
    Holes,
}

pub(crate) struct FillMap {
    deployment: DeploymentId,
    slots: u64,
    /// The slots that are all zeros in the view.
    holes: Bitmap,
    filled: Bitmap,
    filled_slots: u64,
    /// What both stored copies are known to say.
    durable: Bitmap,
    dirty: BTreeSet<PageIndex>,
}

impl FillMap {
    /// An empty map, all of which has yet to be stored.
    pub fn new(deployment: DeploymentId, slots: u64, holes: Bitmap) -> Self {
        let pages = pages_for(slots);
        Self {
            deployment,
            slots,
            holes,
            filled: Bitmap::new(pages as u64 * BITS_PER_PAGE),
            filled_slots: 0,
            durable: Bitmap::new(pages as u64 * BITS_PER_PAGE),
            dirty: (0..pages).map(PageIndex).collect(),
        }
    }

    pub fn unfilled(&self, slots: Range<u64>, kind: Kind) -> impl Iterator<Item = Slot> {
        set_bits(slots, move |n| !self.filled.words[n] & self.mask(kind, n))
    }

    pub fn not_durable(&self, slots: Range<u64>, kind: Kind) -> impl Iterator<Item = Slot> {
        set_bits(slots, move |n| !self.durable.words[n] & self.mask(kind, n))
    }

    pub fn is_hole(&self, slot: Slot) -> bool {
        self.holes.get(slot)
    }

    pub fn filled_slots(&self) -> u64 {
        self.filled_slots
    }

    pub fn is_filled(&self, slot: Slot) -> bool {
        self.filled.get(slot)
    }

    pub fn is_durable(&self, slot: Slot) -> bool {
        self.durable.get(slot)
    }

    pub fn is_full(&self) -> bool {
        self.filled_slots == self.slots
    }

    pub fn is_dirty(&self) -> bool {
        !self.dirty.is_empty()
    }

    pub fn mark_filled(&mut self, slot: Slot) {
        self.filled_slots += u64::from(!self.is_filled(slot));
        self.mark(slot);
    }

    pub fn is_published(&self) -> bool {
        self.durable.get(Slot(self.slots))
    }

    /// [`is_published`](Self::is_published) follows after the next commit.
    pub fn mark_published(&mut self) {
        self.mark(Slot(self.slots));
    }

    pub fn is_marked_published(&self) -> bool {
        self.filled.get(Slot(self.slots))
    }

    /// Takes back every bit but those of the stored map, and of pages whose chunks were flushed.
    pub fn forget_unflushed(&mut self, flushed: &[Page]) {
        self.filled.words.copy_from_slice(&self.durable.words);
        flushed
            .iter()
            .for_each(|page| merge(&mut self.filled, page));
        self.recount();
    }

    /// The pages that changed since the last call, as they are now.
    pub fn take_dirty(&mut self) -> Vec<Page> {
        let dirty = mem::take(&mut self.dirty);
        dirty.into_iter().map(|index| self.page(index)).collect()
    }

    /// Both copies of this page are durable.
    pub fn stored(&mut self, page: &Page) {
        merge(&mut self.durable, page);
    }

    /// Adds what a stored page says. The page stays dirty, which repairs a stale or torn copy.
    pub fn load(&mut self, index: PageIndex, bytes: &[u8]) -> Result<(), PageError> {
        let page = Page::parse(self.deployment, index, bytes)?;
        if self.has_stray_bits(page) {
            return Err(PageError::Damaged);
        }
        merge(&mut self.filled, page);
        Ok(())
    }

    pub fn write_page(&self, index: PageIndex, buffer: &mut [u8]) {
        buffer[..PAGE_BYTES].copy_from_slice(self.page(index).as_bytes());
    }

    /// Call after the last [`load`](Self::load).
    pub fn finish_loading(&mut self) -> Result<(), PageError> {
        self.recount();
        match self.is_marked_published() && !self.is_full() {
            true => Err(PageError::Damaged),
            false => Ok(()),
        }
    }

    fn recount(&mut self) {
        self.filled_slots = self.filled.count() - u64::from(self.is_marked_published());
    }

    fn has_stray_bits(&self, page: &Page) -> bool {
        let used = self.slots + 1 - page.index().0 as u64 * BITS_PER_PAGE;
        let mut stray = set_bits(used..BITS_PER_PAGE, |n| page.words[n].get());
        stray.next().is_some()
    }

    fn mask(&self, kind: Kind, word: usize) -> u64 {
        match kind {
            Kind::Any => u64::MAX,
            Kind::Data => !self.holes.words[word],
            Kind::Holes => self.holes.words[word],
        }
    }

    fn mark(&mut self, bit: Slot) {
        self.filled.set(bit);
        let page = PageIndex((bit.0 / BITS_PER_PAGE) as usize);
        self.dirty.insert(page);
    }

    fn page(&self, PageIndex(index): PageIndex) -> Page {
        let words = &self.filled.words[index * WORDS_PER_PAGE..];
        let mut page = Page {
            magic: MAGIC,
            version: VERSION.into(),
            deployment: self.deployment.0,
            index: (index as u32).into(),
            words: core::array::from_fn(|n| words[n].into()),
            checksum: 0.into(),
        };
        page.checksum = page.expected_checksum().into();
        page
    }
}

fn merge(bitmap: &mut Bitmap, page: &Page) {
    let words = &mut bitmap.words[page.index().0 * WORDS_PER_PAGE..];
    for (word, stored) in words.iter_mut().zip(&page.words) {
        *word |= stored.get();
    }
}
