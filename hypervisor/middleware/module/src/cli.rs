//! The command line and the log of every module.

use std::path::PathBuf;
use std::process::ExitCode;
use std::{fmt, io};

use clap::{CommandFactory, FromArgMatches, Parser};
use lostwax_common::size::Size;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};

use crate::{Module, alone, supervised};

#[derive(Parser)]
#[command(version, arg_required_else_help = true)]
struct Options {
    /// The slot's name, for the log and the process list. Only a supervisor starts it so
    #[arg(conflicts_with = "Alone", required_unless_present = "Alone")]
    slot: Option<String>,
    #[command(flatten)]
    alone: Option<Alone>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "To run it by itself")]
#[group(requires_all = ["folder", "quota", "listen"])]
pub(crate) struct Alone {
    /// Where it keeps its data. It is made if it is missing
    #[arg(long, required = false)]
    pub folder: PathBuf,
    /// How much it may keep there, such as 1G
    #[arg(long, required = false, value_name = "SIZE")]
    pub quota: Size,
    /// The Unix socket at which it takes connections
    #[arg(long, required = false, value_name = "SOCKET")]
    pub listen: PathBuf,
    /// For root: the user and group to become, who is given the folder
    #[arg(long, value_name = "ID")]
    pub user: Option<u32>,
}

/// The whole of a module's program.
pub fn main<M: Module>() -> ExitCode {
    let command = Options::command().name(M::PROGRAM).about(M::ABOUT);
    let options = Options::from_arg_matches(&command.get_matches());
    let Options { slot, alone } = options.unwrap_or_else(|error| error.exit());
    log_as(&slot.map_or(M::PROGRAM.into(), |slot| format!("{slot} {}", M::PROGRAM)));
    match alone.map_or_else(supervised::run::<M>, alone::run::<M>) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}

/// Sends the log to standard error, with this name in each line.
pub fn log_as(name: &str) {
    struct Prefix(String);
    impl FormatTime for Prefix {
        fn format_time(&self, to: &mut Writer<'_>) -> fmt::Result {
            SystemTime
                .format_time(to)
                .and_then(|()| write!(to, " {}", self.0))
        }
    }
    let format = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false);
    // Standard error may be a file that has outgrown what a confined process may write.
    format
        .log_internal_errors(false)
        .with_timer(Prefix(name.into()))
        .init();
}
