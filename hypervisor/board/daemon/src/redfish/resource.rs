//! What is at each path, who may do what to it, and which function does that.

use std::sync::Arc;

use axum::http::Method;
use serde_json::{Value, json};

use super::root::{self, collection};
use super::{Call, Fault, Outcome, accounts, metrics, nic, sessions, systems, updates, volumes};
use crate::base::Base;
use crate::config::Role;
use crate::slot::Slot;

#[derive(Clone)]
pub enum Resource {
    Versions,
    Root,
    ServiceDocument,
    Metadata,
    Chassis { is_member: bool },
    Managers { is_member: bool },
    AccountService(Vec<String>),
    SessionService,
    Sessions,
    Session(String),
    Systems,
    System(Arc<Slot>),
    Reset(Arc<Slot>),
    ReplaceBackend(Arc<Slot>),
    Nics(Arc<Slot>),
    Nic(Arc<Slot>),
    Metrics(Arc<Slot>),
    SerialConsole(Arc<Slot>),
    GraphicalConsole(Arc<Slot>),
    Storage { is_member: bool },
    Volumes,
    Volume(String),
    UpdateService,
    Upload,
    Inventory,
    Firmware(Arc<Slot>),
}

impl Resource {
    pub fn at(path: &str, base: &Base) -> Option<Self> {
        let parts: Vec<_> = path.strip_suffix('/').unwrap_or(path).split('/').collect();
        let parts = match &parts[..] {
            ["", "redfish"] => return Some(Self::Versions),
            ["", "redfish", "v1", parts @ ..] => parts,
            _ => return None,
        };
        Some(match *parts {
            [] => Self::Root,
            ["odata"] => Self::ServiceDocument,
            ["$metadata" | "%24metadata"] => Self::Metadata,
            ["Chassis"] | ["Chassis", "base"] => Self::Chassis {
                is_member: parts.len() == 2,
            },
            ["Managers"] | ["Managers", "base"] => Self::Managers {
                is_member: parts.len() == 2,
            },
            ["AccountService", ref rest @ ..] => {
                Self::AccountService(rest.iter().map(|&it| it.into()).collect())
            }
            ["SessionService"] => Self::SessionService,
            ["SessionService", "Sessions"] | ["SessionService", "Sessions", "Members"] => {
                Self::Sessions
            }
            ["SessionService", "Sessions", id] => Self::Session(id.into()),
            ["Systems"] => Self::Systems,
            ["Systems", name, ref rest @ ..] => Self::of_system(rest)?(base.slot(name)?.clone()),
            ["Storage"] | ["Storage", "pool"] => Self::Storage {
                is_member: parts.len() == 2,
            },
            ["Storage", "pool", "Volumes"] | ["Storage", "pool", "Volumes", "Members"] => {
                Self::Volumes
            }
            ["Storage", "pool", "Volumes", id] => Self::Volume(id.into()),
            ["UpdateService"] => Self::UpdateService,
            ["UpdateService", "upload"] => Self::Upload,
            ["UpdateService", "FirmwareInventory"] => Self::Inventory,
            ["UpdateService", "FirmwareInventory", name] => Self::Firmware(
                base.slot(name)
                    .filter(|it| it.config.card.is_some())?
                    .clone(),
            ),
            _ => return None,
        })
    }

    fn of_system(rest: &[&str]) -> Option<fn(Arc<Slot>) -> Self> {
        Some(match rest {
            [] => Self::System,
            ["Actions", "ComputerSystem.Reset"] => Self::Reset,
            ["Actions", "Oem", "Lostwax.ReplaceBackend"] => Self::ReplaceBackend,
            ["EthernetInterfaces"] => Self::Nics,
            ["EthernetInterfaces", nic::ID] => Self::Nic,
            ["Oem", "Lostwax", "Metrics"] => Self::Metrics,
            ["Oem", "Lostwax", "SerialConsole"] => Self::SerialConsole,
            ["Oem", "Lostwax", "GraphicalConsole"] => Self::GraphicalConsole,
            _ => return None,
        })
    }

    /// As the `Allow` header has them.
    pub fn methods(&self) -> &'static str {
        match self {
            Self::Sessions | Self::Volumes => "GET, HEAD, POST",
            Self::Session(_) => "GET, HEAD, DELETE",
            Self::Volume(_) => "GET, HEAD, PATCH, DELETE",
            Self::System(_) | Self::Nic(_) => "GET, HEAD, PATCH",
            Self::Reset(_) | Self::ReplaceBackend(_) | Self::Upload => "POST",
            Self::SerialConsole(_) | Self::GraphicalConsole(_) => "GET",
            _ => "GET, HEAD",
        }
    }

    pub fn is_open_to_all(&self, method: &Method) -> bool {
        match self {
            Self::Versions | Self::Root | Self::ServiceDocument | Self::Metadata => {
                method.is_safe()
            }
            Self::Sessions => method == Method::POST,
            _ => false,
        }
    }

    pub fn role_for(&self, method: &Method) -> Role {
        match self {
            Self::Upload | Self::ReplaceBackend(_) => Role::Administrator,
            Self::SerialConsole(_) | Self::GraphicalConsole(_) => Role::Operator,
            Self::Session(_) => Role::ReadOnly,
            _ if method.is_safe() => Role::ReadOnly,
            _ => Role::Operator,
        }
    }

    pub fn answer(self, call: Call) -> Outcome {
        match (&self, call.method.clone()) {
            (Self::Sessions, Method::POST) => sessions::create(&call),
            (Self::Session(id), Method::DELETE) => sessions::delete(&call, id),
            (Self::System(slot), Method::PATCH) => systems::patch(&call, slot),
            (Self::Reset(slot), _) => systems::reset(&call, slot),
            (Self::ReplaceBackend(slot), _) => systems::replace_backend(&call, slot),
            (Self::Nic(slot), Method::PATCH) => nic::patch(&call, slot),
            (Self::Volumes, Method::POST) => volumes::create(&call),
            (Self::Volume(id), Method::PATCH) => volumes::patch(&call, id),
            (Self::Volume(id), Method::DELETE) => volumes::delete(&call, id),
            _ => Ok(call.show(self.document(&call)?)),
        }
    }

    fn document(&self, call: &Call) -> Outcome<Value> {
        let base = &call.service.base;
        let names = |all: bool| {
            let slots = base
                .slots
                .iter()
                .filter(move |it| all || it.config.card.is_some());
            slots.map(|slot| &slot.config.name)
        };
        Ok(match self {
            Self::Versions => json!({"v1": "/redfish/v1/"}),
            Self::Root => root::document(base),
            Self::ServiceDocument => root::service_document(),
            Self::Chassis { is_member: false } => collection(root::CHASSIS, "Chassis", ["base"]),
            Self::Chassis { is_member: true } => root::chassis(base),
            Self::Managers { is_member: false } => collection(root::MANAGERS, "Manager", ["base"]),
            Self::Managers { is_member: true } => root::manager(base),
            Self::AccountService(path) => accounts::document(call, path)?,
            Self::SessionService => sessions::service(),
            Self::Sessions => sessions::list(call),
            Self::Session(id) => sessions::document(call, id)?,
            Self::Systems => collection(systems::ALL, "ComputerSystem", names(true)),
            Self::System(slot) => systems::document(base, slot, &slot.view()),
            Self::Nics(slot) => collection(&nic::all(slot), "EthernetInterface", [nic::ID]),
            Self::Nic(slot) => nic::document(slot, &slot.view()),
            Self::Metrics(slot) => metrics::document(slot),
            Self::Storage { is_member: false } => collection(volumes::STORAGE, "Storage", ["pool"]),
            Self::Storage { is_member: true } => volumes::pool(base),
            Self::Volumes => volumes::list(base)?,
            Self::Volume(id) => volumes::document(base, &base.pool.get(id)?),
            Self::UpdateService => updates::service(),
            Self::Inventory => collection(updates::INVENTORY, "SoftwareInventory", names(false)),
            Self::Firmware(slot) => updates::firmware(slot),
            Self::Metadata
            | Self::Reset(_)
            | Self::ReplaceBackend(_)
            | Self::SerialConsole(_)
            | Self::GraphicalConsole(_)
            | Self::Upload => return Err(Fault::missing("that path, in JSON")),
        })
    }
}
