//! A slot's counters. They are apart from their system, whose ETag they would keep changing.

use lostwax_backend::protocol::Flow;
use serde_json::{Value, json};

use super::systems;
use crate::middleware;
use crate::slot::Slot;

fn flow(flow: Flow) -> Value {
    json!({
        "Count": flow.operations.total,
        "Bytes": flow.bytes.total,
        "Throttled": flow.operations.throttled.saturating_add(flow.bytes.throttled),
    })
}

pub fn middleware(view: &middleware::View) -> Value {
    let channel = view.channel.as_ref().map(|(id, status)| {
        json!({
            "ProcessId": id,
            "Version": status.version,
            "Notifications": status.notifications,
            "Connections": status.connections,
            "BrokenQueues": status.faults,
        })
    });
    let modules = view.modules.iter().map(|it| {
        let counters = json!({
            "ProcessId": it.id,
            "Version": it.status.version,
            "IsReady": it.status.is_ready,
            "Allowed": {"IOPS": it.allowed.iops, "DiskBytesPerSecond": it.allowed.disk_bytes},
            "Requests": flow(it.status.flow),
            "QuotaBytes": it.quota_bytes,
            "UsedBytes": it.status.used_bytes,
            "Connections": it.status.connections,
        });
        (it.kind.name(), counters)
    });
    json!({"Channel": channel, "Modules": modules.collect::<Value>()})
}

pub fn document(slot: &Slot) -> Value {
    let view = slot.view();
    let middleware = middleware(&view.middleware);
    let backend = view.backend.map(|it| {
        let (disk, net) = (&it.status.disk, &it.status.net);
        json!({
            "ProcessId": it.id,
            "Version": it.status.version,
            "Allowed": systems::limits(it.allowed),
            "Requests": flow(disk.flow),
            "Notifications": disk.notifications,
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
        "Name": "Since each process started",
        "Backend": backend,
        "Channel": middleware["Channel"],
        "Modules": middleware["Modules"],
    })
}
