//! Requests to a registry, with the token or login that it asks for.

use http_auth::{ChallengeParser, ChallengeRef};
use reqwest::StatusCode;
use reqwest::header::{self, HeaderMap, HeaderValue};
use serde::Deserialize;

use super::Reference;
use super::logins::Login;
use crate::import::source::files::read_small;
use crate::import::source::headers::secret;
use crate::import::source::http::{Answer, Http, failed};
use crate::import::source::retry::Failure;
use crate::{Fetcher, ImportError, Patience, SourceError, Url};

#[derive(Clone, Copy, PartialEq)]
enum Transport {
    Tls,
    /// As Docker treats a registry on this machine.
    TlsOrElsePlain,
    Plain,
}

#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

pub(super) struct Session {
    http: Http,
    reference: Reference,
    transport: Transport,
    /// Sent only when it is asked for.
    login: Option<Login>,
    /// The user's headers, and the `Authorization` that is in use.
    secret: HeaderMap,
}

impl Session {
    pub fn new(http: Http, reference: &Reference, settings: &Fetcher) -> Self {
        let mut secret = settings.headers.0.clone();
        let is_basic = |value: &HeaderValue| {
            let scheme = value.as_bytes().get(..6);
            scheme.is_some_and(|scheme| scheme.eq_ignore_ascii_case(b"basic "))
        };
        let given = match secret.get(header::AUTHORIZATION).is_some_and(is_basic) {
            true => secret.remove(header::AUTHORIZATION),
            false => reference.login.clone(),
        };
        let transport = match (settings.plain_http, reference.is_loopback()) {
            (true, _) => Transport::Plain,
            (false, true) => Transport::TlsOrElsePlain,
            (false, false) => Transport::Tls,
        };
        Self {
            login: given.map(Login::Basic).or(settings.logins.of(reference)),
            reference: reference.clone(),
            http,
            transport,
            secret,
        }
    }

    pub fn patience(&self) -> Patience {
        self.http.patience
    }

    /// `path` is inside the repository. A token that has expired is renewed.
    pub fn get(&mut self, path: &str, open: &HeaderMap) -> Result<Answer, Failure> {
        let is_challenge = |answer: &Answer| {
            // Where a redirect led must not be able to ask for the login.
            answer.response.status() == StatusCode::UNAUTHORIZED && !answer.is_foreign
        };
        let mut answer = self.send(path, open)?;
        if is_challenge(&answer)
            && let Some(authorization) = self.authorization(&answer)?
        {
            self.secret.insert(header::AUTHORIZATION, authorization);
            answer = self.send(path, open)?;
        }
        if is_challenge(&answer) && matches!(self.login, Some(Login::Elsewhere)) {
            return Err(SourceError::CredentialHelper(answer.label).into());
        }
        Ok(answer)
    }

    fn send(&mut self, path: &str, open: &HeaderMap) -> Result<Answer, Failure> {
        let scheme = match self.transport {
            Transport::Plain => "http",
            Transport::Tls | Transport::TlsOrElsePlain => "https",
        };
        let url = self.reference.url(scheme, path);
        let (url, label) = (
            url.ok_or(SourceError::Reference)?,
            self.reference.to_string(),
        );
        let sent = self.http.get(&url, &label, open, &self.secret);
        if self.transport == Transport::TlsOrElsePlain {
            match sent.as_ref().map_err(|failure| &failure.error) {
                Ok(_) => self.transport = Transport::Tls,
                Err(ImportError::Source(SourceError::Handshake { .. })) => {
                    self.transport = Transport::Plain;
                    return self.send(path, open);
                }
                Err(_) => {}
            }
        }
        sent
    }

    /// Answers the first challenge that it can.
    fn authorization(&self, refusal: &Answer) -> Result<Option<HeaderValue>, Failure> {
        let lines = refusal.response.headers().get_all(header::WWW_AUTHENTICATE);
        let lines = lines.iter().filter_map(|line| line.to_str().ok());
        for challenge in lines.flat_map(|line| ChallengeParser::new(line).map_while(Result::ok)) {
            match challenge.scheme.to_ascii_lowercase().as_str() {
                "bearer" => return self.token(&challenge).map(Some),
                "basic" if self.basic().is_some() => return Ok(self.basic()),
                _ => {}
            }
        }
        Ok(None)
    }

    fn basic(&self) -> Option<HeaderValue> {
        match &self.login {
            Some(Login::Basic(login)) => Some(login.clone()),
            Some(Login::Elsewhere) | None => None,
        }
    }

    /// Gets one from the server that the registry names, which is shown the login.
    fn token(&self, challenge: &ChallengeRef<'_>) -> Result<HeaderValue, Failure> {
        let label = format!("a token for {}", self.reference);
        let parameter = |wanted: &str| {
            let mut parameters = challenge.params.iter();
            let found = parameters.find(|(name, _)| name.eq_ignore_ascii_case(wanted));
            found.map(|(_, value)| value.to_unescaped())
        };
        let realm = parameter("realm").and_then(|realm| realm.parse::<Url>().ok());
        let mut realm =
            realm.ok_or_else(|| failed(&label, "the registry names no realm".into()))?;
        if realm.address.scheme() == "http" && self.transport != Transport::Plain {
            return Err(failed(&label, format!("{realm} does not use TLS")).into());
        }
        let scope = format!("repository:{}:pull", self.reference.repository);
        (realm.address.query_pairs_mut())
            .extend_pairs(parameter("service").map(|service| ("service", service)))
            .append_pair("scope", &scope);
        realm.login = self.basic();

        let none = HeaderMap::new();
        let answer = self.http.get(&realm, &label, &none, &none)?.accept()?;
        let grant = read_small(answer.response, "answer with", &label)?;
        let token = serde_json::from_slice(&grant)
            .ok()
            .and_then(|grant: Grant| {
                let token = grant.token.filter(|it| !it.is_empty());
                secret(&format!("Bearer {}", token.or(grant.access_token)?))
            });
        token.ok_or_else(|| failed(&label, "the answer holds none".into()).into())
    }
}
