//! `/v1/transfers`.

use axum::Json;
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use lostwax_store::{ImageName, Outcome, Transfer, TransferKind, TransferPhase};
use lostwax_wire::{Progress, Step, TransferId};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::body::{Incoming, MAX_JSON_BYTES};
use super::transfer_request::{Create, deployment_id};
use super::{Api, ApiError, blocking};
use crate::damaged::with_damaged;
use crate::fleet::Standing;

type Answer = Result<Json<TransferJson>, ApiError>;

/// The id in the path.
pub struct Id(TransferId);

impl FromRequestParts<Api> for Id {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, ApiError> {
        let text = Path::<String>::from_request_parts(parts, api).await.ok();
        let id = text.and_then(|text| text.parse().ok());
        id.map(Self).ok_or_else(|| {
            let text = "there is no such transfer: an id is 32 hexadecimal digits";
            ApiError::new(StatusCode::NOT_FOUND, text)
        })
    }
}

/// The key is no part of it: only the nodes get that.
#[derive(Serialize)]
pub struct TransferJson {
    id: String,
    kind: TransferKind,
    state: &'static str,
    source: Option<String>,
    destination: Option<String>,
    name: Option<ImageName>,
    dry_run: bool,
    creator: Option<String>,
    error: Option<String>,
    epoch: u64,
    seconds_since_heard: Option<f64>,
    progress: Option<Value>,
}

fn state(transfer: &Transfer) -> &'static str {
    match transfer.outcome() {
        None if transfer.phase() == TransferPhase::Waiting => "waiting",
        None => "running",
        Some(Outcome::HandedOver { .. } | Outcome::Stored) => "committed",
        Some(Outcome::Fit) => "fit",
        Some(Outcome::Failed(_)) => "failed",
        Some(Outcome::Cancelled) => "cancelled",
    }
}

fn figures(progress: Progress) -> Value {
    let mut shown = json!(progress);
    shown["step"] = json!(match progress.step {
        Step::Connecting => "connecting",
        Step::Disk => "disk",
        Step::Memory => "memory",
        Step::Paused => "paused",
        Step::Resumed => "resumed",
    });
    shown
}

impl From<Standing> for TransferJson {
    fn from(standing: Standing) -> Self {
        let transfer = standing.transfer;
        Self {
            id: transfer.id.to_string(),
            kind: transfer.kind,
            state: state(&transfer),
            source: transfer.source.map(|id| id.to_string()),
            destination: transfer.destination.map(|id| id.to_string()),
            error: match transfer.outcome() {
                Some(Outcome::Failed(cause)) => Some(cause.clone()),
                _ => None,
            },
            name: transfer.name,
            dry_run: transfer.dry_run,
            creator: transfer.creator,
            epoch: transfer.epoch,
            seconds_since_heard: standing.silence.map(|it| it.as_millis() as f64 / 1e3),
            progress: standing.progress.map(figures),
        }
    }
}

pub async fn create(
    State(api): State<Api>,
    body: Incoming,
) -> Result<(StatusCode, Json<TransferJson>), ApiError> {
    let new = body.json::<Create>(MAX_JSON_BYTES).await?.try_into()?;
    let created = blocking(move || Ok(api.fleet.create_transfer(new)?)).await?;
    Ok((StatusCode::CREATED, Json(created.into())))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    deployment: Option<String>,
}

pub async fn list(
    State(api): State<Api>,
    Query(Listing { deployment }): Query<Listing>,
) -> Result<Json<Value>, ApiError> {
    let of = deployment.map(|text| deployment_id("deployment", &text));
    let of = of.transpose()?;
    let all = blocking(move || Ok(api.fleet.transfers(of)?)).await?;
    let sound: Vec<_> = all.sound.into_iter().map(TransferJson::from).collect();
    Ok(Json(with_damaged(
        json!({"transfers": sound}),
        &all.damaged,
    )))
}

pub async fn show(State(api): State<Api>, Id(id): Id) -> Answer {
    blocking(move || Ok(Json(api.fleet.transfer(id)?.into()))).await
}

pub async fn cancel(State(api): State<Api>, Id(id): Id) -> Answer {
    blocking(move || Ok(Json(api.fleet.cancel_transfer(id)?.into()))).await
}

pub async fn delete(State(api): State<Api>, Id(id): Id) -> Result<StatusCode, ApiError> {
    blocking(move || Ok(api.store.delete_transfer(id)?)).await?;
    Ok(StatusCode::NO_CONTENT)
}
