//! Every failure is answered with `{"error": text}`.

use std::fmt::Display;

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use lostwax_store::{Error, ImportError};
use serde_json::json;

use super::body::MAX_JSON_BYTES;
use crate::fleet;
use crate::imports::Refusal;

#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    text: String,
    /// For a caller that acts on the cause.
    kind: Option<&'static str>,
}

impl ApiError {
    pub fn new(status: StatusCode, text: impl Display) -> Self {
        let text = text.to_string();
        Self {
            status,
            text,
            kind: None,
        }
    }

    pub fn bad_request(text: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, text)
    }

    pub fn conflict(text: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, text)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        if self.status.is_server_error() {
            tracing::error!("{}", self.text);
        }
        let challenge = (self.status == StatusCode::UNAUTHORIZED)
            .then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        let mut body = json!({"error": self.text});
        if let Some(kind) = self.kind {
            body["kind"] = kind.into();
        }
        (self.status, challenge, Json(body)).into_response()
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::NoImage(_)
            | Error::NoDeployment(_)
            | Error::NoTransfer(_)
            | Error::NoCheckpoint(_) => StatusCode::NOT_FOUND,
            Error::PrivateImage(_)
            | Error::Export(_)
            | Error::Transfer(_)
            | Error::Imageless(_)
            | Error::ImageInUse { .. }
            | Error::OtherAccess(_) => StatusCode::CONFLICT,
            Error::Access(_) | Error::FenceVanishes => StatusCode::BAD_REQUEST,
            Error::ConfigDriveTooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Error::Unbootable { .. } | Error::ConfigDriveFormat(_) => StatusCode::BAD_REQUEST,
            _ if error.is_passing() => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self {
            kind: matches!(error, Error::Unbootable { .. }).then_some("unbootable"),
            ..Self::new(status, error)
        }
    }
}

impl From<ImportError> for ApiError {
    fn from(error: ImportError) -> Self {
        match error {
            ImportError::Store(error) => error.into(),
            ImportError::NameTaken(_) => Self::conflict(error),
            ImportError::TooLarge(_) | ImportError::Bomb { .. } => {
                Self::new(StatusCode::PAYLOAD_TOO_LARGE, error)
            }
            ImportError::NoQemu
            | ImportError::NoSandbox(_)
            | ImportError::NoLandlock(_)
            | ImportError::Scratch { .. } => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error),
            _ => Self::bad_request(error),
        }
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Import(error) => error.into(),
            Refusal::Busy(_) | Refusal::Taken { .. } => Self::conflict(refusal),
        }
    }
}

impl From<fleet::Error> for ApiError {
    fn from(error: fleet::Error) -> Self {
        match error {
            fleet::Error::Store(error) => error.into(),
            _ => Self::conflict(error),
        }
    }
}

/// Rewrites the refusals that axum makes itself, which are plain text or empty.
pub async fn ensure_json(response: Response) -> Response {
    let kind = response.headers().get(header::CONTENT_TYPE);
    if !response.status().is_client_error() || kind.is_some_and(|it| it == "application/json") {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let text = match parts.status {
        StatusCode::NOT_FOUND => "there is no such path; see /openapi.json".into(),
        StatusCode::METHOD_NOT_ALLOWED => "this path takes only the methods in `Allow`".into(),
        _ => text_of(body).await,
    };
    parts.headers.remove(header::CONTENT_TYPE);
    parts.headers.remove(header::CONTENT_LENGTH);
    (parts.headers, ApiError::new(parts.status, text)).into_response()
}

async fn text_of(body: Body) -> String {
    let bytes = to_bytes(body, MAX_JSON_BYTES).await;
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into()
}
