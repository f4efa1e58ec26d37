//! The pool as Storage, and its volumes.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use lostwax_backend::protocol::Fill;
use lostwax_wire::BootConfig;
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::{Fields, Link};
use super::root::{collection, link};
use super::{Call, Fault, Outcome, done, represent, systems};
use crate::base::Base;
use crate::middleware::{Kind, check_quota};
use crate::pool::{ModuleChanges, Volume, Wish};

pub const STORAGE: &str = "/redfish/v1/Storage";
pub const ALL: &str = "/redfish/v1/Storage/pool/Volumes";

const SECTOR: u64 = 512;
const MAX_BYTES: u64 = 1 << 50;
const MAX_NAME_BYTES: usize = 255;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
#[serde(expecting = "an object with QuotaBytes, or null")]
struct Module {
    quota_bytes: u64,
}

pub fn path(id: &str) -> String {
    format!("{ALL}/{id}")
}

pub fn pool(base: &Base) -> Value {
    json!({
        "@odata.id": format!("{STORAGE}/pool"),
        "@odata.type": "#Storage.v1_9_0.Storage",
        "Id": "pool",
        "Name": format!("Pool {}", base.pool.id),
        "Volumes": link(ALL),
    })
}

pub fn list(base: &Base) -> Outcome<Value> {
    let sound = base.pool.all()?.into_iter().flatten();
    Ok(collection(ALL, "Volume", sound.map(|volume| volume.id)))
}

/// It never has the key.
pub fn document(base: &Base, volume: &Volume) -> Value {
    let slot = base.slot_of(volume.holder.as_ref());
    let fill = slot.and_then(|slot| slot.view().backend?.status.disk.fill);
    let operations = match fill {
        _ if volume.is_erasing => json!([{"OperationName": "Erase"}]),
        _ if volume.fill.is_none() => json!([]),
        Some(Fill::Copying {
            filled_bytes,
            total_bytes,
        }) => {
            let percent = filled_bytes.saturating_mul(100) / total_bytes.max(1);
            json!([{"OperationName": "Fill", "PercentageComplete": percent}])
        }
        _ => json!([{"OperationName": "Fill"}]),
    };
    let modules = volume.modules.iter().filter(|(_, it)| it.is_on);
    let modules = modules.map(|(name, it)| (name, json!({"QuotaBytes": it.quota_bytes})));
    json!({
        "@odata.id": path(&volume.id),
        "@odata.type": "#Volume.v1_4_0.Volume",
        "Id": volume.id,
        "Name": volume.name,
        "CapacityBytes": volume.bytes,
        "BlockSizeBytes": SECTOR,
        "Operations": operations,
        "Oem": {"Lostwax": {
            "IsAttached": volume.holder.is_some(),
            "System": slot.map(|slot| link(systems::path(slot))),
            "IsShared": volume.home.is_none(),
            "Target": base.pool.target_of(volume),
            "Modules": modules.collect::<Value>(),
        }},
    })
}

fn take_modules(base: &Base, fields: &mut Fields<'_>) -> Outcome<ModuleChanges> {
    let asked = fields.take::<BTreeMap<Kind, Option<Module>>>("/Oem/Lostwax/Modules")?;
    let mut changes = ModuleChanges::new();
    for (kind, module) in asked.unwrap_or_default() {
        let quota = module.map(|it| check_quota(it.quota_bytes)).transpose();
        let quota = quota.map_err(|cause| {
            let text = format!("Oem/Lostwax/Modules/{kind}/QuotaBytes: {cause}");
            Fault::bad("PropertyValueIncorrect", text)
        })?;
        if quota.is_some() {
            kind.check_installed(&base.programs)?;
        }
        changes.insert(kind, quota);
    }
    Ok(changes)
}

pub fn create(call: &Call) -> Outcome {
    let (base, mut fields) = (&call.service.base, Fields::of(&call.body));
    let wrong = |text: String| Fault::bad("PropertyValueIncorrect", text);
    let slot = match fields.take::<Link>("/Oem/Lostwax/System")? {
        Some(link) => {
            let name = link.member_of(systems::ALL)?;
            Some(
                base.slot(name)
                    .ok_or_else(|| wrong(format!("there is no system {name}")))?,
            )
        }
        None => None,
    };
    let bytes = match slot {
        Some(slot) => fields
            .take("/CapacityBytes")?
            .unwrap_or(slot.config.volume_size.get() / SECTOR * SECTOR),
        None => fields.require("/CapacityBytes")?,
    };
    let wish = Wish {
        name: fields.take("/Name")?.unwrap_or_else(|| "Volume".into()),
        bytes,
        fill: fields.take("/Oem/Lostwax/BootConfig")?,
        modules: take_modules(base, &mut fields)?,
    };
    fields.finish()?;
    if !(1..=MAX_BYTES).contains(&bytes) || !bytes.is_multiple_of(SECTOR) {
        return Err(wrong(format!(
            "CapacityBytes is a multiple of {SECTOR}, up to {MAX_BYTES}"
        )));
    }
    if wish.name.len() > MAX_NAME_BYTES {
        return Err(wrong(format!("Name has at most {MAX_NAME_BYTES} bytes")));
    }
    if let Some(Err(cause)) = wish
        .fill
        .as_ref()
        .map(|it| BootConfig::parse(it.as_bytes()))
    {
        return Err(wrong(format!("Oem/Lostwax/BootConfig: {cause}")));
    }
    let volume = match slot {
        Some(slot) => slot.act(|guest| guest.create_volume(wish))?,
        None => base.pool.create(wish, None)?,
    };
    Ok(represent(StatusCode::CREATED, document(base, &volume)))
}

/// A module that is not named stays as it is.
pub fn patch(call: &Call, id: &str) -> Outcome {
    let (base, mut fields) = (&call.service.base, Fields::of(&call.body));
    let volume = base.pool.get(id)?;
    let changes = take_modules(base, &mut fields)?;
    fields.patch(call, &document(base, &volume), || {
        Ok(document(base, &base.change_modules(&volume, &changes)?))
    })
}

/// A volume on a target is still there, with the operation `Erase`, until that is blank.
pub fn delete(call: &Call, id: &str) -> Outcome {
    call.service.base.delete_volume(id)?;
    Ok(done())
}
