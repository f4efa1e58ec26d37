//! An HTTP server. Each connection has a task of its own, so that none waits for another.

mod connection;
mod strangers;
pub mod tls;

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

pub use strangers::Trust;

use connection::Connection;
use strangers::Strangers;
use tls::TlsAcceptor;

/// How long the calls that are running at a shutdown have to end.
const GRACE: Duration = Duration::from_secs(10);

/// What makes `accept` fail, such as a lack of files, makes it fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Site {
    pub router: Router,
    /// Answers those who speak plain HTTP to a port that takes TLS.
    pub not_tls: Router,
    /// How long a caller may keep silent.
    pub patience: Duration,
}

impl Site {
    /// Serves until `stop`, and then until the calls that are running have ended. `tls` is asked at
    /// each connection, so that a certificate can be replaced.
    pub async fn listen(
        self,
        listener: TcpListener,
        tls: impl Fn() -> Option<TlsAcceptor>,
        stop: impl Future<Output = ()>,
    ) {
        connection::describe();
        let closing = watch::Sender::new(());
        let mut strangers = Strangers::new();
        let mut stop = pin!(stop);
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                () = &mut stop => break,
            };
            match accepted {
                Ok((stream, _)) => {
                    let trust = Trust::default();
                    let connection = Connection {
                        site: self.clone(),
                        tls: tls(),
                        trust: trust.clone(),
                        closing: closing.subscribe(),
                    };
                    strangers
                        .add(trust, tokio::spawn(connection.serve(stream)))
                        .await;
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection to the API: {error}");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        drop(listener);
        tracing::info!("stopping");
        closing.send_replace(());
        if timeout(GRACE, closing.closed()).await.is_err() {
            let count = closing.receiver_count();
            tracing::warn!("cutting off {count} calls that did not end in {GRACE:?}");
        }
    }
}
