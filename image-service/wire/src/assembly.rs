//! Putting an object's fragments back together.

use alloc::vec::Vec;

#[cfg(not(target_os = "uefi"))]
use blake3::hash as digest;
#[cfg(target_os = "uefi")]
use lostwax_vector::hash as digest;

use crate::multicast::Listing;
use crate::{Blob, CHUNK_BYTES, ChunkIndex, Encoding, Error, Fetch, Fragment, Object};

/// Collects the fragments of one [`Fetch`], and keeps it asking for the rest.
pub(crate) struct Assembly {
    pub fetch: Fetch,
    /// Its bytes grow as they come, which spares a pass of zeros.
    blob: Option<Blob>,
    total_bytes: usize,
    /// What the whole must hash to, if its fragments may be anyone's.
    hash: Option<[u8; 32]>,
}

impl Assembly {
    pub fn new(fetch: Fetch) -> Self {
        Self {
            fetch,
            blob: None,
            total_bytes: 0,
            hash: None,
        }
    }

    /// For a chunk that comes from a multicast group.
    pub fn listed(fetch: Fetch, listing: &Listing) -> Option<Self> {
        let total = listing.bytes as usize;
        (1..=CHUNK_BYTES).contains(&total).then(|| {
            let mut assembly = Self::new(fetch);
            assembly.begin(listing.encoding, total);
            assembly.hash = Some(listing.hash);
            assembly
        })
    }

    pub fn chunk(&self) -> Option<ChunkIndex> {
        match self.fetch.object {
            Object::Chunk(chunk) => Some(chunk),
            Object::Holes { .. } | Object::Profile | Object::Rules { .. } => None,
        }
    }

    /// Whether a fragment from a group may be added: it fits the listing, and will be checked.
    pub fn expects(&self, fragment: &Fragment<'_>) -> bool {
        self.hash.is_some() && self.is_of_the_same(fragment)
    }

    /// How many fragments it has, and how many there are. None if it has started over.
    pub fn progress(&self) -> Option<(usize, usize)> {
        let all = self.fragments(self.total_bytes);
        let has_begun = self.blob.is_some();
        has_begun.then(|| (all - self.fetch.wanted.count_ones() as usize, all))
    }

    /// Forgets the fragments, and with them the need for a hash.
    pub fn start_over(&mut self) {
        let wanted = u64::MAX;
        *self = Self::new(Fetch {
            wanted,
            ..self.fetch
        });
    }

    /// Adds a fragment, and returns the object if that was the last one missing. An object with
    /// the wrong hash is [`Error::Forged`], and starts over.
    pub fn add(&mut self, fragment: &Fragment<'_>) -> Result<Option<Blob>, Error> {
        let size = usize::from(self.fetch.fragment_bytes);
        let total = fragment.total_bytes as usize;
        let start = usize::from(fragment.index) * size;
        if total > CHUNK_BYTES || start >= total || fragment.bytes.len() != size.min(total - start)
        {
            return Err(Error::Malformed);
        }
        // The first fragment, or one of another encoding, which cannot be mixed with the rest.
        if !self.is_of_the_same(fragment) {
            self.begin(fragment.encoding, total);
        }
        if let Some(Blob { bytes, .. }) = &mut self.blob {
            match bytes.get_mut(start..start + fragment.bytes.len()) {
                Some(gap) => gap.copy_from_slice(fragment.bytes),
                None => {
                    bytes.resize(start, 0);
                    bytes.extend_from_slice(fragment.bytes);
                }
            }
        }
        self.fetch.wanted &= !(1 << fragment.index);
        let blob = self.blob.take_if(|_| self.fetch.wanted == 0);
        if let (Some(blob), Some(hash)) = (&blob, self.hash)
            && digest(&blob.bytes) != hash
        {
            self.start_over();
            return Err(Error::Forged);
        }
        Ok(blob)
    }

    fn is_of_the_same(&self, fragment: &Fragment<'_>) -> bool {
        self.blob.as_ref().is_some_and(|blob| {
            blob.encoding == fragment.encoding && self.total_bytes == fragment.total_bytes as usize
        })
    }

    fn begin(&mut self, encoding: Encoding, total: usize) {
        self.fetch.wanted = u64::MAX >> (u64::BITS as usize - self.fragments(total));
        self.total_bytes = total;
        let bytes = Vec::with_capacity(total);
        (self.blob, self.hash) = (Some(Blob { encoding, bytes }), None);
    }

    fn fragments(&self, total: usize) -> usize {
        total.div_ceil(self.fetch.fragment_bytes.into())
    }
}
