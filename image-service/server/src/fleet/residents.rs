//! When to wake the resident hypervisors. They have no timer, and report only when woken.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lostwax_wire::DeploymentId;

use super::{Fleet, Member};

/// The silence at which a hypervisor is woken by the replica that it reports to. That keeps it in
/// the bulletin, which costs the store less than a record that is saved after each report.
const DUE: Duration = Duration::from_secs(4);

/// The silence at which every replica tries, since that one may be dead.
const OVERDUE: Duration = Duration::from_secs(8);

/// Past this silence the node is probably off, and is tried only so often.
const LOST: Duration = Duration::from_secs(60);
const LOST_INTERVAL: Duration = Duration::from_secs(5);

/// How often the records are read again while there are residents: one may have left meanwhile.
const SEARCH_INTERVAL: Duration = Duration::from_secs(30);

/// Those in the store at this replica's start, and those whose records it has read since.
///
/// Holding a member keeps it in memory, however long its node is silent.
pub struct Residents {
    fleet: Arc<Fleet>,
    knocked: HashMap<DeploymentId, (Arc<Member>, Option<Instant>)>,
    searched: Option<Instant>,
    rings: u64,
}

impl Residents {
    pub fn new(fleet: Arc<Fleet>) -> Self {
        Self {
            fleet,
            knocked: HashMap::new(),
            searched: None,
            rings: 0,
        }
    }

    /// Blocks for as long as there is nobody to wake.
    pub fn wait_for_any(&mut self) {
        if self.searched.is_some() && self.knocked.is_empty() {
            self.rings = self.fleet.replica.residence_bell.wait_past(self.rings);
        }
    }

    /// Where to knock now. It is for calling about once a second.
    pub fn due(&mut self) -> Vec<SocketAddr> {
        if self
            .searched
            .is_none_or(|at| at.elapsed() >= SEARCH_INTERVAL)
        {
            match self.fleet.load_live() {
                Ok(()) => self.searched = Some(Instant::now()),
                Err(error) => self.fleet.replica.troubles.report("wake", &error),
            }
        }
        for member in self.fleet.members() {
            if member.residence().is_some() {
                self.knocked.entry(member.id).or_insert((member, None));
            }
        }
        // With no board, the worst is a knock too many.
        let board = (!self.knocked.is_empty()).then(|| self.fleet.replica.board());
        let mut due = Vec::new();
        self.knocked.retain(|_, (member, knocked)| {
            if let Some(Ok(board)) = &board {
                member.consult(board);
            }
            let Some((address, silence)) = member.residence() else {
                return false;
            };
            let here = member.known.lock().heard.map(|at| at.elapsed());
            let is_wanted = (member.has_new_errand() || member.has_new_rules()) && silence < LOST;
            if is_wanted || is_due(silence, here, knocked.map(|at| at.elapsed())) {
                *knocked = Some(Instant::now());
                due.push(address);
            }
            true
        });
        due
    }
}

impl Member {
    pub(super) fn ring_if_resident(&self) {
        if self.residence().is_some() {
            self.replica.residence_bell.ring();
        }
    }

    /// Where its hypervisor sleeps, and how long no replica has heard of it. That of a revoked
    /// deployment must still be woken for a while, to hear that it may leave.
    fn residence(&self) -> Option<(SocketAddr, Duration)> {
        let known = self.known.lock();
        let address = known.record.lifecycle.residence()?;
        let heard = known.record.activity.report.map(|(_, at)| at.elapsed());
        let silence = heard.map_or(LOST, Result::unwrap_or_default);
        (!known.is_revoked() || silence < LOST).then_some((address, silence))
    }
}

/// `here` is the silence at this replica, and `knocked` the time since it last tried.
fn is_due(silence: Duration, here: Option<Duration>, knocked: Option<Duration>) -> bool {
    match silence {
        _ if here.is_some_and(|here| (DUE..OVERDUE).contains(&here)) => true,
        _ if silence >= LOST => knocked.is_none_or(|since| since >= LOST_INTERVAL),
        _ => silence >= OVERDUE,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn its_own_replica_wakes_a_node_first_and_a_lost_one_is_tried_seldom() {
        let seconds = Duration::from_secs;
        let due = |silence, here: Option<u64>, knocked: Option<u64>| {
            is_due(seconds(silence), here.map(seconds), knocked.map(seconds))
        };
        assert!(!due(3, Some(3), None) && due(4, Some(4), None));
        assert!(!due(7, None, None) && !due(7, Some(100), None) && due(8, None, Some(1)));
        assert!(!due(60, None, Some(1)) && due(60, None, Some(5)) && due(600, None, None));
    }
}
