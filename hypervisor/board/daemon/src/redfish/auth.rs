//! Accounts, and who is calling.

use axum::http::{HeaderMap, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use lostwax_common::https::tls::{self, TlsAcceptor};

use super::{Fault, Outcome, Service, text};
use crate::config::{self, Config, Role};
use crate::firmware::Keys;
use crate::{Error, Result, files};

/// Nothing slows a guesser down, so the password must.
pub const SHORTEST_PASSWORD: usize = 16;

#[derive(Clone, PartialEq, Eq)]
pub struct Account {
    pub name: String,
    pub role: Role,
    /// Hashes compare in constant time, whatever the passwords' lengths.
    password: blake3::Hash,
}

impl Account {
    fn read(config: &config::Account) -> Result<Self> {
        let password = files::read_text(&config.password_file)?;
        let password = password.trim();
        if password.chars().count() < SHORTEST_PASSWORD || password.contains(['\r', '\n']) {
            return Err(Error::Invalid(format!(
                "{} must hold one line of at least {SHORTEST_PASSWORD} characters; make one with `openssl rand -hex 16`",
                config.password_file.display()
            )));
        }
        Ok(Self {
            name: config.name.clone(),
            role: config.role,
            password: blake3::hash(password.as_bytes()),
        })
    }
}

/// All that a reload replaces.
pub struct Secrets {
    pub(super) tls: TlsAcceptor,
    pub(super) firmware_keys: Keys,
    pub(super) accounts: Vec<Account>,
}

impl Secrets {
    pub fn read(config: &Config) -> Result<Self> {
        let tls = tls::acceptor(&config.tls_cert, &config.tls_key);
        Ok(Self {
            tls: tls.map_err(|error| Error::Invalid(error.to_string()))?,
            firmware_keys: Keys::read(&config.firmware_keys)?,
            accounts: config
                .accounts
                .iter()
                .map(Account::read)
                .collect::<Result<_>>()?,
        })
    }

    pub(super) fn log_in(&self, name: &str, password: &str) -> Option<Account> {
        let password = blake3::hash(password.as_bytes());
        let mut accounts = self.accounts.iter();
        accounts
            .find(|it| it.password == password && it.name == name)
            .cloned()
    }
}

pub fn caller(service: &Service, headers: &HeaderMap) -> Outcome<Account> {
    let secrets = service.secrets();
    // A browser can add no header to a WebSocket, so it gives the token as a subprotocol.
    let protocols = text(headers, header::SEC_WEBSOCKET_PROTOCOL)
        .into_iter()
        .flat_map(|it| it.split(','));
    let mut tokens = text(headers, "x-auth-token").into_iter().chain(protocols);
    let by_token = tokens.find_map(|token| service.sessions.account(token.trim()));
    let by_password = || {
        let (scheme, encoded) = text(headers, header::AUTHORIZATION)?.split_once(' ')?;
        let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
        let (name, password) = decoded.split_once(':')?;
        let account = secrets.log_in(name, password);
        account.filter(|_| scheme.eq_ignore_ascii_case("basic") && !is_from_another_site(headers))
    };
    let account = by_token
        .filter(|it| secrets.accounts.contains(it))
        .or_else(by_password);
    account.ok_or_else(Fault::stranger)
}

/// A browser sends a password that it remembers for any page that asks it to.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    text(headers, header::ORIGIN).is_some_and(|origin| {
        origin.split_once("://").map(|it| it.1) != text(headers, header::HOST)
    })
}
