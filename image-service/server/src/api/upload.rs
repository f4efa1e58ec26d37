//! A request's body, as a reader for the importer's thread.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use http_body_util::BodyExt;
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::time::timeout;

/// How long a caller may keep silent in the middle of an upload.
const PATIENCE: Duration = Duration::from_secs(60);

/// How long the rest of a refused upload is read.
const LINGER: Duration = Duration::from_secs(30);

pub struct Upload(Arc<Mutex<Body>>);

impl Upload {
    pub fn new(body: Body) -> Self {
        Self(Arc::new(Mutex::new(body)))
    }

    /// For use outside the runtime's own thread.
    pub fn reader(&self) -> impl Read + Send + 'static {
        Reader {
            runtime: Handle::current(),
            body: self.0.clone(),
            unread: Bytes::new(),
        }
    }
}

/// Many clients read no answer before they have sent everything. Closing on them would show a
/// broken pipe in place of the reason for a refusal.
impl Drop for Upload {
    fn drop(&mut self) {
        let body = self.0.clone();
        tokio::spawn(timeout(LINGER, async move {
            let mut body = body.lock().await;
            while let Some(Ok(_)) = body.frame().await {}
        }));
    }
}

struct Reader {
    runtime: Handle,
    body: Arc<Mutex<Body>>,
    unread: Bytes,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let next = async { timeout(PATIENCE, self.body.lock().await.frame()).await };
            match self.runtime.block_on(next)? {
                None => return Ok(0),
                Some(Ok(frame)) => self.unread = frame.into_data().unwrap_or_default(),
                Some(Err(_)) => return Err(ErrorKind::UnexpectedEof.into()),
            }
        }
        let part = self.unread.split_to(buffer.len().min(self.unread.len()));
        buffer[..part.len()].copy_from_slice(&part);
        Ok(part.len())
    }
}
