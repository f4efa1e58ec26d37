//! The HTTP API, for Ironic and other operators' tools.

mod deployments;
mod error;
mod images;
mod representation;
mod token;
mod upload;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::routing::{delete, get, post};
use axum::{Json, Router, middleware};
use lostwax_store::{MAX_CONFIG_DRIVE_BYTES, Store};
use serde::de::DeserializeOwned;
use serde_json::json;

pub use representation::DeploymentJson;
pub use token::{Token, TokenError};

use crate::fleet::Fleet;
use crate::imports::Imports;
use crate::telemetry::Telemetry;
use error::ApiError;

const MAX_JSON_BYTES: usize = 64 << 10;

/// Room for the largest config drive, in base64 with line breaks.
const MAX_DEPLOYMENT_JSON_BYTES: usize = MAX_CONFIG_DRIVE_BYTES as usize * 3 / 2;

#[derive(Clone)]
struct Api {
    store: Store,
    fleet: Arc<Fleet>,
    imports: Arc<Imports>,
}

pub fn router(
    store: Store,
    fleet: Arc<Fleet>,
    imports: Arc<Imports>,
    token: Token,
    telemetry: Telemetry,
) -> Router {
    let api = Api {
        imports,
        store,
        fleet,
    };
    let create = post(deployments::create).layer(DefaultBodyLimit::max(MAX_DEPLOYMENT_JSON_BYTES));
    let image = get(images::show).put(images::upload).delete(images::remove);
    let deployment = get(deployments::show)
        .patch(deployments::change)
        .delete(deployments::delete);
    Router::new()
        .route("/v1/images", get(images::list).post(images::download))
        .route("/v1/images/{name}", image)
        .route("/v1/images/{name}/profile", delete(images::remove_profile))
        .route("/v1/deployments", create.get(deployments::list))
        .route("/v1/deployments/{id}", deployment)
        .route("/v1/deployments/{id}/release", post(deployments::release))
        .route("/v1/deployments/{id}/revoke", post(deployments::revoke))
        .route("/v1/deployments/{id}/log", get(deployments::log))
        .route("/v1/deployments/{id}/view", get(deployments::view))
        .route(
            "/v1/deployments/{id}/view/data",
            get(deployments::view_data),
        )
        .route("/metrics", get(async move || telemetry.render()))
        .layer(middleware::from_fn_with_state(token, token::require))
        .route("/healthz", get(async || Json(json!({"status": "ok"}))))
        .layer(DefaultBodyLimit::max(MAX_JSON_BYTES))
        .layer(middleware::map_response(error::ensure_json))
        .with_state(api)
}

/// Runs what touches the store away from the thread that serves HTTP.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
}

/// Takes any content type, since `curl -d` sends a wrong one.
fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    let body = body.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(body);
    serde_json::from_slice(body)
        .map_err(|error| ApiError::bad_request(format!("the JSON body is not valid: {error}")))
}
