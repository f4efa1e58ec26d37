//! The Redfish service (DSP0266). This file has what the protocol asks of every request.

mod accounts;
mod auth;
mod body;
mod console;
mod fault;
pub(crate) mod metrics;
mod nic;
mod resource;
mod root;
mod sessions;
mod systems;
mod updates;
mod volumes;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use lostwax_common::https::{Site, Trust};
use parking_lot::RwLock;
use serde_json::Value;
use tokio::net::TcpListener;

use crate::base::Base;
use crate::config::Role;
use crate::firmware::MAX_IMAGE_BYTES;
use auth::Account;
pub use auth::Secrets;
use fault::Fault;
use resource::Resource;
use sessions::Sessions;

const PATIENCE: Duration = Duration::from_secs(60);
const JSON: &str = "application/json";

type Outcome<T = Response> = Result<T, Fault>;

pub struct Service {
    pub base: Base,
    secrets: RwLock<Arc<Secrets>>,
    sessions: Sessions,
}

impl Service {
    pub fn new(base: Base, secrets: Secrets) -> Self {
        Self {
            base,
            secrets: RwLock::new(Arc::new(secrets)),
            sessions: Sessions::default(),
        }
    }

    /// The sessions of an account that has changed end with it.
    pub fn renew(&self, secrets: Secrets) {
        *self.secrets.write() = Arc::new(secrets);
    }

    fn secrets(&self) -> Arc<Secrets> {
        self.secrets.read().clone()
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener, stop: impl Future<Output = ()>) {
        let refusal =
            async || Fault::general(StatusCode::BAD_REQUEST, "this port takes TLS; use https://");
        let router = Router::new().fallback(answer).with_state(self.clone());
        let site = Site {
            router: router.layer(DefaultBodyLimit::max(MAX_IMAGE_BYTES + body::MAX_BYTES)),
            not_tls: Router::new().fallback(refusal),
            patience: PATIENCE,
        };
        site.listen(listener, || Some(self.secrets().tls.clone()), stop)
            .await;
    }
}

async fn answer(State(service): State<Arc<Service>>, request: Request) -> Response {
    let resource = Resource::at(request.uri().path(), &service.base);
    let mut response = handle(service, resource.clone(), request)
        .await
        .into_response();
    let is_known = response.status() != StatusCode::UNAUTHORIZED;
    let headers = response.headers_mut();
    set(headers, "odata-version", "4.0");
    set(headers, "cache-control", "no-store");
    if let Some(resource) = resource.filter(|_| is_known) {
        set(headers, "allow", resource.methods());
    }
    response
}

async fn handle(service: Arc<Service>, resource: Option<Resource>, request: Request) -> Outcome {
    let (method, headers) = (request.method().clone(), request.headers().clone());
    // Authentication comes first, so that a stranger learns nothing from other errors.
    let caller = match &resource {
        Some(resource) if resource.is_open_to_all(&method) => None,
        _ => Some(auth::caller(&service, &headers)?),
    };
    if let (Some(_), Some(trust)) = (&caller, request.extensions().get::<Trust>()) {
        trust.grant();
    }
    let resource = resource.ok_or_else(|| Fault::missing(request.uri().path()))?;
    if !resource
        .methods()
        .split(", ")
        .any(|allowed| allowed == method)
    {
        return Err(Fault::of(
            StatusCode::METHOD_NOT_ALLOWED,
            "OperationNotAllowed",
            "see the Allow header for this resource's methods",
        ));
    }
    if caller
        .as_ref()
        .is_some_and(|it| it.role < resource.role_for(&method))
    {
        return Err(Fault::forbidden());
    }
    check_conventions(&request, &resource)?;
    let (asked, account) = (service.clone(), caller.clone());
    let is_welcome = move || {
        account
            .iter()
            .any(|it| asked.secrets().accounts.contains(it))
    };
    match resource {
        Resource::SerialConsole(slot) => return console::serial(slot, request, is_welcome).await,
        Resource::GraphicalConsole(slot) => {
            return console::graphical(slot, request, is_welcome).await;
        }
        Resource::Upload => return updates::upload(service, request).await,
        Resource::Metadata => return Ok(root::metadata()),
        _ => {}
    }
    let body = match method {
        Method::POST | Method::PATCH => body::read(request).await?,
        _ => Value::Null,
    };
    let call = Call {
        service,
        method,
        headers,
        body,
        caller,
    };
    blocking(move || resource.answer(call)).await
}

/// A request that has passed the checks, with its body.
struct Call {
    service: Arc<Service>,
    method: Method,
    headers: HeaderMap,
    body: Value,
    caller: Option<Account>,
}

impl Call {
    /// An account and its sessions are for itself and for administrators.
    fn may_see(&self, account: &Account) -> bool {
        let mut caller = self.caller.iter();
        caller.any(|it| it.role == Role::Administrator || it.name == account.name)
    }

    /// `current` is the resource as a GET would show it.
    fn check_match(&self, current: &Value) -> Outcome<()> {
        match text(&self.headers, header::IF_MATCH) {
            Some(tags) if !names(tags, &entity_tag(current)) => Err(Fault::of(
                StatusCode::PRECONDITION_FAILED,
                "PreconditionFailed",
                "the resource has changed; read it again",
            )),
            _ => Ok(()),
        }
    }

    fn show(&self, document: Value) -> Response {
        let is_read = matches!(self.method, Method::GET | Method::HEAD);
        let tag = entity_tag(&document);
        if is_read
            && text(&self.headers, header::IF_NONE_MATCH).is_some_and(|tags| names(tags, &tag))
        {
            return (StatusCode::NOT_MODIFIED, [(header::ETAG, tag)]).into_response();
        }
        let mut response = represent(StatusCode::OK, document);
        if text(&self.headers, header::ACCEPT).is_some_and(|it| it.contains("charset=utf-8")) {
            set(
                response.headers_mut(),
                "content-type",
                "application/json;charset=utf-8",
            );
        }
        response
    }
}

fn check_conventions(request: &Request, resource: &Resource) -> Outcome<()> {
    let headers = request.headers();
    if text(headers, "odata-version").is_some_and(|version| version != "4.0") {
        return Err(Fault::of(
            StatusCode::PRECONDITION_FAILED,
            "HeaderInvalid",
            "OData-Version must be 4.0",
        ));
    }
    let kind = if matches!(resource, Resource::Metadata) {
        "application/xml"
    } else {
        JSON
    };
    let fits = |accepted: &str| {
        [kind, "application/*", "*/*"]
            .iter()
            .any(|it| accepted.contains(it))
    };
    if text(headers, header::ACCEPT).is_some_and(|accepted| !fits(&accepted.to_ascii_lowercase())) {
        return Err(Fault::of(
            StatusCode::NOT_ACCEPTABLE,
            "HeaderInvalid",
            format!("this resource is {kind}"),
        ));
    }
    let mut query = request.uri().query().unwrap_or_default().split('&');
    match query.find(|it| it.starts_with('$') || it.starts_with("%24")) {
        Some(parameter) => Err(Fault::of(
            StatusCode::NOT_IMPLEMENTED,
            "QueryParameterUnsupported",
            format!("the query parameter {parameter} is not supported"),
        )),
        None => Ok(()),
    }
}

/// Runs what may wait for hardware or storage away from the thread that serves HTTP.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work)
        .await
        .expect("a panic ends the process")
}

fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn set(headers: &mut HeaderMap, name: &'static str, value: &str) {
    if let Ok(value) = HeaderValue::from_str(value) {
        headers.insert(HeaderName::from_static(name), value);
    }
}

fn entity_tag(document: &Value) -> String {
    format!(
        "\"{}\"",
        &blake3::hash(document.to_string().as_bytes()).to_hex()[..16]
    )
}

fn names(tags: &str, tag: &str) -> bool {
    tags.split(',')
        .map(|it| it.trim().trim_start_matches("W/"))
        .any(|it| it == tag || it == "*")
}

fn represent(status: StatusCode, mut document: Value) -> Response {
    let (mut headers, tag) = (HeaderMap::new(), entity_tag(&document));
    set(&mut headers, "content-type", JSON);
    if let Some((schema, _)) = document["@odata.type"]
        .as_str()
        .and_then(|it| it.strip_prefix('#')?.rsplit_once('.'))
    {
        if !schema.starts_with("Lostwax") {
            set(
                &mut headers,
                "link",
                &format!("<{}/{schema}.json>; rel=describedby", root::SCHEMAS),
            );
        }
        set(&mut headers, "etag", &tag);
        document["@odata.etag"] = tag.into();
    }
    if status == StatusCode::CREATED {
        set(
            &mut headers,
            "location",
            document["@odata.id"].as_str().unwrap_or_default(),
        );
    }
    (status, headers, document.to_string()).into_response()
}

fn done() -> Response {
    StatusCode::NO_CONTENT.into_response()
}
