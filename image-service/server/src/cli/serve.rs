//! `serve`: the HTTP API and the block protocol, until a signal ends them.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::serve::ListenerExt;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::{Error, Output, StoreOptions};
use crate::api::{self, Token};
use crate::export::{self, Listeners};
use crate::fleet::{Fleet, Role};
use crate::imports::{self, Imports};
use crate::multicast::{self, Multicast};
use crate::telemetry::Telemetry;
use crate::udp;

#[derive(clap::Args)]
pub struct Options {
    /// Where the HTTP API listens
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7471")]
    http: SocketAddr,
    /// Where nodes reach the service, by UDP
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7470")]
    wire: SocketAddr,
    /// A file that holds the API's bearer token
    #[arg(long, value_name = "FILE")]
    token_file: PathBuf,
    #[command(flatten)]
    imports: imports::Options,
    #[command(flatten)]
    export: export::Options,
    #[command(flatten)]
    multicast: multicast::Options,
}

pub fn run(store: &StoreOptions, options: &Options, output: Output) -> Result<(), Error> {
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .init();
    let telemetry = Telemetry::install();
    let token = Token::read(&options.token_file)?;
    let store = store.create()?;
    let fleet = Fleet::start(store.clone(), Role::Service)?;
    let imports = Imports::start(store.clone(), &options.imports)?;
    let router = api::router(
        store.clone(),
        fleet.clone(),
        imports.clone(),
        token,
        telemetry,
    );
    let exports = export::start(&options.export, &store)?;

    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build().map_err(Error::Runtime)?;
    let served = runtime.block_on(serve(options, router, fleet.clone(), exports, output));
    let saved = fleet.stop();
    imports.stop();
    runtime.shutdown_background();
    served.and(saved.map_err(Into::into))
}

async fn serve(
    options: &Options,
    router: axum::Router,
    fleet: Arc<Fleet>,
    exports: Listeners,
    output: Output,
) -> Result<(), Error> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::Runtime)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::Runtime)?;
    let deaf = |option, address| {
        move |cause| Error::Listen {
            option,
            address,
            cause,
        }
    };
    let listener = TcpListener::bind(options.http).await;
    let listener = listener.map_err(deaf("--http", options.http))?;
    let http = listener.local_addr().map_err(Error::Runtime)?;
    let multicast = Multicast::start(&options.multicast, options.wire)?;
    let wire = udp::start(options.wire, fleet, multicast).map_err(deaf("--wire", options.wire))?;
    output.print(
        &json!({"http": http, "wire": wire, "nbd": exports.nbd, "aoe": exports.aoe}),
        &format!("Serving the API at http://{http}, and nodes at {wire} (UDP).{exports}"),
    )?;

    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::select! {
        ended = axum::serve(listener, router) => ended.map_err(Error::Runtime),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}
