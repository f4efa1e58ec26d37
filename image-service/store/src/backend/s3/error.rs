use std::error::Error as _;
use std::iter::successors;
use std::path::PathBuf;

use object_store::client::{HttpError, HttpErrorKind};

/// Why an S3 store cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum S3Error {
    #[error(
        "there are no S3 credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or set \
         AWS_EC2_METADATA_DISABLED=false to ask the cloud's metadata service for this machine's role"
    )]
    NoCredentials,
    #[error("the S3 endpoint is not an http:// or https:// URL; correct AWS_ENDPOINT_URL")]
    Endpoint,
    #[error("{0} has a character that it cannot have; correct that variable")]
    Variable(String),
    #[error("cannot set up the S3 client: {0}; check the AWS_* variables")]
    Client(String),
    #[error("cannot use {0}: {1}; set AWS_CA_BUNDLE to a file of PEM certificates")]
    CaBundle(PathBuf, String),
    #[error(
        "{store} has no working conditional writes ({symptom}), so two writers could undo each \
         other's records; upgrade that S3 server, or use one that honours If-Match and If-None-Match"
    )]
    Unconditional {
        store: String,
        symptom: &'static str,
    },
    #[error("cannot use {store}: {fault}")]
    Request { store: String, fault: S3Fault },
}

/// Why a request failed. Of an answer only the status and the code are told, as the rest may quote
/// the request's credentials.
#[derive(Debug, thiserror::Error)]
pub enum S3Fault {
    #[error("it cannot be reached ({0}); check AWS_ENDPOINT_URL, the network and that server")]
    Unreachable(String),
    #[error("it is failing or overloaded ({0}); check that server, and try again")]
    Failing(String),
    #[error("its certificate is not trusted ({0}); name its authority's in AWS_CA_BUNDLE")]
    Certificate(String),
    #[error("its certificate is an authority's; give that server one with CA:FALSE")]
    AuthoritysCertificate,
    #[error("there is no such bucket; create it, or correct the name")]
    NoBucket,
    #[error(
        "access is denied ({0}); check the credentials, this machine's clock, \
         and that they may list, get, put and delete objects there"
    )]
    Denied(String),
    #[error("it does not implement the request ({0}); upgrade that server")]
    Unimplemented(String),
    #[error("it refused the request ({0}); check AWS_ENDPOINT_URL and AWS_REGION")]
    Refused(String),
}

/// What became of a request that did not succeed.
pub(super) enum Failure {
    NoSuchKey,
    /// A conditional write's condition did not hold.
    Precondition,
    Fault(S3Fault),
}

fn between<'a>(text: &'a str, start: &str, end: char) -> Option<&'a str> {
    text.split_once(start)?.1.split(end).next()
}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        let causes = || successors(error.source(), |&it| it.source());
        let root = causes().last().map(ToString::to_string).unwrap_or_default();
        if let Some(http) = causes().find_map(|it| it.downcast_ref::<HttpError>()) {
            return Self::Fault(match http.kind() {
                _ if root.contains("CaUsedAsEndEntity") => S3Fault::AuthoritysCertificate,
                _ if root.contains("certificate") => S3Fault::Certificate(root),
                HttpErrorKind::Connect => S3Fault::Unreachable(root),
                _ => S3Fault::Failing(root),
            });
        }
        // The type that holds the status and the body is private to object_store.
        let text = error.to_string();
        let status = between(&text, "status code: ", ' ').and_then(|it| it.parse::<u16>().ok());
        let code = between(&text, "<Code>", '<').or_else(|| between(&text, "(code: ", ')'));
        let code = code.filter(|it| it.len() < 64 && it.chars().all(char::is_alphanumeric));
        let told = match status {
            Some(status) => format!("HTTP {status} {}", code.unwrap_or_default()),
            None => root.chars().take(200).collect(),
        };
        let told = told.trim_end().into();
        Self::Fault(match (status, code) {
            // A bare 404 may be a gateway's, and says nothing of the object.
            (_, Some("NoSuchKey")) => return Self::NoSuchKey,
            (Some(304 | 412), _) => return Self::Precondition,
            (_, Some("NoSuchBucket")) => S3Fault::NoBucket,
            (Some(501), _) | (_, Some("NotImplemented")) => S3Fault::Unimplemented(told),
            // 409 is two conditional writes at the same moment, of which neither need have won.
            (Some(408 | 409 | 429 | 500..), _)
            | (_, Some("RequestTimeout" | "SlowDown" | "InternalError")) => S3Fault::Failing(told),
            (Some(401 | 403), _) | (_, Some("AccessDenied")) => S3Fault::Denied(told),
            _ => S3Fault::Refused(told),
        })
    }
}
