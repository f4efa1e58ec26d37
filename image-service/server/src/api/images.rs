//! `/v1/images`. A caller can name a URL or send a file, but never name a file of the server.

use axum::Json;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use lostwax_store::{Checksum, Error, ImageName, Source, Url};
use serde::Deserialize;
use serde_json::{Value, json};

use super::upload::Upload;
use super::{Api, ApiError, blocking, parse_json};
use crate::imports::{Begun, ImageState, ImageStatus, Origin};

type Answer = Result<(StatusCode, Json<ImageStatus>), ApiError>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Download {
    name: ImageName,
    source: String,
    checksum: Option<Checksum>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UploadOptions {
    checksum: Option<Checksum>,
}

fn busy(name: &ImageName) -> ApiError {
    ApiError::conflict(format!("an import as {name} is running; wait for its end"))
}

pub async fn list(State(api): State<Api>) -> Result<Json<Value>, ApiError> {
    blocking(move || Ok(Json(json!({"images": api.imports.all()?})))).await
}

pub async fn show(State(api): State<Api>, Path(name): Path<ImageName>) -> Answer {
    let status = blocking(move || Ok(api.imports.status(&name)?.ok_or(Error::NoImage(name))?));
    Ok((StatusCode::OK, Json(status.await?)))
}

pub async fn download(State(api): State<Api>, body: Bytes) -> Answer {
    let request: Download = parse_json(&body)?;
    let (name, checksum) = (request.name, request.checksum);
    let url: Url = request.source.parse()?;

    let (store, wanted) = (api.store.clone(), name.clone());
    if let Some(image) = blocking(move || Ok(store.image(&wanted)?)).await? {
        if image.came_from(&url, checksum.as_ref()) {
            return Ok((StatusCode::OK, Json(image.into())));
        }
        let known: Vec<_> = image.checksums.iter().map(ToString::to_string).collect();
        return Err(ApiError::conflict(format!(
            "the name {name} is taken by an image from another file ({}); \
             remove that, or choose another name",
            known.join(", ")
        )));
    }

    let origin = Origin {
        url: Some(url.clone()),
        checksum,
    };
    let status = match api.imports.begin(name.clone(), origin) {
        Begun::Busy => return Err(busy(&name)),
        Begun::Shared(status) => status,
        Begun::New(ticket) => {
            let status = ticket.status.clone();
            tokio::spawn(async move {
                let _turn = api.downloads.acquire().await;
                blocking(move || Ok(ticket.import(Source::download(&url))?)).await
            });
            status
        }
    };
    Ok((StatusCode::ACCEPTED, Json(status)))
}

pub async fn upload(
    State(api): State<Api>,
    name: Result<Path<ImageName>, PathRejection>,
    options: Result<Query<UploadOptions>, QueryRejection>,
    body: Body,
) -> Answer {
    let length = body.size_hint().exact();
    // Before any refusal, which would otherwise not reach the caller.
    let upload = Upload::new(body);
    let Path(name) = name.map_err(ApiError::bad_request)?;
    let Query(UploadOptions { checksum }) = options.map_err(ApiError::bad_request)?;
    let origin = Origin {
        url: None,
        checksum,
    };
    let ticket = match api.imports.begin(name.clone(), origin) {
        Begun::Busy => return Err(busy(&name)),
        Begun::Shared(status) => return Ok((StatusCode::ACCEPTED, Json(status))),
        Begun::New(ticket) => ticket,
    };
    let source = Source::stream(upload.reader(), "the upload".into(), length);
    let imported = blocking(move || Ok(ticket.import(Ok(source))?)).await?;
    let status = match imported.is_new {
        true => StatusCode::CREATED,
        false => StatusCode::OK,
    };
    Ok((status, Json(imported.image.into())))
}

pub async fn remove(
    State(api): State<Api>,
    Path(name): Path<ImageName>,
) -> Result<StatusCode, ApiError> {
    let job = api.imports.forget(&name);
    if job == Some(ImageState::Importing) {
        return Err(busy(&name));
    }
    blocking(move || match api.store.remove_image(&name) {
        Err(Error::NoImage(_)) if job.is_some() => Ok(()),
        outcome => Ok(outcome?),
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn remove_profile(
    State(api): State<Api>,
    Path(name): Path<ImageName>,
) -> Result<StatusCode, ApiError> {
    blocking(move || Ok(api.store.delete_profile(&name)?)).await?;
    Ok(StatusCode::NO_CONTENT)
}
