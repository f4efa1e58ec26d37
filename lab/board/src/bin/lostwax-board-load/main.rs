//! The two ends of `lostwax-lab bench board`: a guest at native speed, and a host for its back end.

mod host;
mod reader;

use std::process::ExitCode;

use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Drives a back end or its peer at native speed.
#[derive(Parser)]
#[command(name = "lostwax-board-load", version)]
enum Command {
    /// Read at random from a vhost-user disk. Each line of input is a number of seconds to measure
    Read(reader::Options),
    /// Serve one such guest. Each line of input is `replace`, or limits in JSON
    Host(host::Options),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Read(options) => reader::run(&options),
        Command::Host(options) => host::run(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
