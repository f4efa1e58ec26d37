//! A program of its own, so that an upgrade of it needs no restart of its supervisor.

use std::process::ExitCode;

use clap::Parser;

/// The vsock device of one guest. lostwax-board or lostwax-middleware starts it: it is not run by hand.
#[derive(Parser)]
#[command(name = "lostwax-channel", version)]
struct Options {
    /// The slot's name, for the log and the process list
    slot: String,
}

fn main() -> ExitCode {
    let Options { slot } = Options::parse();
    lostwax_board::cli::log_as(&slot);
    match lostwax_channel::run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}
