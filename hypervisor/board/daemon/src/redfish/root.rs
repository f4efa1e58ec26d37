//! The service root, and the documents that describe the service and the server.

use std::fmt::Display;

use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::{accounts, sessions, systems, updates, volumes};
use crate::base::Base;

/// Names, which the service never fetches.
pub const SCHEMAS: &str = "http://redfish.dmtf.org/schemas/v1";
pub const CHASSIS: &str = "/redfish/v1/Chassis";
pub const MANAGERS: &str = "/redfish/v1/Managers";

const ROOT: &str = "/redfish/v1/";
const CHILDREN: [(&str, &str); 7] = [
    ("AccountService", accounts::SERVICE),
    ("Chassis", CHASSIS),
    ("Managers", MANAGERS),
    ("SessionService", sessions::SERVICE),
    ("Storage", volumes::STORAGE),
    ("Systems", systems::ALL),
    ("UpdateService", updates::SERVICE),
];

/// The schemas in use, with their versions and whether they have a collection.
const TYPES: [(&str, &str, bool); 14] = [
    ("AccountService", "v1_1_0", false),
    ("Chassis", "v1_10_0", true),
    ("ComputerSystem", "v1_22_0", true),
    ("EthernetInterface", "v1_4_0", true),
    ("Manager", "v1_5_0", true),
    ("ManagerAccount", "v1_1_0", true),
    ("Role", "v1_2_0", true),
    ("ServiceRoot", "v1_9_0", false),
    ("Session", "v1_1_0", true),
    ("SessionService", "v1_1_0", false),
    ("SoftwareInventory", "v1_2_0", true),
    ("Storage", "v1_9_0", true),
    ("UpdateService", "v1_6_0", false),
    ("Volume", "v1_4_0", true),
];

pub fn link(path: impl Display) -> Value {
    json!({"@odata.id": path.to_string()})
}

pub fn collection(path: &str, kind: &str, ids: impl IntoIterator<Item: Display>) -> Value {
    let members: Vec<_> = ids
        .into_iter()
        .map(|id| link(format_args!("{path}/{id}")))
        .collect();
    json!({
        "@odata.id": path,
        "@odata.type": format!("#{kind}Collection.{kind}Collection"),
        "Name": format!("{kind} Collection"),
        "Members@odata.count": members.len(),
        "Members": members,
    })
}

/// The same for the same parts, and of version 8 (RFC 9562).
pub fn uuid(parts: &[&str]) -> String {
    let hex = blake3::hash(parts.join("/").as_bytes()).to_hex();
    format!(
        "{}-{}-8{}-8{}-{}",
        &hex[..8],
        &hex[8..12],
        &hex[13..16],
        &hex[17..20],
        &hex[20..32]
    )
}

pub fn document(base: &Base) -> Value {
    let mut root = json!({
        "@odata.id": ROOT,
        "@odata.type": "#ServiceRoot.v1_9_0.ServiceRoot",
        "Id": "RootService",
        "Name": "Lostwax base server",
        "Product": "lostwax-board",
        "Vendor": "Lostwax",
        "RedfishVersion": "1.15.0",
        "UUID": uuid(&[&base.id]),
        "Links": {"Sessions": link(sessions::ALL)},
    });
    for (name, path) in CHILDREN {
        root[name] = link(path);
    }
    root
}

pub fn service_document() -> Value {
    let all = [("Service", ROOT), ("Sessions", sessions::ALL)]
        .into_iter()
        .chain(CHILDREN);
    let all = all.map(|(name, url)| json!({"name": name, "kind": "Singleton", "url": url}));
    json!({"@odata.context": "/redfish/v1/$metadata", "value": Vec::from_iter(all)})
}

pub fn metadata() -> Response {
    let mut text = String::from(concat!(
        r#"<?xml version="1.0" encoding="UTF-8"?>"#,
        r#"<edmx:Edmx xmlns:edmx="http://docs.oasis-open.org/odata/ns/edmx" Version="4.0">"#,
    ));
    let mut refer = |schema: &str, namespaces: &[&str]| {
        let include = |name| format!(r#"<edmx:Include Namespace="{name}"/>"#);
        let includes: String = namespaces.iter().map(include).collect();
        text += &format!(
            r#"<edmx:Reference Uri="{SCHEMAS}/{schema}_v1.xml">{includes}</edmx:Reference>"#
        );
    };
    for (schema, version, has_collection) in TYPES {
        refer(schema, &[schema, &format!("{schema}.{version}")]);
        if has_collection {
            let collection = format!("{schema}Collection");
            refer(&collection, &[&collection]);
        }
    }
    text += concat!(
        r#"<edmx:DataServices><Schema xmlns="http://docs.oasis-open.org/odata/ns/edm" Namespace="Service">"#,
        r#"<EntityContainer Name="Service" Extends="ServiceRoot.v1_9_0.ServiceContainer"/>"#,
        "</Schema></edmx:DataServices></edmx:Edmx>",
    );
    ([(header::CONTENT_TYPE, "application/xml")], text).into_response()
}

fn systems(base: &Base) -> Vec<Value> {
    base.slots
        .iter()
        .map(|slot| link(systems::path(slot)))
        .collect()
}

pub fn chassis(base: &Base) -> Value {
    json!({
        "@odata.id": format!("{CHASSIS}/base"),
        "@odata.type": "#Chassis.v1_10_0.Chassis",
        "Id": "base",
        "Name": base.name,
        "ChassisType": "Enclosure",
        "Links": {"ComputerSystems": systems(base), "ManagedBy": [link(format_args!("{MANAGERS}/base"))]},
    })
}

pub fn manager(base: &Base) -> Value {
    json!({
        "@odata.id": format!("{MANAGERS}/base"),
        "@odata.type": "#Manager.v1_5_0.Manager",
        "Id": "base",
        "Name": base.name,
        "ManagerType": "EnclosureManager",
        "Model": "lostwax-board",
        "FirmwareVersion": env!("CARGO_PKG_VERSION"),
        "UUID": uuid(&[&base.id]),
        "Links": {"ManagerForServers": systems(base), "ManagerForChassis": [link(format_args!("{CHASSIS}/base"))]},
    })
}
