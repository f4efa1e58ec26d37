//! One GET, through proxies and redirects.

use std::error::Error;
use std::time::{Duration, SystemTime};
use std::{env, io, iter};

use reqwest::StatusCode;
use reqwest::blocking::{Client, Response};
use reqwest::header::{self, HeaderMap, HeaderName};
use reqwest::redirect::Policy;

use super::retry::{Failure, Retry};
use super::{Authorities, Patience, SourceError, Url};
use crate::ImportError;

const MAX_REDIRECTS: usize = 20;

pub(super) struct Http {
    client: Client,
    pub patience: Patience,
}

/// The response at the end of any redirects.
pub(super) struct Answer {
    pub response: Response,
    /// For messages.
    pub label: String,
    /// Whether a redirect led to another origin.
    pub is_foreign: bool,
}

impl Http {
    pub fn new(authorities: &Authorities, patience: Patience) -> Result<Self, ImportError> {
        // A checksum is of the bytes as the server keeps them, whatever their Content-Encoding.
        let client = Client::builder()
            .no_gzip()
            .no_brotli()
            .no_zstd()
            .no_deflate();
        let mut client = client
            .user_agent(concat!("lostwax-images/", env!("CARGO_PKG_VERSION")))
            .tls_backend_preconfigured(authorities.client_config())
            .http1_title_case_headers()
            .redirect(Policy::none())
            .timeout(patience.silence);
        // The library's `*` leaves out addresses.
        if variable("no_proxy").is_some_and(|hosts| hosts.trim() == "*") {
            client = client.no_proxy();
        }
        let client = client.build();
        let client = client.map_err(|error| failed("anything", root_cause(&error)))?;
        Ok(Self { client, patience })
    }

    /// `secret` and the URL's login go no further than the first redirect to another origin.
    pub fn get(
        &self,
        first: &Url,
        label: &str,
        open: &HeaderMap,
        secret: &HeaderMap,
    ) -> Result<Answer, Failure> {
        let (mut url, mut is_foreign) = (first.clone(), false);
        for _ in 0..=MAX_REDIRECTS {
            // The path of a redirect may be a secret too.
            let label = match is_foreign {
                true => format!("{label} (redirected to {})", url.origin()),
                false => label.into(),
            };
            let mut headers = HeaderMap::new();
            let login = first.login.as_ref().filter(|_| !is_foreign);
            if let Some(login) = url.login.as_ref().or(login) {
                headers.insert(header::AUTHORIZATION, login.clone());
            }
            if !is_foreign {
                headers.extend(secret.clone());
            }
            headers.extend(open.clone());
            let request = self.client.get(url.address.clone()).headers(headers);
            let sent = request.header(header::ACCEPT_ENCODING, "identity").send();
            let answer = Answer {
                response: sent.map_err(|error| self.unanswered(&label, &error))?,
                label,
                is_foreign,
            };
            let Some(next) = answer.redirect(&url)? else {
                return Ok(answer);
            };
            is_foreign |= !next.shares_origin_with(first);
            url = next;
        }
        Err(failed(
            label,
            format!("it redirects more than {MAX_REDIRECTS} times"),
        )
        .into())
    }

    fn unanswered(&self, label: &str, error: &reqwest::Error) -> Failure {
        let url = label.to_owned();
        match causes(error).find_map(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(cause)) => {
                let cause = cause.to_string();
                return ImportError::Certificate { url, cause }.into();
            }
            Some(cause) if error.is_connect() => {
                let cause = cause.to_string();
                return SourceError::Handshake { url, cause }.into();
            }
            _ => {}
        }
        let mut cause = describe(error, self.patience);
        let proxies = ["http_proxy", "https_proxy", "all_proxy"];
        if error.is_connect() && proxies.into_iter().any(|name| variable(name).is_some()) {
            cause += ", with a proxy variable set";
        }
        let retry = match error.is_connect() {
            true => Retry::IfReached,
            false => Retry::SOON,
        };
        let error = failed(label, cause);
        Failure { error, retry }
    }
}

impl Answer {
    pub fn header(&self, name: HeaderName) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }

    /// Passes if the status is 200.
    pub fn accept(self) -> Result<Self, Failure> {
        let status = self.response.status();
        let retry = match status {
            StatusCode::OK => return Ok(self),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                let (url, status) = (self.label, status.to_string());
                return Err(SourceError::Denied { url, status }.into());
            }
            StatusCode::REQUEST_TIMEOUT
            | StatusCode::TOO_MANY_REQUESTS
            | StatusCode::INTERNAL_SERVER_ERROR
            | StatusCode::BAD_GATEWAY
            | StatusCode::SERVICE_UNAVAILABLE
            | StatusCode::GATEWAY_TIMEOUT => Retry::After(self.retry_after().unwrap_or_default()),
            _ => Retry::Never,
        };
        let error = failed(&self.label, format!("the server answered {status}"));
        Err(Failure { error, retry })
    }

    fn retry_after(&self) -> Option<Duration> {
        let text = self.header(header::RETRY_AFTER)?;
        let seconds = text.parse().ok().map(Duration::from_secs);
        let date = httpdate::parse_http_date(text).ok();
        seconds.or_else(|| date?.duration_since(SystemTime::now()).ok())
    }

    fn redirect(&self, from: &Url) -> Result<Option<Url>, ImportError> {
        let location = self.response.headers().get(header::LOCATION);
        let Some(location) = location.filter(|_| self.response.status().is_redirection()) else {
            return Ok(None);
        };
        let next = from
            .address
            .join(&String::from_utf8_lossy(location.as_bytes()));
        match next.ok().and_then(Url::new) {
            Some(next) => Ok(Some(next)),
            None => Err(failed(
                &self.label,
                "it redirects to what is no http(s) URL".into(),
            )),
        }
    }
}

pub(super) fn failed(label: &str, cause: String) -> ImportError {
    let url = label.into();
    ImportError::Download { url, cause }
}

/// A network error in a few words.
pub(super) fn describe(error: &(dyn Error + 'static), patience: Patience) -> String {
    match is_timeout(error) {
        true => format!("the server sent nothing for {:?}", patience.silence),
        false => root_cause(error),
    }
}

pub(super) fn is_timeout(error: &(dyn Error + 'static)) -> bool {
    causes(error).any(|cause| cause.downcast_ref().is_some_and(reqwest::Error::is_timeout))
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    // Those quote the URL whole.
    let quiet = causes(error).filter(|it| !it.is::<reqwest::Error>() && wrapped(*it).is_none());
    quiet
        .last()
        .map_or("the request failed".into(), ToString::to_string)
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| wrapped(error).or(error.source()))
}

/// What is inside an `io::Error`, which its `source` skips.
fn wrapped<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    Some(error.downcast_ref::<io::Error>()?.get_ref()?)
}

/// In either case, as the library reads them.
fn variable(name: &str) -> Option<String> {
    let value = env::var(name.to_uppercase()).or_else(|_| env::var(name));
    value.ok().filter(|value| !value.is_empty())
}
