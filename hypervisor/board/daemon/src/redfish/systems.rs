//! A slot as a ComputerSystem.

use lostwax_backend::protocol::Limits;
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::{Fields, Link};
use super::root::{CHASSIS, MANAGERS, link, uuid};
use super::{Call, Outcome, done, nic, volumes};
use crate::base::Base;
use crate::hardware::Button;
use crate::slot::{BootDuration, BootTarget, Guest, Slot, View};

pub const ALL: &str = "/redfish/v1/Systems";

/// In the order of [`Limits::to_array`].
const LIMITS: [&str; 4] = [
    "/Oem/Lostwax/Limits/IOPS",
    "/Oem/Lostwax/Limits/DiskBytesPerSecond",
    "/Oem/Lostwax/Limits/PacketsPerSecond",
    "/Oem/Lostwax/Limits/NetworkBytesPerSecond",
];

#[derive(Deserialize)]
enum ResetType {
    On,
    ForceOn,
    ForceOff,
    GracefulShutdown,
    ForceRestart,
    PowerCycle,
    Nmi,
}

#[derive(Deserialize)]
enum BootMode {
    #[serde(rename = "UEFI")]
    Uefi,
}

pub fn path(slot: &Slot) -> String {
    format!("{ALL}/{}", slot.config.name)
}

pub fn limits(limits: Limits) -> Value {
    let names = LIMITS.iter().flat_map(|pointer| pointer.rsplit('/').next());
    names
        .zip(limits.to_array().map(|limit| json!(limit)))
        .collect()
}

/// A guest still has its disk and its network without its modules, so their troubles only warn.
fn status(view: &View) -> Value {
    let critical = view.trouble.iter().map(|it| (it, "Critical"));
    let warnings = view.middleware.troubles.iter().map(|it| (it, "Warning"));
    let conditions: Vec<_> = critical
        .chain(warnings)
        .map(|(text, severity)| json!({"MessageId": "Base.1.16.GeneralError", "Message": text, "Severity": severity}))
        .collect();
    match conditions.first() {
        Some(worst) => {
            json!({"State": "Enabled", "Health": worst["Severity"], "Conditions": conditions})
        }
        None => json!({"State": "Enabled", "Health": "OK"}),
    }
}

pub fn document(base: &Base, slot: &Slot, view: &View) -> Value {
    let (path, name, hardware) = (path(slot), &slot.config.name, &view.hardware);
    let oem = format!("{path}/Oem/Lostwax");
    json!({
        "@odata.id": path,
        "@odata.type": "#ComputerSystem.v1_22_0.ComputerSystem",
        "Id": name,
        "Name": name,
        "UUID": uuid(&[&base.id, name]),
        "SystemType": if slot.config.vm.is_some() { "Virtual" } else { "Physical" },
        "Manufacturer": "Lostwax",
        "Model": hardware.model,
        "BiosVersion": hardware.firmware.map(|it| it.to_string()),
        "ProcessorSummary": {"LogicalProcessorCount": hardware.cpus},
        "MemorySummary": {"TotalSystemMemoryGiB": f64::from(hardware.memory_mib) / 1024.0},
        "PowerState": if hardware.is_on { "On" } else { "Off" },
        "PowerRestorePolicy": "LastState",
        "Status": status(view),
        "Boot": {
            "BootSourceOverrideEnabled": view.boot.duration,
            "BootSourceOverrideMode": "UEFI",
            "BootSourceOverrideTarget": view.boot.target,
            "BootSourceOverrideTarget@Redfish.AllowableValues": [BootTarget::None, BootTarget::Hdd, BootTarget::Pxe],
        },
        "EthernetInterfaces": link(nic::all(slot)),
        "SerialConsole": {"WebSocket": {"ServiceEnabled": true, "Interactive": true, "ConsoleURI": format!("{oem}/SerialConsole")}},
        "GraphicalConsole": {"ServiceEnabled": true, "MaxConcurrentSessions": 1, "ConnectTypesSupported": ["KVMIP"]},
        "Links": {
            "Chassis": [link(format_args!("{CHASSIS}/base"))],
            "ManagedBy": [link(format_args!("{MANAGERS}/base"))],
        },
        "Actions": {
            "#ComputerSystem.Reset": {
                "target": format!("{path}/Actions/ComputerSystem.Reset"),
                "ResetType@Redfish.AllowableValues": ["On", "ForceOn", "ForceOff", "GracefulShutdown", "ForceRestart", "PowerCycle", "Nmi"],
            },
            "Oem": {"#Lostwax.ReplaceBackend": {"target": format!("{path}/Actions/Oem/Lostwax.ReplaceBackend")}},
        },
        "Oem": {"Lostwax": {
            "Limits": limits(view.limits),
            "Volume": view.volume.as_deref().map(|id| link(volumes::path(id))),
            "VolumeBytes": slot.config.volume_size.get(),
            "Pool": base.pool.id,
            "Metrics": link(format_args!("{oem}/Metrics")),
            "GraphicalConsoleURI": format!("{oem}/GraphicalConsole"),
        }},
    })
}

pub fn patch(call: &Call, slot: &Slot) -> Outcome {
    let mut fields = Fields::of(&call.body);
    let target = fields.take("/Boot/BootSourceOverrideTarget")?;
    let duration = fields.take::<BootDuration>("/Boot/BootSourceOverrideEnabled")?;
    fields.take::<BootMode>("/Boot/BootSourceOverrideMode")?;
    let volume = fields.take::<Option<Link>>("/Oem/Lostwax/Volume")?;
    let volume = volume
        .as_ref()
        .map(|it| {
            it.as_ref()
                .map(|link| link.member_of(volumes::ALL))
                .transpose()
        })
        .transpose()?;
    let mut rates = Vec::new();
    for pointer in LIMITS {
        rates.push(fields.take(pointer)?);
    }
    let base = &call.service.base;
    slot.act(|guest| {
        let current = document(base, slot, &guest.view());
        fields.patch(call, &current, || {
            if let Some(id) = volume {
                guest.attach(id)?;
            }
            let View {
                mut boot, limits, ..
            } = guest.view();
            (boot.target, boot.duration) = (
                target.unwrap_or(boot.target),
                duration.unwrap_or(boot.duration),
            );
            let changed = std::array::from_fn(|at| rates[at].unwrap_or(limits.to_array()[at]));
            guest.set(
                boot,
                rates
                    .iter()
                    .any(Option::is_some)
                    .then(|| Limits::from_array(changed)),
            )?;
            Ok(document(base, slot, &guest.view()))
        })
    })
}

pub fn reset(call: &Call, slot: &Slot) -> Outcome {
    let mut fields = Fields::of(&call.body);
    let kind = fields.require("/ResetType")?;
    fields.finish()?;
    slot.act(|guest| match kind {
        ResetType::On | ResetType::ForceOn => guest.power_on(),
        ResetType::ForceOff => guest.power_off(),
        ResetType::GracefulShutdown => guest.press(Button::Power),
        ResetType::Nmi => guest.press(Button::Nmi),
        // A boot override and new firmware take effect only at a power-on.
        ResetType::ForceRestart | ResetType::PowerCycle => {
            guest.power_off().and_then(|()| guest.power_on())
        }
    })?;
    Ok(done())
}

pub fn replace_backend(call: &Call, slot: &Slot) -> Outcome {
    Fields::of(&call.body).finish()?;
    slot.act(Guest::replace_backend)?;
    Ok(done())
}
