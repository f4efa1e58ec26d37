//! `/v1/images/NAME/profile`.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use lostwax_store::{Error, ImageName};
use lostwax_wire::MAX_PROFILE_CHUNKS;
use serde::{Deserialize, Serialize};

use super::body::Incoming;
use super::images::refusal_to_change;
use super::{Api, ApiError, blocking};

/// Room for the longest profile with each number indented on a line of its own.
const MAX_PROFILE_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    chunks: Vec<u32>,
}

pub async fn show(
    State(api): State<Api>,
    Path(name): Path<ImageName>,
) -> Result<Json<Profile>, ApiError> {
    blocking(move || {
        let image = api.store.image(&name)?;
        let image = image.ok_or_else(|| refusal_to_change(&api, Error::NoImage(name)))?;
        let chunks = image.profile().unwrap_or_default().into();
        Ok(Json(Profile { chunks }))
    })
    .await
}

pub async fn replace(
    State(api): State<Api>,
    Path(name): Path<ImageName>,
    body: Incoming,
) -> Result<StatusCode, ApiError> {
    let Profile { chunks } = body.json(MAX_PROFILE_BYTES).await?;
    if chunks.len() > MAX_PROFILE_CHUNKS {
        return Err(ApiError::bad_request(format!(
            "the profile has {} chunks; the limit is {MAX_PROFILE_CHUNKS}",
            chunks.len()
        )));
    }
    let replace = move || {
        let replaced = api.store.set_profile(&name, &chunks);
        replaced.map_err(|error| refusal_to_change(&api, error))
    };
    blocking(replace).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn remove(
    State(api): State<Api>,
    Path(name): Path<ImageName>,
) -> Result<StatusCode, ApiError> {
    let delete = move || {
        let deleted = api.store.delete_profile(&name);
        deleted.map_err(|error| refusal_to_change(&api, error))
    };
    blocking(delete).await?;
    Ok(StatusCode::NO_CONTENT)
}
