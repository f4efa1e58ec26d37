//! A deployment's fence as the API shows it, and all fences in numbers.

use lostwax_store::Deployment;
use lostwax_wire::{Drops, Guards, MacAddress, Peer, Prefix};
use metrics::{describe_gauge, gauge};
use serde::Serialize;

use crate::telemetry;

const DROPPED: &str = "lostwax_fence_dropped_frames";

#[derive(Serialize)]
pub struct FenceJson {
    epoch: u64,
    addresses: Vec<Prefix>,
    macs: Vec<MacAddress>,
    /// Left out of a listing, which would grow with the square of a cluster's size.
    pub(super) peers: Option<Vec<Peer>>,
    peer_count: usize,
    networks: Vec<Prefix>,
    vlans: Vec<u16>,
    epoch_in_force: Option<u64>,
    seconds_since_heard: Option<f64>,
    drops: Option<Drops>,
    guards: Option<Guards>,
}

impl FenceJson {
    pub fn of(record: &Deployment) -> Option<Self> {
        let (edition, patrol) = (record.lifecycle.fence()?.clone(), record.activity.patrol);
        let silence = patrol.map(|(_, heard)| heard.elapsed().unwrap_or_default());
        // They are sorted.
        let peer_count = edition
            .rules
            .peers
            .chunk_by(|a, b| a.address == b.address)
            .count();
        Some(Self {
            epoch: edition.epoch,
            addresses: edition.rules.addresses,
            macs: edition.rules.macs,
            peers: Some(edition.rules.peers),
            peer_count,
            networks: edition.rules.networks,
            vlans: edition.rules.vlans,
            epoch_in_force: patrol.map(|(status, _)| status.epoch),
            seconds_since_heard: silence.map(|it| it.as_millis() as f64 / 1e3),
            drops: patrol.map(|(status, _)| status.drops),
            guards: patrol.map(|(status, _)| status.guards),
        })
    }
}

pub fn publish(live: &[Deployment]) {
    let (mut fenced, mut lagging) = (0.0, 0.0);
    let mut dropped = Drops::default()
        .by_reason()
        .map(|(reason, _)| (reason, 0.0));
    for record in live {
        let Some(edition) = record.lifecycle.fence() else {
            continue;
        };
        fenced += 1.0;
        if let Some((status, _)) = record.activity.patrol {
            lagging += f64::from(status.epoch != edition.epoch);
            for ((_, sum), (_, count)) in dropped.iter_mut().zip(status.drops.by_reason()) {
                *sum += count as f64;
            }
        }
    }
    let help = "Deployments that have a fence and are not revoked";
    telemetry::set("lostwax_deployments_fenced", help, fenced);
    let help = "Those of them whose hypervisor last had other rules in force";
    telemetry::set("lostwax_deployments_fence_lagging", help, lagging);
    describe_gauge!(DROPPED, "What their fences have dropped since each boot");
    for (reason, sum) in dropped {
        gauge!(DROPPED, "reason" => reason).set(sum);
    }
}
