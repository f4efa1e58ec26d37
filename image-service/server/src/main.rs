//! `lostwax-images`: imports disk images, and streams them to nodes.

#![forbid(unsafe_code)]

mod api;
mod cli;
mod damaged;
mod export;
mod fleet;
mod imports;
mod multicast;
mod node_log;
mod stream;
mod telemetry;
mod threads;
mod udp;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match cli::Cli::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is_broken_pipe() => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("lostwax-images: error: {error}");
            ExitCode::FAILURE
        }
    }
}
