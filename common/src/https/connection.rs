//! One connection, from its handshake to its end. No step waits for the caller without limit.

use std::io;
use std::pin::pin;

use axum::Extension;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use metrics::{counter, describe_counter, describe_gauge, gauge};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tower_layer::Layer;

use super::{Site, Trust};

const OPEN: &str = "lostwax_http_connections";
const FAILED_HANDSHAKES: &str = "lostwax_http_failed_handshakes_total";

/// The first byte that a TLS client sends (RFC 8446, section 5.1).
const TLS_HANDSHAKE: u8 = 22;

/// Bounds a request's head, and so the memory of a caller with no token.
const BUFFER_BYTES: usize = 64 << 10;

pub fn describe() {
    describe_gauge!(OPEN, "Open connections to the API");
    describe_counter!(FAILED_HANDSHAKES, "TLS handshakes that failed or timed out");
    gauge!(OPEN).set(0);
    counter!(FAILED_HANDSHAKES).increment(0);
}

/// Counts a connection, however its task ends.
struct Counted;

impl Counted {
    fn new() -> Self {
        gauge!(OPEN).increment(1);
        Self
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        gauge!(OPEN).decrement(1);
    }
}

enum Opening {
    Tls(Box<TlsStream<TcpStream>>),
    /// Also a connection that was closed unused, as load balancers do.
    NotTls(TcpStream),
}

async fn open(stream: TcpStream, tls: TlsAcceptor) -> io::Result<Opening> {
    let mut first = [0];
    stream.peek(&mut first).await?;
    Ok(match first {
        [TLS_HANDSHAKE] => Opening::Tls(tls.accept(stream).await?.into()),
        _ => Opening::NotTls(stream),
    })
}

pub struct Connection {
    pub site: Site,
    pub tls: Option<TlsAcceptor>,
    pub trust: Trust,
    /// Changes at a shutdown, which then waits for this to be dropped.
    pub closing: watch::Receiver<()>,
}

impl Connection {
    pub async fn serve(mut self, stream: TcpStream) {
        let _counted = Counted::new();
        // The kernel then drops a caller that stops reading its answer.
        let limited = SockRef::from(&stream).set_tcp_user_timeout(Some(self.site.patience));
        if limited.and_then(|()| stream.set_nodelay(true)).is_err() {
            return;
        }
        let Some(tls) = self.tls.take() else {
            return self.answer(stream).await;
        };
        let opened = tokio::select! {
            opened = timeout(self.site.patience, open(stream, tls)) => opened,
            _ = self.closing.changed() => return,
        };
        match opened {
            Ok(Ok(Opening::Tls(stream))) => self.answer(stream).await,
            Ok(Ok(Opening::NotTls(stream))) => {
                self.site.router = self.site.not_tls.clone();
                self.answer(stream).await;
            }
            Ok(Err(_)) | Err(_) => counter!(FAILED_HANDSHAKES).increment(1),
        }
    }

    async fn answer(mut self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let service = TowerToHyperService::new(Extension(self.trust).layer(self.site.router));
        let mut calls = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(self.site.patience)
                .max_buf_size(BUFFER_BYTES)
                .serve_connection(TokioIo::new(stream), service)
                .with_upgrades()
        );
        // An error here is the caller's: it hung up, kept silent, or did not speak HTTP.
        tokio::select! {
            _ = &mut calls => return,
            _ = self.closing.changed() => calls.as_mut().graceful_shutdown(),
        }
        let _ended = calls.await;
    }
}
