//! The OpenAPI document. The routes, and the role that each needs, are read from it.

use std::sync::LazyLock;

use axum::Json;
use axum::http::Method;
use serde_json::{Value, json};

use super::token::Role;

/// They make one document, and refer to each other's components.
const PARTS: [&str; 11] = [
    include_str!("service.yaml"),
    include_str!("images.yaml"),
    include_str!("image-schemas.yaml"),
    include_str!("checks.yaml"),
    include_str!("deployments.yaml"),
    include_str!("deployment-requests.yaml"),
    include_str!("deployment-schemas.yaml"),
    include_str!("fence-schemas.yaml"),
    include_str!("checkpoints.yaml"),
    include_str!("transfers.yaml"),
    include_str!("transfer-schemas.yaml"),
];

/// What every call that needs a token may answer.
const COMMON_ANSWERS: [(&str, &str); 4] = [
    ("401", "Unauthorized"),
    ("403", "Forbidden"),
    ("500", "Failure"),
    ("503", "Outage"),
];

static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
    let mut document = json!({"info": {"version": env!("CARGO_PKG_VERSION")}});
    for part in PARTS {
        merge(
            &mut document,
            yaml_serde::from_str(part).expect("the parts are YAML"),
        );
    }
    for operation in operations_of(&document) {
        let method = operation.method.as_str().to_lowercase();
        let answers = &mut document["paths"][operation.path][method]["responses"];
        for (status, name) in COMMON_ANSWERS
            .iter()
            .filter(|_| operation.role > Role::Anyone)
        {
            answers[status] = json!({"$ref": format!("#/components/responses/{name}")});
        }
    }
    document
});

pub struct Operation {
    pub id: String,
    pub path: String,
    pub method: Method,
    pub role: Role,
}

pub fn operations() -> Vec<Operation> {
    operations_of(&DOCUMENT)
}

pub async fn show() -> Json<&'static Value> {
    Json(&DOCUMENT)
}

fn merge(into: &mut Value, part: Value) {
    match part {
        Value::Object(fields) if into.is_object() => {
            for (key, value) in fields {
                merge(&mut into[key], value);
            }
        }
        value => *into = value,
    }
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// An operation is the admin's alone unless it says otherwise.
fn role(operation: &Value) -> Role {
    match operation["security"].as_array() {
        Some(ways) if ways.is_empty() => Role::Anyone,
        Some(ways) if ways.contains(&json!({"readToken": []})) => Role::Reader,
        _ => Role::Admin,
    }
}

fn operations_of(document: &Value) -> Vec<Operation> {
    let all = entries(&document["paths"]).flat_map(|(path, item)| {
        entries(item).filter_map(|(method, operation)| {
            Some(Operation {
                id: operation["operationId"].as_str()?.into(),
                path: path.clone(),
                method: method.to_uppercase().parse().ok()?,
                role: role(operation),
            })
        })
    });
    all.collect()
}
