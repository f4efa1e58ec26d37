//! `/v1/images`.

use axum::Json;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use lostwax_store::{Error, ImageName, Source};
use serde_json::{Value, json};

use super::upload::Upload;
use super::{Api, ApiError, blocking, parse_json};
use crate::imports::{self, Accepted, ImageStatus, UploadOptions};

type Answer = Result<(StatusCode, Json<ImageStatus>), ApiError>;

pub async fn list(State(api): State<Api>) -> Result<Json<Value>, ApiError> {
    blocking(move || Ok(Json(json!({"images": api.imports.all()?})))).await
}

pub async fn show(State(api): State<Api>, Path(name): Path<ImageName>) -> Answer {
    let status = blocking(move || Ok(api.imports.status(&name)?.ok_or(Error::NoImage(name))?));
    Ok((StatusCode::OK, Json(status.await?)))
}

pub async fn download(State(api): State<Api>, body: Bytes) -> Answer {
    let request = parse_json(&body)?;
    let accepted = blocking(move || Ok(api.imports.download(request)?));
    Ok(match accepted.await? {
        Accepted::Ready(status) => (StatusCode::OK, Json(status)),
        Accepted::Running(status) => (StatusCode::ACCEPTED, Json(status)),
    })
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
    let Query(options) = options.map_err(ApiError::bad_request)?;
    let ticket = match blocking(move || Ok(api.imports.upload(name, options)?)).await? {
        imports::Upload::Shared(status) => return Ok((StatusCode::ACCEPTED, Json(*status))),
        imports::Upload::New(ticket) => ticket,
    };
    let source = Source::stream(upload.reader(), "the upload".into(), length);
    let imported = blocking(move || Ok(ticket.import(source)?)).await?;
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
    blocking(move || Ok(api.imports.remove(&name)?)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn remove_profile(
    State(api): State<Api>,
    Path(name): Path<ImageName>,
) -> Result<StatusCode, ApiError> {
    blocking(move || Ok(api.store.delete_profile(&name)?)).await?;
    Ok(StatusCode::NO_CONTENT)
}
