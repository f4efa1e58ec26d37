//! The files that describe a run.

use std::fs;
use std::path::Path;

use lostwax_wire::{Blob, CHUNK_BYTES, ChunkIndex, Credentials, Encoding};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::Error;

fn unusable<E: ToString>(path: &Path) -> impl Fn(E) -> Error {
    move |cause| Error::Input(path.into(), cause.to_string())
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let text = fs::read(path).map_err(unusable(path))?;
    serde_json::from_slice(&text).map_err(unusable(path))
}

/// Reads a JSON list of deployments, as `POST /v1/deployments` answers them.
pub fn read_roster(path: &Path) -> Result<Vec<Credentials>, Error> {
    #[derive(Deserialize)]
    struct Deployment {
        id: String,
        key: String,
    }

    let deployments: Vec<Deployment> = read_json(path)?;
    if deployments.is_empty() {
        return Err(unusable(path)("it lists no deployment"));
    }
    let parse = |Deployment { id, key }| {
        Ok(Credentials {
            deployment: id.parse().map_err(unusable(path))?,
            key: key.parse().map_err(unusable(path))?,
        })
    };
    deployments.into_iter().map(parse).collect()
}

/// The raw image, in memory. A disk view differs from it in the chunks with a partition table.
pub struct Reference(Vec<u8>);

impl Reference {
    pub fn load(path: &Path) -> Result<Self, Error> {
        fs::read(path).map(Self).map_err(unusable(path))
    }

    pub fn size(&self) -> u64 {
        self.0.len() as u64
    }

    pub fn check(&self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        let rest = self.0.get(offset as usize..);
        let same = rest.is_some_and(|rest| rest.starts_with(bytes));
        same.then_some(()).ok_or(Error::WrongData(offset))
    }

    pub fn check_chunk(&self, index: ChunkIndex, blob: &Blob) -> Result<(), Error> {
        if blob.encoding == Encoding::Raw && blob.bytes.len() == CHUNK_BYTES {
            return self.check(index.offset(), &blob.bytes);
        }
        let mut plain = [0; CHUNK_BYTES];
        let decoded = blob.decode(&mut plain);
        decoded.map_err(|_| Error::WrongData(index.offset()))?;
        self.check(index.offset(), &plain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_bit_a_short_chunk_or_one_past_the_end_is_noticed() {
        let reference = Reference(vec![7; 2 * CHUNK_BYTES]);
        let passes = |index, blob: &Blob| reference.check_chunk(ChunkIndex(index), blob).is_ok();
        let raw = |bytes: &[u8]| Blob {
            encoding: Encoding::Raw,
            bytes: bytes.into(),
        };
        let mut chunk = [7; CHUNK_BYTES];
        assert!(passes(1, &raw(&chunk)) && passes(1, &Blob::encode(&chunk)));
        assert!(!passes(2, &raw(&chunk)));
        assert!(!passes(1, &raw(&chunk[1..])));
        chunk[CHUNK_BYTES - 1] ^= 1;
        assert!(!passes(1, &raw(&chunk)) && !passes(1, &Blob::encode(&chunk)));
    }
}
