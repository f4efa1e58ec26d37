//! Boot profiles: the chunks that an image's boot uses, so that later boots can fetch them ahead.

use serde::{Deserialize, Serialize};

use crate::{CHUNK_BYTES, ChunkIndex};

/// As many as one [`Object::Profile`](crate::Object::Profile) holds.
pub const MAX_PROFILE_CHUNKS: usize = CHUNK_BYTES / size_of::<u32>();

/// As many as fit one [`Request::Trace`](crate::Request::Trace).
pub const MAX_TRACE_CHUNKS: usize = 200;

const PADDING: u32 = u32::MAX;

/// What this boot is to do about the image's profile.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Profile {
    #[default]
    None,
    Record,
    Fetch,
}

/// The bytes of an [`Object::Profile`](crate::Object::Profile). What does not fit is left out.
pub fn encode_profile(chunks: &[u32]) -> [u8; CHUNK_BYTES] {
    let mut object = [0; CHUNK_BYTES];
    let entries = chunks.iter().copied().chain(core::iter::repeat(PADDING));
    for (bytes, entry) in object.as_chunks_mut().0.iter_mut().zip(entries) {
        *bytes = entry.to_le_bytes();
    }
    object
}

/// A profile's chunks, in the order of their first use.
pub fn decode_profile(object: &[u8; CHUNK_BYTES]) -> impl Iterator<Item = ChunkIndex> + '_ {
    let entries = object.as_chunks().0.iter().copied().map(u32::from_le_bytes);
    let chunks = entries.take_while(|&entry| entry != PADDING);
    chunks.map(|entry| ChunkIndex(entry.into()))
}
