//! The HTTP API, for Ironic and other operators' tools. `openapi/` describes it.

mod body;
mod census;
mod checkpoints;
mod checks;
mod deployments;
mod error;
mod fence;
mod guard;
mod health;
mod image_change;
mod images;
mod meter;
mod numbers;
mod openapi;
mod paging;
mod profiles;
mod representation;
mod routes;
mod settings;
mod token;
mod transfer_request;
mod transfers;
mod views;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use lostwax_common::https::Site;
use lostwax_store::Store;
use tokio::net::TcpListener;

pub use checkpoints::CheckpointJson;
pub use fence::FenceJson;
pub use health::Probe;
pub use representation::DeploymentJson;
pub use settings::{Options, Settings, SettingsError};

use crate::fleet::{Census, Fleet};
use crate::imports::Imports;
use crate::telemetry::Telemetry;
use error::ApiError;

#[derive(Clone)]
pub struct Api {
    pub settings: Arc<Settings>,
    pub store: Store,
    pub fleet: Arc<Fleet>,
    pub imports: Arc<Imports>,
    pub telemetry: Telemetry,
    pub probe: Probe,
}

impl Api {
    /// Serves until `stop`, and then gives the calls that are running a while to end.
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) {
        census::publish(&Census::default());
        tokio::spawn(self.telemetry.clone().keep_up());
        let settings = self.settings.clone();
        let refusal = async || ApiError::bad_request("this port takes TLS; use https://");
        let site = Site {
            router: routes::router(self),
            not_tls: Router::new().fallback(refusal),
            patience: settings.patience(),
        };
        site.listen(listener, || settings.tls.read().clone(), stop)
            .await;
    }
}

/// Runs what touches the store away from the thread that serves HTTP.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
}

fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(bytes)
}
