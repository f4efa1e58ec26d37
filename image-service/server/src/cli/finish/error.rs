use std::io;
use std::path::PathBuf;

use lostwax_store::Size;
use lostwax_wire::ConfigError;

/// Why a disk was not finished.
#[derive(Debug, thiserror::Error)]
pub enum FinishError {
    #[error("cannot read {0}: {1}; give the LOSTWAX.CFG of the node's boot media")]
    NoConfig(PathBuf, io::Error),
    #[error("{0} is not the LOSTWAX.CFG of a deployment: {1}")]
    Config(PathBuf, ConfigError),
    #[error("cannot open {0}: {1}; give the whole disk, as a user who may write to it")]
    Open(PathBuf, io::Error),
    #[error("{0} is in use; unmount it, and stop any machine or other `finish` that has it open")]
    Busy(PathBuf),
    #[error(
        "{path} has {size}, and the deployment's disk ({disk}) has {expected}; \
         give that whole disk, or an exact copy of it"
    )]
    Size {
        path: PathBuf,
        size: Size,
        disk: String,
        expected: Size,
    },
    #[error(
        "{path} is not the deployment's half-filled disk, or has lost its fill map: {cause}; \
         look for the disk {disk}"
    )]
    NoMap {
        path: PathBuf,
        cause: String,
        disk: String,
    },
    #[error("the deployment has not started streaming, so there is nothing to save; deploy again")]
    NotStarted,
    #[error("the deployment is revoked, and its image is served no more")]
    Revoked,
    #[error(
        "the deployment is complete, but {0} has no partition table; \
         the disk that was completed is another"
    )]
    CompletedElsewhere(PathBuf),
    #[error(
        "a hypervisor or another `finish` is running this deployment, or the store takes no \
         writes, which would hide one; let it end or power its node off, and check the store"
    )]
    StillRunning,
    #[error("cannot reach the image service at {0}: {1}; check this system's network")]
    Network(String, io::Error),
    #[error(
        "the image service at {0} has not answered for {1} s; \
         check that it runs and that UDP reaches it, then run this again"
    )]
    Unreachable(String, u64),
    #[error(
        "the image service at {0} has sent nothing of the image for {1} s; \
         check that it runs, and its log, then run this again"
    )]
    Stalled(String, u64),
    #[error("the image service at {0} {1}")]
    Rejected(String, &'static str),
    #[error("cannot use {0}: {1}; copy a failing disk to one of the same size, and finish that")]
    Disk(PathBuf, io::Error),
    #[error(transparent)]
    Engine(lostwax_stream::StartError),
}
