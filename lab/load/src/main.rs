//! `lostwax-load`: runs one load, and prints its figures as one JSON object.

#![forbid(unsafe_code)]

mod commands;
mod share;

use std::process::ExitCode;

use clap::Parser;

/// Load for the image service's benchmarks. All data is compared with the raw image.
#[derive(Parser)]
#[command(
    version,
    after_help = "Example:\n  lostwax-load copy --service 127.0.0.1:7470 --roster deployments.json \
                  --image disk.raw --first 16 --count 4096"
)]
enum Command {
    /// Each node copies a run of chunks, as its background copy would
    Copy(commands::Copy),
    /// Each node replays a trace of reads that its guest waits for
    Replay(commands::Replay),
    /// Each node copies a run of chunks through losses of its own, by multicast where it can
    Share(share::Share),
    /// Reads a run of chunks from an ATA-over-Ethernet target
    Aoe(commands::Aoe),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Copy(command) => command.run(),
        Command::Replay(command) => command.run(),
        Command::Share(command) => command.run(),
        Command::Aoe(command) => command.run(),
    };
    match outcome {
        Ok(figures) => {
            println!("{figures}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("lostwax-load: error: {error}");
            ExitCode::FAILURE
        }
    }
}
