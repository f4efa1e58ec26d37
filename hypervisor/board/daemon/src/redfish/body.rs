//! The JSON of a POST or a PATCH.

use axum::extract::Request;
use axum::http::{StatusCode, header};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::fault::message;
use super::{Call, Fault, JSON, Outcome, PATIENCE, text};

pub const MAX_BYTES: usize = 64 << 10;

pub async fn read(request: Request) -> Outcome<Value> {
    let kind = text(request.headers(), header::CONTENT_TYPE).map(str::to_ascii_lowercase);
    let bytes = axum::body::to_bytes(request.into_body(), MAX_BYTES);
    let bytes = tokio::time::timeout(PATIENCE, bytes)
        .await
        .map_err(|_| too_slow())?;
    let too_long = |_| {
        Fault::of(
            StatusCode::PAYLOAD_TOO_LARGE,
            "PayloadTooLarge",
            format!("a request has at most {MAX_BYTES} bytes"),
        )
    };
    let bytes = bytes.map_err(too_long)?;
    if bytes.is_empty() {
        return Ok(json!({}));
    }
    if !kind.is_some_and(|kind| kind.starts_with(JSON)) {
        return Err(Fault::of(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "HeaderInvalid",
            format!("send Content-Type: {JSON}"),
        ));
    }
    parse(&bytes)
}

pub fn too_slow() -> Fault {
    Fault::general(
        StatusCode::REQUEST_TIMEOUT,
        "the request's body did not come in time",
    )
}

pub fn parse(bytes: &[u8]) -> Outcome<Value> {
    let bytes = bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(bytes);
    let wrong = |cause| {
        Fault::bad(
            "MalformedJSON",
            format!("the body is not a JSON object in UTF-8: {cause}"),
        )
    };
    serde_json::from_slice(bytes)
        .map(Value::Object)
        .map_err(wrong)
}

/// Takes properties by their JSON pointers, and knows which were left.
pub struct Fields<'a> {
    body: &'a Value,
    taken: Vec<&'static str>,
}

impl<'a> Fields<'a> {
    pub fn of(body: &'a Value) -> Self {
        let taken = Vec::new();
        Self { body, taken }
    }

    pub fn take<T: DeserializeOwned>(&mut self, pointer: &'static str) -> Outcome<Option<T>> {
        let Some(value) = self.body.pointer(pointer) else {
            return Ok(None);
        };
        self.taken.push(pointer);
        let wrong = |cause| {
            Fault::bad(
                "PropertyValueIncorrect",
                format!("{}: {cause}", &pointer[1..]),
            )
        };
        T::deserialize(value).map(Some).map_err(wrong)
    }

    pub fn require<T: DeserializeOwned>(&mut self, pointer: &'static str) -> Outcome<T> {
        let missing = || Fault::bad("PropertyMissing", format!("{} is missing", &pointer[1..]));
        self.take(pointer)?.ok_or_else(missing)
    }

    /// A message for each property that was not taken, in a resource that looks like `current`.
    fn left(&self, current: &Value) -> Vec<Value> {
        let (mut messages, mut open) = (Vec::new(), vec![(String::new(), self.body)]);
        while let Some((pointer, value)) = open.pop() {
            match value {
                _ if self.taken.contains(&pointer.as_str()) => {}
                Value::Object(members) => {
                    let members = members
                        .iter()
                        .filter(|(name, _)| !name.starts_with("@odata."));
                    open.extend(members.map(|(name, value)| (format!("{pointer}/{name}"), value)));
                }
                _ => messages.push(match current.pointer(&pointer) {
                    Some(_) => message(
                        "PropertyNotWritable",
                        format!("{} is read-only", &pointer[1..]),
                    ),
                    None => message(
                        "PropertyUnknown",
                        format!("there is no property {}", &pointer[1..]),
                    ),
                }),
            }
        }
        messages
    }

    /// For a POST, which does all that it is asked or nothing.
    pub fn finish(self) -> Outcome<()> {
        let left = self.left(&Value::Null);
        left.is_empty()
            .then_some(())
            .ok_or_else(|| Fault::all(StatusCode::BAD_REQUEST, left))
    }

    /// For a PATCH, which does what it can and names the rest. `apply` returns the new document.
    pub fn patch(
        self,
        call: &Call,
        current: &Value,
        apply: impl FnOnce() -> Outcome<Value>,
    ) -> Outcome {
        call.check_match(current)?;
        let left = self.left(current);
        match (self.taken.is_empty(), left.is_empty()) {
            (true, true) => Err(Fault::bad("NoOperation", "the request changes nothing")),
            (true, false) => Err(Fault::all(StatusCode::BAD_REQUEST, left)),
            (false, true) => Ok(call.show(apply()?)),
            (false, false) => {
                let mut document = apply()?;
                document["@Message.ExtendedInfo"] = left.into();
                Ok(call.show(document))
            }
        }
    }
}

/// A reference to another resource.
#[derive(serde::Deserialize)]
pub struct Link {
    #[serde(rename = "@odata.id")]
    path: String,
}

impl Link {
    /// The id of a member of that collection.
    pub fn member_of(&self, collection: &str) -> Outcome<&str> {
        let id = self
            .path
            .strip_prefix(collection)
            .and_then(|it| it.strip_prefix('/'));
        let wrong = || {
            Fault::bad(
                "PropertyValueIncorrect",
                format!("{} is not in {collection}", self.path),
            )
        };
        Ok(id.ok_or_else(wrong)?.trim_end_matches('/'))
    }
}
