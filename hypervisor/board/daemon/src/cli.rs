//! The command line.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::{fs, panic, process};

use clap::{Args, Parser};
use lostwax_iobond::control::MAX_FIRMWARE_BYTES;
pub use lostwax_module::log_as;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::base::{Base, backend_program};
use crate::config::Config;
use crate::firmware::{Image, Version};
use crate::redfish::{Secrets, Service};
use crate::{Context, Result};

/// Serves the compute boards and VMs of one server as Redfish systems.
#[derive(Parser)]
#[command(
    name = "lostwax-board",
    version,
    after_help = "Example:\n  lostwax-board serve --config /etc/lostwax/board.toml"
)]
enum Command {
    /// Run the daemon
    ///
    /// Guests keep running when it ends. SIGHUP reloads the certificate, the accounts and the
    /// firmware keys, and replaces each back end and module with the program that is installed now.
    #[command(after_help = "Example:\n  lostwax-board serve --config /etc/lostwax/board.toml")]
    Serve(Configured),
    /// Check the configuration and the files that it names, and change nothing
    #[command(after_help = "Example:\n  lostwax-board check --config board.toml")]
    Check(Configured),
    /// Make a firmware image that the UpdateService takes
    #[command(
        after_help = "Example:\n  lostwax-board sign-firmware --key vendor.pem --model E3-1240 --firmware-version 1.4.0 code.fd 1.4.0.img"
    )]
    SignFirmware(Signing),
}

#[derive(Args)]
struct Configured {
    /// The configuration, in TOML
    #[arg(long, value_name = "FILE", default_value = "/etc/lostwax/board.toml")]
    config: PathBuf,
}

#[derive(Args)]
struct Signing {
    /// An Ed25519 private key, in PEM
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The Model of the boards that it is for, as Redfish shows it
    #[arg(long)]
    model: String,
    /// Three numbers. A board takes no version below its own
    #[arg(long, value_name = "X.Y.Z")]
    firmware_version: Version,
    /// The content of the flash
    code: PathBuf,
    /// The image to write, which must not exist
    image: PathBuf,
}

pub fn main() -> ExitCode {
    exit_code(match Command::parse() {
        Command::Serve(it) => serve(&it.config),
        Command::Check(it) => check(&it.config),
        Command::SignFirmware(it) => sign(it),
    })
}

pub(crate) fn exit_code(outcome: Result<()>) -> ExitCode {
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn check(path: &Path) -> Result<()> {
    let config = Config::read(path)?;
    Secrets::read(&config)?;
    backend_program(&config)?;
    println!(
        "{} is sound. Slots: {}.",
        path.display(),
        config.slots.len()
    );
    Ok(())
}

fn sign(it: Signing) -> Result<()> {
    let mut code = Vec::new();
    let read = |file: fs::File| {
        file.take(MAX_FIRMWARE_BYTES as u64 + 1)
            .read_to_end(&mut code)
    };
    fs::File::open(&it.code)
        .and_then(read)
        .to(format_args!("read {}", it.code.display()))?;
    let image = Image {
        model: it.model,
        version: it.firmware_version,
        code: &code,
    };
    let signed = image.sign(&it.key)?;
    let written = fs::File::create_new(&it.image).and_then(|mut file| file.write_all(&signed));
    written.to(format_args!("write {}", it.image.display()))
}

#[tokio::main(flavor = "current_thread")]
async fn serve(path: &Path) -> Result<()> {
    let config = Config::read(path)?;
    let secrets = Secrets::read(&config)?;
    let listener = TcpListener::bind(config.listen).await;
    let listener = listener.to(format_args!("listen on {}", config.listen))?;
    let listen_for = |kind| signal(kind).to("listen for signals");
    let (mut hangup, mut terminate) = (
        listen_for(SignalKind::hangup())?,
        listen_for(SignalKind::terminate())?,
    );
    log_as(&config.name);
    let report = panic::take_hook();
    // A slot whose thread has died would look well. A new daemon mends all.
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));
    let service = Arc::new(Service::new(Base::start(&config)?, secrets));
    tracing::info!("serving https://{}", listener.local_addr().to("listen")?);

    let (reloaded, path) = (service.clone(), path.to_owned());
    tokio::spawn(async move {
        while hangup.recv().await.is_some() {
            let (service, path) = (reloaded.clone(), path.clone());
            let _ended = tokio::task::spawn_blocking(move || reload(&service, &path)).await;
        }
    });
    service
        .serve(listener, async move {
            terminate.recv().await.unwrap_or_default()
        })
        .await;
    // Threads that are waiting for storage must not keep a restart waiting.
    process::exit(0)
}

fn reload(service: &Service, path: &Path) {
    match Config::read(path).and_then(|config| Secrets::read(&config)) {
        Ok(secrets) => service.renew(secrets),
        Err(error) => tracing::error!("keeping the old accounts and keys: {error}"),
    }
    for slot in &service.base.slots {
        if let Err(error) = slot.upgrade() {
            let name = &slot.config.name;
            return tracing::error!("the upgrade of {name}: {error}; the others stay as they are");
        }
    }
    tracing::info!("reloaded");
}
