//! Who may make a call.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};

use super::ApiError;
use super::token::{Role, Tokens};

/// Returns the caller's role, if it is at least `needed`.
pub fn admit(tokens: Option<&Tokens>, headers: &HeaderMap, needed: Role) -> Result<Role, ApiError> {
    let role = match tokens {
        Some(tokens) => tokens.role(text(headers, header::AUTHORIZATION.as_str()).unwrap_or("")),
        None if may_be_from_a_web_page(headers) => Role::Anyone,
        None => Role::Admin,
    };
    match role {
        _ if role >= needed => Ok(role),
        Role::Anyone if tokens.is_some() => Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            "the token is missing or wrong; send `Authorization: Bearer TOKEN`, \
             with a token from the service's --token-file or --read-token-file",
        )),
        Role::Anyone => Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "a service with no token takes no calls from web pages, and none for a host but \
             localhost or a loopback address; call it by that, or give it a --token-file",
        )),
        _ => Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "the token is read-only, so it changes nothing and reads no disk; \
             use one from the service's --token-file",
        )),
    }
}

pub fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

/// A browser lets any page send requests to loopback. It marks them with `Origin` or
/// `Sec-Fetch-Site`, unless the page's own name resolves to loopback, and then `Host` tells.
fn may_be_from_a_web_page(headers: &HeaderMap) -> bool {
    headers.contains_key(header::ORIGIN)
        || text(headers, "sec-fetch-site").is_some_and(|site| site != "none")
        || text(headers, header::HOST.as_str()).is_some_and(|host| !names_loopback(host))
}

fn names_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(is_loopback)
    })
}

/// A value that is not ASCII reads as empty, which no check accepts.
fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().unwrap_or_default())
}
