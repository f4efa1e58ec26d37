//! Names that say enough about each deployment to list a page without reading years of records.
//!
//! The index is derived from the records, and written after them. Whoever finds it wrong mends it.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, UNIX_EPOCH};

use lostwax_wire::{DeploymentId, State};
use serde::Deserialize;

use crate::{Deployment, Error, Marker, Store};

const LIVE: &str = "live";
const REVOKED: &str = "revoked";

/// Of a place as text: the time, a hyphen and the id.
const PLACE_BYTES: usize = 20 + 1 + 32;

/// A place in the order of deployments, the oldest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Place {
    created_ns: u128,
    pub id: DeploymentId,
}

#[derive(Debug, thiserror::Error)]
#[error("it must be the `next` of an earlier page")]
pub struct PlaceError;

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:020}-{}", self.created_ns, self.id)
    }
}

impl FromStr for Place {
    type Err = PlaceError;

    fn from_str(text: &str) -> Result<Self, PlaceError> {
        let place = text.split_once('-').and_then(|(ns, id)| Self::of(id, ns));
        place
            .filter(|it| it.to_string() == text && text.len() == PLACE_BYTES)
            .ok_or(PlaceError)
    }
}

impl TryFrom<String> for Place {
    type Error = PlaceError;

    fn try_from(text: String) -> Result<Self, PlaceError> {
        text.parse()
    }
}

impl Place {
    fn of(id: &str, created_ns: &str) -> Option<Self> {
        Some(Self {
            created_ns: created_ns.parse().ok()?,
            id: id.parse().ok()?,
        })
    }
}

/// A short hash of a node's label. Two labels may have the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NodeHash(u32);

impl NodeHash {
    pub fn of(node: &str) -> Self {
        Self(crc32fast::hash(node.as_bytes()))
    }
}

impl Deployment {
    pub fn place(&self) -> Place {
        let age = self.created.duration_since(UNIX_EPOCH);
        Place {
            created_ns: age.unwrap_or(Duration::ZERO).as_nanos(),
            id: self.id,
        }
    }

    fn revoked_key(&self) -> String {
        let NodeHash(node) = NodeHash::of(&self.node);
        let Place { created_ns, id } = self.place();
        format!("{REVOKED}/{id}.{created_ns}.{node:08x}")
    }
}

fn live_key(id: DeploymentId) -> String {
    format!("{LIVE}/{id}")
}

impl Store {
    /// Makes the index say what the record does.
    pub fn index_deployment(&self, record: &Deployment) -> Result<(), Error> {
        let (live, revoked) = (live_key(record.id), record.revoked_key());
        let (right, wrong) = match record.lifecycle.state() {
            State::Revoked => (revoked, live),
            _ => (live, revoked),
        };
        self.create_document(&right, &Marker {})?;
        self.delete_document(&wrong).map(drop)
    }

    /// For a deployment whose record is gone.
    pub fn unindex_live(&self, id: DeploymentId) -> Result<(), Error> {
        self.delete_document(&live_key(id)).map(drop)
    }

    /// The deployments that the index has as not revoked, in the order of their ids.
    pub fn live_ids(&self) -> Result<Vec<DeploymentId>, Error> {
        self.list(LIVE)
    }

    /// Those that it has as revoked.
    pub fn revoked_places(&self) -> Result<Vec<(Place, NodeHash)>, Error> {
        let parse = |name: String| {
            let (id, rest) = name.split_once('.')?;
            let (created_ns, node) = rest.split_once('.')?;
            let node = u32::from_str_radix(node, 16).ok()?;
            Some((Place::of(id, created_ns)?, NodeHash(node)))
        };
        Ok(self.list(REVOKED)?.into_iter().filter_map(parse).collect())
    }

    pub(crate) fn index_new(&self, record: &Deployment) -> Result<(), Error> {
        let created = self.create_document(&live_key(record.id), &Marker {});
        created.map(drop)
    }

    pub(crate) fn unindex(&self, record: &Deployment) -> Result<(), Error> {
        self.unindex_live(record.id)?;
        self.delete_document(&record.revoked_key()).map(drop)
    }
}
