//! A deployment as the API shows it. The key is no part of that.

use std::time::{Duration, SystemTime};

use lostwax_store::{Deployment, ErrorKind, ImageName, Policy, Traffic};
use lostwax_wire::{DiskIdentity, Exits, Moderation, Stage, Stall, State, Status};
use serde::{Deserialize, Serialize};

use super::checks::CheckJson;
use super::fence::FenceJson;
use crate::node_log::sanitize;

/// A hypervisor reports several times a second, but cannot report that its link is down.
const LINK_SILENCE: Duration = Duration::from_secs(10);

/// By then every replica has tried to wake a resident one, and it has had time to fail over.
const RESIDENT_SILENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeploymentState {
    New,
    Streaming,
    Complete,
    Revoked,
}

impl From<State> for DeploymentState {
    fn from(state: State) -> Self {
        match state {
            State::New => Self::New,
            State::Streaming => Self::Streaming,
            State::Complete => Self::Complete,
            State::Revoked => Self::Revoked,
        }
    }
}

impl From<DeploymentState> for State {
    fn from(state: DeploymentState) -> Self {
        match state {
            DeploymentState::New => Self::New,
            DeploymentState::Streaming => Self::Streaming,
            DeploymentState::Complete => Self::Complete,
            DeploymentState::Revoked => Self::Revoked,
        }
    }
}

#[derive(Serialize)]
pub struct DeploymentJson {
    id: String,
    image: Option<ImageName>,
    node: String,
    owner: Option<String>,
    creator: Option<String>,
    state: DeploymentState,
    policy: Policy,
    background_copy: bool,
    boot_profile: bool,
    moderation: Moderation,
    released: bool,
    completed: bool,
    disk: Option<DiskJson>,
    error: Option<String>,
    error_kind: Option<ErrorKind>,
    check: Option<CheckJson>,
    fence: Option<FenceJson>,
    epoch: u64,
    transfer: Option<String>,
    #[serde(flatten)]
    traffic: Traffic,
    hypervisor: Option<HypervisorJson>,
}

#[derive(Serialize)]
struct DiskJson {
    serial: String,
    model: String,
    wwn: Option<String>,
    bytes: u64,
    sector_size: u32,
    namespace: Option<u32>,
    path: String,
}

#[derive(Serialize)]
struct HypervisorJson {
    stage: &'static str,
    alive: bool,
    seconds_since_heard: f64,
    filled_bytes: u64,
    total_bytes: u64,
    percent: f64,
    fetched_bytes: u64,
    guest_read_bytes: u64,
    guest_written_bytes: u64,
    stall: Option<&'static str>,
    cpus: u32,
    reserved_bytes: u64,
    exits: u64,
    exits_by_reason: Exits,
    guest_commands: u64,
    guest_reads: u64,
    guest_reads_waited: u64,
}

impl DeploymentJson {
    pub fn listed(record: &Deployment) -> Self {
        let mut shown = Self::new(record);
        shown.fence.iter_mut().for_each(|fence| fence.peers = None);
        shown
    }

    pub fn new(record: &Deployment) -> Self {
        let (lifecycle, lineage) = (&record.lifecycle, record.lineage());
        Self {
            id: record.id.to_string(),
            image: lineage.image,
            node: record.node.clone(),
            owner: record.owner.clone(),
            creator: lifecycle.creator().map(Into::into),
            state: lifecycle.state().into(),
            policy: lifecycle.policy(),
            background_copy: lifecycle.orders().background_copy,
            boot_profile: lifecycle.boot_profile(),
            moderation: lifecycle.orders().moderation,
            released: lifecycle.released(),
            completed: lifecycle.completed(),
            disk: lifecycle.binding().map(|bound| DiskJson::new(&bound.disk)),
            error: lifecycle.error().map(Into::into),
            error_kind: lifecycle.error_kind(),
            check: lifecycle.findings().map(CheckJson::new),
            fence: FenceJson::of(record),
            epoch: lineage.epoch,
            transfer: lifecycle.latest_tie().map(|it| it.transfer.to_string()),
            traffic: record.activity.traffic,
            hypervisor: record
                .activity
                .report
                .map(|report| HypervisorJson::of(record, report)),
        }
    }
}

/// What a deployment that should be streaming waits for.
pub fn stall(record: &Deployment) -> Option<&'static str> {
    let report = record.activity.report.filter(|_| is_running(record))?;
    HypervisorJson::new(report, true).stall
}

/// Whether its hypervisor is there, and answers.
pub fn is_alive(
    Deployment {
        lifecycle,
        activity,
        ..
    }: &Deployment,
) -> bool {
    let answers = |(status, heard): (Status, SystemTime)| {
        let silence = heard.elapsed().unwrap_or_default();
        match status.stage {
            Stage::Preparing | Stage::Loader | Stage::Os => silence < LINK_SILENCE,
            Stage::Resident => silence < RESIDENT_SILENCE,
            Stage::Left | Stage::Stayed => false,
        }
    };
    let is_wanted = lifecycle.state() != State::Revoked && lifecycle.error().is_none();
    is_wanted && activity.report.is_some_and(answers)
}

fn is_running(Deployment { lifecycle, .. }: &Deployment) -> bool {
    lifecycle.state() == State::Streaming && lifecycle.error().is_none()
}

impl DiskJson {
    fn new(disk: &DiskIdentity) -> Self {
        Self {
            serial: sanitize(&disk.serial),
            model: sanitize(&disk.model),
            wwn: disk.wwn.map(|wwn| format!("{wwn:#018x}")),
            bytes: disk.bytes,
            sector_size: disk.sector_bytes,
            namespace: disk.namespace,
            path: sanitize(&disk.path),
        }
    }
}

impl HypervisorJson {
    fn of(record: &Deployment, report: (Status, SystemTime)) -> Self {
        let mut shown = Self::new(report, is_running(record));
        shown.alive = is_alive(record);
        // One that boots on a whole disk counts no bytes.
        if record.lifecycle.completed() && shown.total_bytes == 0 {
            shown.percent = 100.0;
        }
        shown
    }

    fn new((status, heard): (Status, SystemTime), is_running: bool) -> Self {
        let silence = heard.elapsed().unwrap_or_default();
        // Rounded down, so that 100 means all.
        let filled = u128::from(status.filled_bytes.min(status.total_bytes));
        let per_mille = (1000 * filled).checked_div(status.total_bytes.into());
        Self {
            stage: match status.stage {
                Stage::Preparing => "preparing",
                Stage::Loader => "loader",
                Stage::Os => "os",
                Stage::Left => "left",
                Stage::Stayed => "stayed",
                Stage::Resident => "resident",
            },
            alive: false,
            seconds_since_heard: silence.as_millis() as f64 / 1e3,
            filled_bytes: status.filled_bytes,
            total_bytes: status.total_bytes,
            percent: per_mille.unwrap_or(0) as f64 / 10.0,
            fetched_bytes: status.fetched_bytes,
            guest_read_bytes: status.guest_read_bytes,
            guest_written_bytes: status.guest_written_bytes,
            stall: match status.stall {
                _ if is_running && silence >= LINK_SILENCE => Some("link"),
                Some(Stall::Service) => Some("service"),
                Some(Stall::Disk) => Some("disk"),
                Some(Stall::Controller) => Some("controller"),
                None => None,
            },
            cpus: status.cpus,
            reserved_bytes: status.reserved_bytes,
            exits: status.exits,
            exits_by_reason: status.exits_by_reason,
            guest_commands: status.guest_commands,
            guest_reads: status.guest_reads,
            guest_reads_waited: status.guest_reads_waited,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_hypervisor_that_should_be_reporting_stalls_by_its_silence() {
        let stall =
            |heard, is_running| HypervisorJson::new((Status::default(), heard), is_running).stall;
        let now = SystemTime::now();
        assert_eq!(stall(now - LINK_SILENCE, true), Some("link"));
        assert_eq!(stall(now - LINK_SILENCE, false), None);
        assert_eq!(stall(now, true), None);
    }
}
