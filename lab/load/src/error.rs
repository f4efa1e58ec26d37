//! Why a run, or one node of it, has failed.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {0}: {1}")]
    Input(PathBuf, String),
    #[error("the network failed: {0}")]
    Network(#[from] io::Error),
    #[error("there is no Ethernet interface named {0}")]
    NoInterface(String),
    #[error("the server refused: {0}")]
    Refused(String),
    #[error("the server gave no answer for {0:.0?}; check that it runs, and at this address")]
    Silence(Duration),
    #[error("the bytes at {0} are not the image's; check that the server has this image")]
    WrongData(u64),
}
