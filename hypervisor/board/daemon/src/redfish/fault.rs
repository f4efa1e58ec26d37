//! Errors, in Redfish's form.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::Error;

pub struct Fault {
    status: StatusCode,
    /// With their ids in the Base registry.
    messages: Vec<Value>,
}

pub fn message(id: &str, text: impl Into<String>) -> Value {
    json!({"MessageId": format!("Base.1.16.{id}"), "Message": text.into()})
}

impl Fault {
    pub fn of(status: StatusCode, id: &str, text: impl Into<String>) -> Self {
        Self::all(status, vec![message(id, text)])
    }

    pub fn all(status: StatusCode, messages: Vec<Value>) -> Self {
        Self { status, messages }
    }

    pub fn general(status: StatusCode, text: impl Into<String>) -> Self {
        Self::of(status, "GeneralError", text)
    }

    pub fn bad(id: &str, text: impl Into<String>) -> Self {
        Self::of(StatusCode::BAD_REQUEST, id, text)
    }

    pub fn missing(path: &str) -> Self {
        Self::of(
            StatusCode::NOT_FOUND,
            "ResourceMissingAtURI",
            format!("there is nothing at {path}"),
        )
    }

    pub fn stranger() -> Self {
        Self::of(
            StatusCode::UNAUTHORIZED,
            "NoValidSession",
            "the credentials are missing or not valid",
        )
    }

    pub fn forbidden() -> Self {
        Self::of(
            StatusCode::FORBIDDEN,
            "InsufficientPrivilege",
            "this account's role does not allow that",
        )
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let (status, id) = match error {
            Error::Invalid(_) => (StatusCode::BAD_REQUEST, "GeneralError"),
            Error::Conflict(_) => (StatusCode::CONFLICT, "ResourceInUse"),
            Error::NotFound(_) => (StatusCode::NOT_FOUND, "ResourceNotFound"),
            Error::Full(_) => (StatusCode::INSUFFICIENT_STORAGE, "InsufficientStorage"),
            Error::Failed { .. } => (StatusCode::INTERNAL_SERVER_ERROR, "InternalError"),
        };
        Self::of(status, id, error.to_string())
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let first = &self.messages[0];
        let error = json!({
            "code": first["MessageId"],
            "message": first["Message"],
            "@Message.ExtendedInfo": self.messages,
        });
        let mut response = super::represent(self.status, json!({"error": error}));
        if self.status == StatusCode::UNAUTHORIZED {
            super::set(
                response.headers_mut(),
                "www-authenticate",
                "Basic realm=\"lostwax-board\", charset=\"UTF-8\"",
            );
        }
        response
    }
}
