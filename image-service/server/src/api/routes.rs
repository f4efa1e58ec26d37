//! Gives each operation of the OpenAPI document its handler, and each call its checks.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, Method, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, on};

use super::body::Incoming;
use super::meter::Meter;
use super::openapi::{self, Operation};
use super::token::Role;
use super::{
    Api, Settings, checkpoints, checks, deployments, error, guard, health, images, profiles,
    transfers, views,
};
use lostwax_common::https::Trust;

/// Nothing is served that the document does not name, and nothing is named that is not served.
fn handler(operation: &Operation) -> MethodRouter<Api> {
    let method = operation.method.clone().try_into();
    let method = method.expect("the document has only the usual methods");
    match operation.id.as_str() {
        "getOpenApi" => on(method, openapi::show),
        "getHealth" => on(method, health::alive),
        "getReadiness" => on(method, health::ready),
        "getMetrics" => on(method, health::metrics),
        "listImages" => on(method, images::list),
        "importImage" => on(method, images::download),
        "getImage" => on(method, images::show),
        "uploadImage" => on(method, images::upload),
        "changeImage" => on(method, images::change),
        "deleteImage" => on(method, images::remove),
        "getProfile" => on(method, profiles::show),
        "replaceProfile" => on(method, profiles::replace),
        "deleteProfile" => on(method, profiles::remove),
        "listDeployments" => on(method, deployments::list),
        "createDeployment" => on(method, deployments::create),
        "getDeployment" => on(method, deployments::show),
        "changeDeployment" => on(method, deployments::change),
        "deleteDeployment" => on(method, deployments::delete),
        "releaseDeployment" => on(method, deployments::release),
        "revokeDeployment" => on(method, deployments::revoke),
        "recallKey" => on(method, deployments::key),
        "createCheck" => on(method, checks::create),
        "getLog" => on(method, deployments::log),
        "getView" => on(method, views::show),
        "readView" => on(method, views::read),
        "listTransfers" => on(method, transfers::list),
        "createTransfer" => on(method, transfers::create),
        "getTransfer" => on(method, transfers::show),
        "cancelTransfer" => on(method, transfers::cancel),
        "deleteTransfer" => on(method, transfers::delete),
        "listCheckpoints" => on(method, checkpoints::list),
        "getCheckpoint" => on(method, checkpoints::show),
        "deleteCheckpoint" => on(method, checkpoints::remove),
        other => unreachable!("the document's operation {other} has no handler"),
    }
}

struct Checks {
    settings: Arc<Settings>,
    operations: Vec<(Operation, Meter)>,
    unknown: Meter,
}

impl Checks {
    /// A wrong method or path is told to those who could have asked for a right one.
    fn of(&self, request: &Request) -> (Role, &Meter) {
        let path = request.extensions().get().map(MatchedPath::as_str);
        let method = match request.method() {
            &Method::HEAD => &Method::GET,
            other => other,
        };
        let at_path = self.operations.iter();
        let at_path = at_path.filter(|(operation, _)| Some(operation.path.as_str()) == path);
        match at_path.clone().find(|(it, _)| it.method == method) {
            Some((operation, meter)) => (operation.role, meter),
            None => {
                let least = at_path.map(|(operation, _)| operation.role).min();
                (least.unwrap_or(Role::Reader), &self.unknown)
            }
        }
    }
}

async fn check(State(checks): State<Arc<Checks>>, request: Request, next: Next) -> Response {
    let (began, (needed, meter)) = (Instant::now(), checks.of(&request));
    let settings = &checks.settings;
    let admitted = guard::admit(settings.tokens.read().as_ref(), request.headers(), needed);
    let mut response = match admitted {
        Ok(role) => {
            let trust = request.extensions().get::<Trust>();
            if let Some(trust) = trust.filter(|_| role > Role::Anyone) {
                trust.grant();
            }
            error::ensure_json(next.run(request).await).await
        }
        Err(refusal) => {
            drop(Incoming::new(request.into_body(), settings.patience()));
            refusal.into_response()
        }
    };
    meter.record(response.status(), began.elapsed());
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    response
}

pub fn router(api: Api) -> Router {
    let mut router = Router::new();
    let mut operations = Vec::new();
    for operation in openapi::operations() {
        router = router.route(&operation.path, handler(&operation));
        let meter = Meter::new(&operation.id);
        operations.push((operation, meter));
    }
    let checks = Arc::new(Checks {
        settings: api.settings.clone(),
        operations,
        unknown: Meter::new("unknown"),
    });
    router
        .layer(middleware::from_fn_with_state(checks, check))
        .with_state(api)
}
