//! `/v1/deployments`.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use base64::prelude::{BASE64_STANDARD, Engine};
use lostwax_store::{
    DiskHints, ImageName, Lifecycle, ModerationChange, NewDeployment, PolicyChange, Size,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::representation::DeploymentJson;
use super::{Api, ApiError, blocking, parse_json};
use crate::fleet::{self, Member};

const MAX_NODE_BYTES: usize = 255;
const MAX_VIEW_READ_BYTES: u64 = 64 << 20;

type Answer<T = DeploymentJson> = Result<Json<T>, ApiError>;

/// The deployment that the path names.
pub struct Named(Arc<Member>);

impl FromRequestParts<Api> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, ApiError> {
        let text = Path::<String>::from_request_parts(parts, api).await.ok();
        let id = text.and_then(|text| text.parse().ok()).ok_or_else(|| {
            let text = "there is no such deployment: an id is 32 hexadecimal digits";
            ApiError::new(StatusCode::NOT_FOUND, text)
        })?;
        let fleet = api.fleet.clone();
        blocking(move || Ok(Self(fleet.find(id)?))).await
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Create {
    image: ImageName,
    node: String,
    owner: Option<String>,
    config_drive: Option<String>,
    root_device: Option<DiskHints>,
    background_copy: Option<bool>,
    boot_profile: Option<bool>,
    #[serde(default)]
    moderation: ModerationChange,
}

fn check_text(field: &str, text: &str, limit: usize) -> Result<(), ApiError> {
    if text.is_empty() || text.len() > limit || text.contains(char::is_control) {
        let rule = format!("{field} must be 1 to {limit} bytes, with no control characters");
        return Err(ApiError::bad_request(rule));
    }
    Ok(())
}

fn decode_config_drive(mut text: String) -> Result<Vec<u8>, ApiError> {
    if text.contains(['\r', '\n']) {
        text.retain(|letter| !letter.is_ascii_whitespace());
    }
    let bytes = BASE64_STANDARD.decode(text);
    bytes.map_err(|_| ApiError::bad_request("config_drive is not valid base64"))
}

#[derive(Serialize)]
pub struct Created {
    #[serde(flatten)]
    deployment: DeploymentJson,
    key: String,
}

pub async fn create(
    State(api): State<Api>,
    body: Bytes,
) -> Result<(StatusCode, Json<Created>), ApiError> {
    let member = blocking(move || {
        let request: Create = parse_json(&body)?;
        check_text("node", &request.node, MAX_NODE_BYTES)?;
        Ok(api.fleet.create(
            NewDeployment {
                image: request.image,
                node: request.node,
                config_drive: request.config_drive.map(decode_config_drive).transpose()?,
                hints: request.root_device.unwrap_or_default(),
                policy: PolicyChange {
                    background_copy: request.background_copy,
                    boot_profile: request.boot_profile,
                    moderation: request.moderation,
                },
            },
            request.owner,
        )?)
    })
    .await?;
    let created = Created {
        deployment: member.read(DeploymentJson::new),
        key: hex::encode(member.key.expose()),
    };
    Ok((StatusCode::CREATED, Json(created)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    node: Option<String>,
}

pub async fn list(State(api): State<Api>, Query(filter): Query<Filter>) -> Answer<Value> {
    let filter = fleet::Filter {
        node: filter.node,
        ..fleet::Filter::default()
    };
    let page = blocking(move || Ok(api.fleet.page(&filter, None, None)?)).await?;
    let shown = page.deployments.iter().map(DeploymentJson::new);
    Ok(Json(json!({"deployments": shown.collect::<Vec<_>>()})))
}

pub async fn show(Named(member): Named) -> Json<DeploymentJson> {
    Json(member.read(DeploymentJson::new))
}

/// Makes a change, and shows the result.
async fn act(
    member: Arc<Member>,
    change: impl FnOnce(&Member) -> Result<(), fleet::Error> + Send + 'static,
) -> Answer {
    blocking(move || {
        change(&member)?;
        Ok(Json(member.read(DeploymentJson::new)))
    })
    .await
}

pub async fn change(Named(member): Named, body: Bytes) -> Answer {
    let change: PolicyChange = parse_json(&body)?;
    act(member, move |it| it.steer(|it| it.adjust(&change))).await
}

pub async fn release(Named(member): Named) -> Answer {
    act(member, |member| member.steer(Lifecycle::release)).await
}

pub async fn revoke(Named(member): Named) -> Answer {
    act(member, Member::revoke).await
}

pub async fn delete(State(api): State<Api>, Named(member): Named) -> Result<StatusCode, ApiError> {
    blocking(move || Ok(api.fleet.delete(&member)?)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn log(Named(member): Named) -> Json<Value> {
    Json(member.read(|record| json!({"lines": record.activity.log})))
}

pub async fn view(Named(member): Named) -> Answer<Value> {
    let view = blocking(move || Ok(member.view()?)).await?;
    let disk_bytes = view.binding().disk.bytes;
    let shown = json!({"disk_bytes": disk_bytes, "ranges": view.extents()});
    Ok(Json(shown))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Span {
    offset: u64,
    length: u64,
}

pub async fn view_data(
    Named(member): Named,
    Query(span): Query<Span>,
) -> Result<Vec<u8>, ApiError> {
    if span.length > MAX_VIEW_READ_BYTES {
        let limit = Size(MAX_VIEW_READ_BYTES);
        let rule = format!("length may be at most {limit}; read in parts");
        return Err(ApiError::bad_request(rule));
    }
    blocking(move || {
        let view = member.view()?;
        let disk_bytes = view.binding().disk.bytes;
        if span.offset.saturating_add(span.length) > disk_bytes {
            let rule = format!("the range ends past the disk's {}", Size(disk_bytes));
            return Err(ApiError::bad_request(rule));
        }
        let mut bytes = vec![0; span.length as usize];
        view.read_at(span.offset, &mut bytes)?;
        Ok(bytes)
    })
    .await
}
