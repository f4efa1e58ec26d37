//! A request's body: whole as JSON, or as a reader for the importer's thread.

use std::convert::Infallible;
use std::fmt;
use std::io::{self, ErrorKind, Read};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use http_body_util::BodyExt;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserialize, DeserializeOwned, Deserializer, MapAccess, Visitor};
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::numbers::with_plain_integers;
use super::{Api, ApiError, blocking, without_bom};

pub const MAX_JSON_BYTES: usize = 64 << 10;

/// How long the rest of a refused body is read.
const LINGER: Duration = Duration::from_secs(30);

#[derive(Clone)]
struct Frames {
    body: Arc<Mutex<Body>>,
    /// How long the caller may keep silent.
    patience: Duration,
}

impl Frames {
    async fn next(&self) -> io::Result<Option<Bytes>> {
        match timeout(self.patience, self.body.lock().await.frame()).await? {
            None => Ok(None),
            Some(Ok(frame)) => Ok(Some(frame.into_data().unwrap_or_default())),
            Some(Err(_)) => Err(ErrorKind::UnexpectedEof.into()),
        }
    }
}

pub struct Incoming {
    frames: Frames,
    /// If the caller has declared it.
    pub length: Option<u64>,
}

impl FromRequest<Api> for Incoming {
    type Rejection = Infallible;

    async fn from_request(request: Request, api: &Api) -> Result<Self, Infallible> {
        Ok(Self::new(request.into_body(), api.settings.patience()))
    }
}

impl Incoming {
    pub fn new(body: Body, patience: Duration) -> Self {
        let length = body.size_hint().exact();
        let body = Arc::new(Mutex::new(body));
        let frames = Frames { body, patience };
        Self { frames, length }
    }

    /// For use outside the runtime's own thread.
    pub fn reader(&self) -> impl Read + Send + 'static {
        Reader {
            runtime: Handle::current(),
            frames: self.frames.clone(),
            unread: Bytes::new(),
        }
    }

    /// Takes any content type, since `curl -d` sends a wrong one.
    pub async fn json<T>(self, limit: usize) -> Result<T, ApiError>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let bytes = self.whole(limit).await?;
        blocking(move || {
            let json = with_plain_integers(without_bom(&bytes));
            let parsed = serde_json::from_slice(&json).map(|Object(fields)| fields);
            parsed.map_err(|it| ApiError::bad_request(format!("the JSON body is not valid: {it}")))
        })
        .await
    }

    async fn whole(&self, limit: usize) -> Result<Vec<u8>, ApiError> {
        let mut bytes = Vec::new();
        while self.length.unwrap_or(bytes.len() as u64) <= limit as u64 {
            match self.frames.next().await {
                Ok(Some(part)) => bytes.extend_from_slice(&part),
                Ok(None) => return Ok(bytes),
                Err(error) if error.kind() == ErrorKind::TimedOut => {
                    let text = "the rest of the body did not come in time; send it again";
                    return Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, text));
                }
                Err(_) => return Err(ApiError::bad_request("the body is cut off; send it again")),
            }
        }
        let most = match limit >> 20 {
            0 => format!("{} KiB", limit >> 10),
            mebibytes => format!("{mebibytes} MiB"),
        };
        let text = format!("the body is too large: this call takes at most {most}");
        Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, text))
    }
}

/// Many clients read no answer before they have sent everything. Closing on them would show a
/// broken pipe in place of the reason for a refusal.
impl Drop for Incoming {
    fn drop(&mut self) {
        let frames = self.frames.clone();
        tokio::spawn(timeout(LINGER, async move {
            while let Ok(Some(_)) = frames.next().await {}
        }));
    }
}

struct Reader {
    runtime: Handle,
    frames: Frames,
    unread: Bytes,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            match self.runtime.block_on(self.frames.next())? {
                Some(part) => self.unread = part,
                None => return Ok(0),
            }
        }
        let part = self.unread.split_to(buffer.len().min(self.unread.len()));
        buffer[..part.len()].copy_from_slice(&part);
        Ok(part.len())
    }
}

/// A struct from a JSON object. Alone, serde would also fill it from an array, by position.
pub struct Object<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Fields<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Fields<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(fields))
            }
        }

        from.deserialize_map(Fields(PhantomData)).map(Self)
    }
}
