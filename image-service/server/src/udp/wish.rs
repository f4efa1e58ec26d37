//! What a node wants of one object, however often it has asked.
//!
//! A node that waits long suspects a path that drops long datagrams, and asks for short ones under
//! a new tag. To answer both requests would double the load of a service that is behind already.
//! To answer only the second would confirm the suspicion. So the first gets one fragment.

use lostwax_wire::{Blob, Error, Fetch, Fragment, Tag};

#[derive(Clone, Copy)]
pub struct Wish {
    pub tag: Tag,
    pub fetch: Fetch,
    /// The request for longer fragments that this one has replaced.
    doubted: Option<(Tag, Fetch)>,
}

impl Wish {
    pub fn new(tag: Tag, fetch: Fetch) -> Self {
        Self {
            tag,
            fetch,
            doubted: None,
        }
    }

    /// `older` is of the same session.
    pub fn replaces(&self, older: &Self) -> bool {
        self.fetch.object == older.fetch.object
            && (self.tag == older.tag || self.fetch.fragment_bytes < older.fetch.fragment_bytes)
    }

    pub fn inherit(&mut self, older: Self) {
        let shortened = (older.tag != self.tag).then_some((older.tag, older.fetch));
        self.doubted = self.doubted.or(older.doubted).or(shortened);
    }

    /// The fragments to send under each tag.
    pub fn answers<'a>(
        &self,
        blob: &'a Blob,
    ) -> Result<impl Iterator<Item = (Tag, impl Iterator<Item = Fragment<'a>>)>, Error> {
        let answer = |tag, fetch: Fetch, most| {
            let fragments = fetch.fragments(blob.encoding, &blob.bytes);
            fragments.map(|fragments| (tag, fragments.take(most)))
        };
        let proof = self.doubted.and_then(|(tag, it)| answer(tag, it, 1).ok());
        let whole = answer(self.tag, self.fetch, usize::MAX)?;
        Ok(proof.into_iter().chain([whole]))
    }
}

#[cfg(test)]
mod tests {
    use lostwax_wire::{CHUNK_BYTES, ChunkIndex, Encoding, Object};

    use super::*;

    fn wish(tag: u64, chunk: u64, fragment_bytes: u16) -> Wish {
        let fetch = Fetch {
            object: Object::Chunk(ChunkIndex(chunk)),
            wanted: u64::MAX,
            fragment_bytes,
            urgent: false,
        };
        Wish::new(Tag(tag), fetch)
    }

    /// How many fragments each tag gets once all these requests have come.
    fn answers(requests: &[Wish]) -> Vec<(u64, usize)> {
        let merged = requests.iter().copied().reduce(|older, mut newer| {
            assert!(newer.replaces(&older));
            newer.inherit(older);
            newer
        });
        let blob = Blob {
            encoding: Encoding::Raw,
            bytes: vec![0; CHUNK_BYTES],
        };
        let merged = merged.unwrap();
        let answers = merged.answers(&blob).unwrap();
        answers.map(|(Tag(tag), it)| (tag, it.count())).collect()
    }

    #[test]
    fn a_node_that_doubts_the_path_gets_its_object_once_and_one_long_fragment() {
        let (long, short) = (wish(1, 7, 8192), wish(2, 7, 1024));
        assert_eq!(answers(&[long, long]), [(1, 8)]);
        assert_eq!(answers(&[long, short, short]), [(1, 1), (2, 64)]);
    }

    #[test]
    fn another_object_or_a_second_fetch_replaces_nothing() {
        assert!(!wish(2, 8, 1024).replaces(&wish(1, 7, 8192)));
        assert!(!wish(2, 7, 8192).replaces(&wish(1, 7, 8192)));
    }
}
