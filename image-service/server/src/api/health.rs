//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use lostwax_store::Store;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::{Api, ApiError, blocking, census};
use crate::telemetry;

/// A store that takes longer counts as down.
const PROBE_PATIENCE: Duration = Duration::from_secs(3);

/// How long a probe's verdict holds.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Clone, Copy)]
struct Verdict {
    is_up: bool,
    at: Instant,
}

/// Asks the store whether it is there. Callers need no token, so however many they are, and even
/// if the store hangs, they cost it one request at a time.
#[derive(Clone, Default)]
pub struct Probe(Arc<Mutex<Option<Verdict>>>);

impl Probe {
    async fn finds_up(self, store: Store) -> bool {
        let probe = async {
            let mut last = self.0.lock_owned().await;
            if let Some(fresh) = last.filter(|it| it.at.elapsed() < PROBE_INTERVAL) {
                return Ok(fresh.is_up);
            }
            spawn_blocking(move || {
                let checked = store.check();
                match (&checked, last.is_none_or(|it| it.is_up)) {
                    (Err(error), true) => tracing::error!("not ready: {error}"),
                    (Ok(()), false) => tracing::info!("ready again"),
                    _ => {}
                }
                let (is_up, at) = (checked.is_ok(), Instant::now());
                last.insert(Verdict { is_up, at }).is_up
            })
            .await
        };
        matches!(timeout(PROBE_PATIENCE, probe).await, Ok(Ok(true)))
    }
}

pub async fn alive() -> Json<Value> {
    Json(json!({"status": "ok"}))
}

/// The cause goes to the log alone, since it names the store.
pub async fn ready(State(api): State<Api>) -> Response {
    if api.probe.finds_up(api.store).await {
        return alive().await.into_response();
    }
    let error = json!({"error": "the store does not answer; see the service's log"});
    (StatusCode::SERVICE_UNAVAILABLE, Json(error)).into_response()
}

/// Answers also while the store is down or slow, with the deployments as they were last counted.
pub async fn metrics(State(api): State<Api>) -> Result<impl IntoResponse, ApiError> {
    let is_up = api.probe.finds_up(api.store).await;
    if is_up {
        let count = spawn_blocking(move || match api.fleet.census() {
            Ok(counted) => census::publish(&counted),
            Err(error) => tracing::warn!("cannot count the deployments: {error}"),
        });
        let _late = timeout(PROBE_PATIENCE, count).await;
    }
    let text = blocking(move || {
        telemetry::set(
            "lostwax_store_up",
            "1 if the store answers",
            u8::from(is_up).into(),
        );
        Ok(api.telemetry.render())
    });
    Ok(([(header::CONTENT_TYPE, PROMETHEUS_TEXT)], text.await?))
}
