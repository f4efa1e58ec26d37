//! The deployments in numbers. Replicas share the records, so each counts them all.

use lostwax_store::{Deployment, Policy};
use lostwax_wire::State;
use metrics::{describe_gauge, gauge};

use super::representation::{is_alive, stall};
use crate::fleet::Census;
use crate::telemetry;

const BY_STATE: &str = "lostwax_deployments";
const STALLED: &str = "lostwax_deployments_stalled";

const LIVE_STATES: [(State, &str); 3] = [
    (State::New, "new"),
    (State::Streaming, "streaming"),
    (State::Complete, "complete"),
];
const STALLS: [&str; 4] = ["service", "disk", "controller", "link"];

pub fn publish(Census { live, revoked }: &Census) {
    let count =
        |test: &dyn Fn(&Deployment) -> bool| live.iter().filter(|it| test(it)).count() as f64;

    describe_gauge!(BY_STATE, "Deployments, by state");
    for (state, name) in LIVE_STATES {
        gauge!(BY_STATE, "state" => name).set(count(&|it| it.lifecycle.state() == state));
    }
    gauge!(BY_STATE, "state" => "revoked").set(*revoked as f64);
    describe_gauge!(STALLED, "Streaming deployments, by what they wait for");
    for cause in STALLS {
        gauge!(STALLED, "cause" => cause).set(count(&|it| stall(it) == Some(cause)));
    }
    let is_resident =
        |it: &Deployment| it.lifecycle.policy() == Policy::Resident && it.lifecycle.completed();
    telemetry::set(
        "lostwax_deployments_resident",
        "Complete deployments whose hypervisor is to stay",
        count(&is_resident),
    );
    telemetry::set(
        "lostwax_deployments_resident_silent",
        "Those of them whose hypervisor does not answer",
        count(&|it| is_resident(it) && !is_alive(it)),
    );
    super::fence::publish(live);
    telemetry::set(
        "lostwax_deployments_in_transfer",
        "Deployments that are an end of an open transfer",
        count(&|it| it.lifecycle.open_tie().is_some()),
    );
    telemetry::set(
        "lostwax_deployments_failed",
        "Deployments that have an error and are not revoked",
        count(&|it| it.lifecycle.error().is_some()),
    );
}
