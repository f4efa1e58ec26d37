//! `/v1/deployments`.

use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use base64::prelude::{BASE64_STANDARD, Engine};
use lostwax_store::{
    DiskHints, FenceRules, ImageName, MAX_CONFIG_DRIVE_BYTES, ModerationChange, NewDeployment,
    Place, Policy, PolicyChange,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::body::{Incoming, Object};
use super::paging::{Limit, Page};
use super::representation::{DeploymentJson, DeploymentState};
use super::{Api, ApiError, blocking};
use crate::fleet::{self, Member};

const MAX_NODE_CHARACTERS: usize = 255;

/// Room for the largest config drive, in base64 with line breaks.
const MAX_CREATE_BYTES: usize = MAX_CONFIG_DRIVE_BYTES as usize * 3 / 2;

/// Room for a fence's longest rules, indented.
const MAX_CHANGE_BYTES: usize = 512 << 10;

type Answer = Result<Json<DeploymentJson>, ApiError>;

/// The deployment that the path names.
pub struct Named(pub Arc<Member>);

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
    root_device: Option<Object<DiskHints>>,
    creator: Option<String>,
    policy: Option<Policy>,
    background_copy: Option<bool>,
    boot_profile: Option<bool>,
    #[serde(default)]
    moderation: ModerationChange,
    fence: Option<FenceRules>,
}

pub(super) fn check_label(field: &str, text: Option<&str>) -> Result<(), ApiError> {
    let fits = |text: &str| (1..=MAX_NODE_CHARACTERS).contains(&text.chars().count());
    if text.is_some_and(|text| !fits(text) || text.contains(char::is_control)) {
        return Err(ApiError::bad_request(format!(
            "{field} must be 1 to {MAX_NODE_CHARACTERS} characters, with no control characters"
        )));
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

impl Created {
    pub(super) fn answer(member: &Member) -> (StatusCode, Json<Self>) {
        let created = Self {
            deployment: member.read(DeploymentJson::new),
            key: hex::encode(member.key.expose()),
        };
        (StatusCode::CREATED, Json(created))
    }
}

pub async fn create(
    State(api): State<Api>,
    body: Incoming,
) -> Result<(StatusCode, Json<Created>), ApiError> {
    let request: Create = body.json(MAX_CREATE_BYTES).await?;
    check_label("node", Some(&request.node))?;
    check_label("creator", request.creator.as_deref())?;
    let member = blocking(move || {
        let new = NewDeployment {
            image: request.image,
            node: request.node,
            config_drive: request.config_drive.map(decode_config_drive).transpose()?,
            hints: request.root_device.map(|it| it.0).unwrap_or_default(),
            policy: PolicyChange {
                policy: request.policy,
                creator: request.creator,
                background_copy: request.background_copy,
                boot_profile: request.boot_profile,
                moderation: request.moderation,
                fence: request.fence,
            },
        };
        Ok(api.fleet.create(new, request.owner)?)
    })
    .await?;
    Ok(Created::answer(&member))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    limit: Option<Limit>,
    marker: Option<Place>,
    node: Option<String>,
    owner: Option<String>,
    image: Option<ImageName>,
    state: Option<DeploymentState>,
}

pub async fn list(
    State(api): State<Api>,
    Query(listing): Query<Listing>,
) -> Result<Json<Value>, ApiError> {
    let filter = fleet::Filter {
        node: listing.node,
        owner: listing.owner,
        image: listing.image,
        state: listing.state.map(Into::into),
    };
    blocking(move || {
        let found = api
            .fleet
            .page(&filter, listing.marker, listing.limit.map(Limit::get))?;
        let page = Page {
            items: found
                .deployments
                .iter()
                .map(DeploymentJson::listed)
                .collect(),
            next: found.next,
        };
        Ok(page.into_json("deployments", listing.limit, &found.damaged))
    })
    .await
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

pub async fn change(State(api): State<Api>, Named(member): Named, body: Incoming) -> Answer {
    let change: PolicyChange = body.json(MAX_CHANGE_BYTES).await?;
    check_label("creator", change.creator.as_deref())?;
    act(member, move |it| api.fleet.adjust(it, &change)).await
}

pub async fn release(Named(member): Named) -> Answer {
    act(member, Member::release).await
}

pub async fn revoke(Named(member): Named) -> Answer {
    act(member, Member::revoke).await
}

/// For making the boot media again. A running hypervisor has this key, so it must stay the same.
pub async fn key(Named(member): Named) -> Result<Json<Value>, ApiError> {
    member.ensure_alive().map_err(ApiError::conflict)?;
    tracing::info!(deployment = %member.id, "showed its key again");
    let key = hex::encode(member.key.expose());
    Ok(Json(json!({"id": member.id.to_string(), "key": key})))
}

pub async fn delete(State(api): State<Api>, Named(member): Named) -> Result<StatusCode, ApiError> {
    blocking(move || Ok(api.fleet.delete(&member)?)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn log(Named(member): Named) -> Json<Value> {
    Json(member.read(|record| json!({"lines": record.activity.log})))
}
