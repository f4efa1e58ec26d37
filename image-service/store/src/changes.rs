//! The list of the records that changed last, so that one read tells a replica which of its copies
//! are out of date.

use std::collections::{HashSet, VecDeque};

use lostwax_wire::DeploymentId;
use serde::{Deserialize, Serialize};

use crate::document::as_text;
use crate::{Error, RunId, Store};

const KEY: &str = "changes";

/// Far more than a rack's deployments make in the second between two reads.
const KEPT: usize = 1024;

#[derive(Clone, Serialize, Deserialize)]
struct Changes {
    /// Tells this list from one that was lost.
    epoch: RunId,
    /// Of all that were ever added.
    count: u64,
    /// The newest first.
    latest: VecDeque<Changed>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Changed(#[serde(with = "as_text")] DeploymentId);

/// How far a reader has come. The default is the start of a store that has had no change.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ChangeCursor {
    epoch: Option<RunId>,
    count: u64,
}

/// Which records have changed.
#[derive(Debug, PartialEq, Eq)]
pub enum News {
    Of(HashSet<DeploymentId>),
    /// The list does not reach back that far, so any may have.
    Gap,
}

impl Store {
    /// Call it after the records were written.
    pub fn announce_changes(&self, ids: &[DeploymentId]) -> Result<(), Error> {
        let epoch = RunId::draw()?;
        self.renew_document(KEY, |old| {
            let mut changes = old.unwrap_or(Changes {
                epoch,
                count: 0,
                latest: VecDeque::new(),
            });
            for &id in ids {
                changes.latest.push_front(Changed(id));
            }
            changes.latest.truncate(KEPT);
            changes.count += ids.len() as u64;
            changes
        })
    }

    /// Moves the cursor past what it returns.
    pub fn changes(&self, cursor: &mut ChangeCursor) -> Result<News, Error> {
        let Some(changes) = self.passing_document::<Changes>(KEY)? else {
            // A store that has vanished has no list either.
            self.check()?;
            let was_lost = std::mem::take(cursor).epoch.is_some();
            return Ok(if was_lost {
                News::Gap
            } else {
                News::Of([].into())
            });
        };
        let (epoch, count) = (Some(changes.epoch), changes.count);
        let before = std::mem::replace(cursor, ChangeCursor { epoch, count });
        let is_same_list = before.epoch.is_none() || before.epoch == epoch;
        Ok(match count.checked_sub(before.count) {
            Some(new) if is_same_list && new <= changes.latest.len() as u64 => {
                let new = changes.latest.iter().take(new as usize);
                News::Of(new.map(|changed| changed.0).collect())
            }
            _ => News::Gap,
        })
    }
}
