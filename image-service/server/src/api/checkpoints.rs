//! `/v1/checkpoints`. No route reads what is in one.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use lostwax_store::{Checkpoint, Error, ImageName};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Api, ApiError, blocking};
use crate::damaged::with_damaged;

#[derive(Serialize)]
pub struct CheckpointJson {
    pub name: ImageName,
    pub created: String,
    deployment: String,
    pub node: String,
    owner: Option<String>,
    image: Option<ImageName>,
    fenced: bool,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
}

impl From<Checkpoint> for CheckpointJson {
    fn from(checkpoint: Checkpoint) -> Self {
        Self {
            name: checkpoint.name,
            created: humantime::format_rfc3339_seconds(checkpoint.created).to_string(),
            deployment: checkpoint.deployment.to_string(),
            node: checkpoint.node,
            owner: checkpoint.owner,
            image: checkpoint.lineage.image,
            fenced: checkpoint.fence.is_some(),
            memory_bytes: checkpoint.memory_bytes,
            disk_bytes: checkpoint.disk_bytes,
        }
    }
}

pub async fn list(State(api): State<Api>) -> Result<Json<Value>, ApiError> {
    let all = blocking(move || Ok(api.store.list_checkpoints()?)).await?;
    let sound: Vec<_> = all.sound.into_iter().map(CheckpointJson::from).collect();
    Ok(Json(with_damaged(
        json!({"checkpoints": sound}),
        &all.damaged,
    )))
}

pub async fn show(
    State(api): State<Api>,
    Path(name): Path<ImageName>,
) -> Result<Json<CheckpointJson>, ApiError> {
    blocking(move || {
        let found = api.store.checkpoint(&name)?;
        Ok(Json(found.ok_or(Error::NoCheckpoint(name))?.into()))
    })
    .await
}

pub async fn remove(
    State(api): State<Api>,
    Path(name): Path<ImageName>,
) -> Result<StatusCode, ApiError> {
    blocking(move || Ok(api.store.remove_checkpoint(&name)?)).await?;
    Ok(StatusCode::NO_CONTENT)
}
