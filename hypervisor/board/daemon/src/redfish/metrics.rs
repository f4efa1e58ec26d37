//! A back end's counters. They are apart from their system, whose ETag they would keep changing.

use lostwax_backend::protocol::Flow;
use serde_json::{Value, json};

use super::systems;
use crate::slot::Slot;

fn flow(flow: Flow) -> Value {
    json!({
        "Count": flow.operations.total,
        "Bytes": flow.bytes.total,
        "Throttled": flow.operations.throttled.saturating_add(flow.bytes.throttled),
    })
}

pub fn document(slot: &Slot) -> Value {
    let backend = slot.view().backend.map(|it| {
        let (disk, net) = (&it.status.disk, &it.status.net);
        json!({
            "ProcessId": it.id,
            "Version": it.status.version,
            "Allowed": systems::limits(it.allowed),
            "Requests": flow(disk.flow),
            "FailedRequests": disk.errors,
            "FramesSent": flow(net.sent),
            "FramesReceived": flow(net.received),
            "FramesForged": net.forged,
            "FramesDropped": net.dropped,
            "BrokenQueues": disk.faults.saturating_add(net.faults),
        })
    });
    json!({
        "@odata.id": format!("{}/Oem/Lostwax/Metrics", systems::path(slot)),
        "@odata.type": "#LostwaxMetrics.v1_0_0.LostwaxMetrics",
        "Id": "Metrics",
        "Name": "Since this back end started",
        "Backend": backend,
    })
}
