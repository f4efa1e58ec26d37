//! `serve`: the HTTP API and the block protocol, until a signal ends them.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use serde_json::json;
use tokio::net::TcpListener;

use super::signals::Signals;
use super::{Error, Output, StoreOptions};
use crate::api::{self, Api, Probe, Settings};
use crate::export;
use crate::fleet::{Fleet, Role};
use crate::imports::{self, Imports};
use crate::multicast::{self, Multicast};
use crate::telemetry::Telemetry;
use crate::{stream, udp};

#[derive(clap::Args)]
pub struct Options {
    /// Where nodes reach the service, by UDP, and by TCP for checkpoints and snapshots
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7470")]
    wire: SocketAddr,
    #[command(flatten)]
    api: api::Options,
    #[command(flatten)]
    imports: imports::Options,
    #[command(flatten)]
    export: export::Options,
    #[command(flatten)]
    multicast: multicast::Options,
}

pub fn run(store: &StoreOptions, options: &Options, output: Output) -> Result<(), Error> {
    lostwax_store::share_heap();
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .init();
    let telemetry = Telemetry::install();
    let settings = Arc::new(Settings::load(&options.api)?);
    let store = store.create()?;
    let fleet = Fleet::start(store.clone(), Role::Service)?;
    let imports = Imports::start(store.clone(), &options.imports)?;
    let exports = export::start(&options.export, &store)?;

    // Only now, so that a signal still ends a start that waits for the store.
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build().map_err(Error::Runtime)?;
    let signals = runtime.block_on(async { Signals::catch(settings.clone()) });
    let signals = signals.map_err(Error::Runtime)?;
    let listener = runtime.block_on(TcpListener::bind(options.api.http));
    let listener = listener.map_err(deaf("--http", options.api.http))?;
    let http = listener.local_addr().map_err(Error::Runtime)?;
    let multicast = Multicast::start(&options.multicast, options.wire)?;
    let wire = stream::bind(options.wire).and_then(|(datagrams, streams)| {
        stream::start(streams, store.clone(), fleet.clone())?;
        udp::start(datagrams, fleet.clone(), multicast)
    });
    let wire = wire.map_err(deaf("--wire", options.wire))?;
    let url = format!("{}://{http}", settings.scheme());
    output.print(
        &json!({"http": http, "url": url, "wire": wire, "nbd": exports.nbd, "aoe": exports.aoe}),
        &format!("Serving the API at {url}, and nodes at {wire} (UDP).{exports}"),
    )?;

    let api = Api {
        settings,
        store,
        fleet: fleet.clone(),
        imports: imports.clone(),
        telemetry,
        probe: Probe::default(),
    };
    runtime.block_on(api.serve(listener, signals.stop()));
    let saved = fleet.stop();
    imports.stop();
    runtime.shutdown_background();
    Ok(saved?)
}

fn deaf(option: &'static str, address: SocketAddr) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Listen {
        option,
        address,
        cause,
    }
}
