use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::PathBuf;

use lostwax_store::{BackupError, ImportError, Size};

use super::deploy::DeployError;
use super::finish::FinishError;
use crate::api::SettingsError;
use crate::fleet;

/// Why a command failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no store was named; give --store DIR_OR_S3_URL, or set LOSTWAX_STORE")]
    NoStore,
    #[error(
        "cannot listen on {address}: {cause}; \
         give {option} an address of this machine, with a port that is free"
    )]
    Listen {
        option: &'static str,
        address: SocketAddr,
        cause: io::Error,
    },
    #[error("{0} holds no rules for a fence: {1}")]
    Rules(PathBuf, String),
    #[error("cannot run the server: {0}; check the limits on threads and open files")]
    Runtime(io::Error),
    #[error("cannot write {0}: {1}; check the path, its permissions and the free space")]
    Write(PathBuf, io::Error),
    #[error("{path} has {device}, and the image needs {image}; use a larger device")]
    DeviceTooSmall {
        path: PathBuf,
        device: Size,
        image: Size,
    },
    #[error("the store is damaged: {0} cannot be trusted")]
    Damaged(String),
    #[error(transparent)]
    Backup(#[from] BackupError),
    #[error("cannot print the result: {0}")]
    Output(io::Error),
    #[error(transparent)]
    Multicast(#[from] crate::multicast::OptionsError),
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error(transparent)]
    Export(#[from] crate::export::StartError),
    #[error("the deployment has stopped: {0}")]
    Stopped(String),
    #[error(transparent)]
    Deploy(#[from] DeployError),
    #[error(transparent)]
    Finish(#[from] FinishError),
    #[error(transparent)]
    Import(#[from] ImportError),
    #[error(transparent)]
    Fleet(#[from] fleet::Error),
    #[error(transparent)]
    Store(#[from] lostwax_store::Error),
}

impl Error {
    /// The reader has gone, as `head` does, and wants no message.
    pub fn is_broken_pipe(&self) -> bool {
        matches!(self, Self::Output(it) | Self::Write(_, it) if it.kind() == ErrorKind::BrokenPipe)
    }
}
