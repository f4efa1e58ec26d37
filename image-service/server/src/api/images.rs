//! `/v1/images`.

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use lostwax_store::{AccessError, Error, ImageName, Source};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::body::{Incoming, MAX_JSON_BYTES};
use super::image_change::ImageChange;
use super::paging::{Limit, Page};
use super::{Api, ApiError, blocking};
use crate::imports::{Accepted, ImageState, ImageStatus, Upload, UploadOptions};

/// Room for a distribution's whole CA bundle.
const MAX_DOWNLOAD_BYTES: usize = 1 << 20;

type Answer = Result<(StatusCode, Json<ImageStatus>), ApiError>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    limit: Option<Limit>,
    marker: Option<ImageName>,
    owner: Option<String>,
    state: Option<ImageState>,
}

impl Listing {
    fn includes(&self, image: &ImageStatus) -> bool {
        Some(&image.name) > self.marker.as_ref()
            && (self.owner.is_none() || self.owner == image.owner)
            && self.state.is_none_or(|state| state == image.state)
    }
}

pub async fn list(
    State(api): State<Api>,
    Query(listing): Query<Listing>,
) -> Result<Json<Value>, ApiError> {
    blocking(move || {
        let all = api.imports.all()?;
        let images = all.sound.into_iter();
        let images = images.filter(|image| listing.includes(image));
        let page = Page::first(images, listing.limit, |image| image.name.clone());
        Ok(page.into_json("images", listing.limit, &all.damaged))
    })
    .await
}

/// With what it takes reading the disk to know.
#[derive(Serialize)]
pub struct Detailed {
    #[serde(flatten)]
    status: ImageStatus,
    sector_size: Option<u32>,
}

pub async fn show(
    State(api): State<Api>,
    Path(name): Path<ImageName>,
) -> Result<Json<Detailed>, ApiError> {
    blocking(move || {
        let status = api.imports.status(&name)?.ok_or(Error::NoImage(name))?;
        let image = match status.data_bytes {
            Some(_) => api.store.image(&status.name)?,
            // Its first import has not ended well yet.
            None => None,
        };
        let sector_size = match image.map(|image| api.store.sector_bytes(&image)) {
            Some(Err(outage)) if outage.is_passing() => return Err(outage.into()),
            // A damaged image still shows, so that it can be repaired or removed.
            read => read.and_then(Result::ok).flatten(),
        };
        Ok(Json(Detailed {
            status,
            sector_size,
        }))
    })
    .await
}

pub async fn download(State(api): State<Api>, body: Incoming) -> Answer {
    let request = body.json(MAX_DOWNLOAD_BYTES).await?;
    Ok(
        match blocking(move || Ok(api.imports.download(request)?)).await? {
            Accepted::Ready(status) => (StatusCode::OK, Json(status)),
            Accepted::Running(status) => (StatusCode::ACCEPTED, Json(status)),
        },
    )
}

/// Refuses only once it has the body, since a refusal would otherwise not reach the caller.
pub async fn upload(
    State(api): State<Api>,
    name: Result<Path<ImageName>, PathRejection>,
    options: Result<Query<UploadOptions>, QueryRejection>,
    body: Incoming,
) -> Answer {
    let Path(name) = name.map_err(ApiError::bad_request)?;
    let Query(options) = options.map_err(ApiError::bad_request)?;
    let source = Source::stream(body.reader(), "the upload".into(), body.length);
    blocking(move || {
        let imported = match api.imports.upload(name, options)? {
            Upload::Shared(status) => return Ok((StatusCode::ACCEPTED, Json(*status))),
            Upload::New(ticket) => ticket.import(source)?,
        };
        let status = match imported.is_new {
            true => StatusCode::CREATED,
            false => StatusCode::OK,
        };
        Ok((status, Json(imported.image.into())))
    })
    .await
}

pub async fn change(State(api): State<Api>, Path(name): Path<ImageName>, body: Incoming) -> Answer {
    let change: ImageChange = body.json(MAX_JSON_BYTES).await?;
    blocking(move || match change.apply(&api.store, &name) {
        Ok(image) => Ok((StatusCode::OK, Json(image.into()))),
        Err(error @ Error::Access(AccessError::Ownerless)) => Err(ApiError::conflict(error)),
        Err(error) => Err(refusal_to_change(&api, error)),
    })
    .await
}

/// The store does not know an image that is importing or has failed, but the caller does.
pub(super) fn refusal_to_change(api: &Api, error: Error) -> ApiError {
    match error {
        Error::NoImage(name) if matches!(api.imports.status(&name), Ok(Some(_))) => {
            ApiError::conflict(format!(
                "image {name} is not ready; change it once it is imported"
            ))
        }
        other => other.into(),
    }
}

pub async fn remove(
    State(api): State<Api>,
    Path(name): Path<ImageName>,
) -> Result<StatusCode, ApiError> {
    blocking(move || Ok(api.imports.remove(&name)?)).await?;
    Ok(StatusCode::NO_CONTENT)
}
