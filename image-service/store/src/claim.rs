//! A lock and an address for callers that want a folder to themselves. Replicas take no notice of
//! either, so the lock keeps out only those who ask for it.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::backend::{At, private_file};
use crate::{Error, Store, document, is_remote};

const LOCK: &str = "server.lock";
const SERVER_KEY: &str = "server";

/// At most one is held on a store.
pub struct Claim {
    _lock: File,
}

#[derive(Serialize, Deserialize)]
struct Server {
    wire: SocketAddr,
}

impl Store {
    /// Refuses other claims for as long as this one is kept. Only a folder can be claimed.
    #[deprecated = "any number of replicas may serve a store, and none claims it"]
    pub fn claim(&self) -> Result<Claim, Error> {
        let path = self.location.join(LOCK);
        if is_remote(&self.location) {
            let cause = ErrorKind::Unsupported.into();
            return Err(Error::Io { path, cause });
        }
        let file = private_file(&path)?;
        match file.try_lock() {
            Ok(()) => Ok(Claim { _lock: file }),
            Err(TryLockError::WouldBlock) => Err(Error::Claimed(self.location.to_path_buf())),
            Err(TryLockError::Error(error)) => Err(error).at(&path),
        }
    }

    /// Tells other processes where the claim's holder takes datagrams.
    #[deprecated = "replicas do not read it"]
    pub fn announce(&self, _: &Claim, wire: SocketAddr) -> Result<(), Error> {
        self.backend
            .put(SERVER_KEY, &document::encode(&Server { wire }))
    }

    /// What was last announced, which holds only while the store is claimed.
    #[deprecated = "replicas do not write it"]
    pub fn server_address(&self) -> Result<Option<SocketAddr>, Error> {
        Ok(self.document(SERVER_KEY)?.map(|Server { wire }| wire))
    }
}

#[cfg(test)]
#[allow(deprecated, reason = "they must keep working")]
mod tests {
    use super::*;

    #[test]
    fn a_folder_has_one_claim_at_a_time() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::create(folder.path()).unwrap();
        let claim = store.claim().unwrap();
        assert!(matches!(store.claim(), Err(Error::Claimed(_))));
        let wire: SocketAddr = "192.0.2.1:7470".parse().unwrap();
        store.announce(&claim, wire).unwrap();
        assert_eq!(store.server_address().unwrap(), Some(wire));
    }
}
