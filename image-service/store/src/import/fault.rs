//! What a decoder has against a file, in a form that can leave the sandbox.

use std::borrow::Cow;
use std::io;

use serde::{Deserialize, Serialize};

use super::format::Compression;
use super::{DiskFormat, ImportError};
use crate::Size;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Fault {
    /// Names the part that the file ends before.
    CutOff(Cow<'static, str>),
    Damaged(Cow<'static, str>),
    /// Completes "the image ...".
    Feature(Cow<'static, str>),
    TooLarge(u64),
    Bomb {
        packed: u64,
        unpacked: u64,
    },
    WindowTooLarge,
    Unreadable(String),
    /// The decoder crashed, hung or ran out of memory.
    Stopped(String),
    NoSandbox(String),
    NoLandlock,
}

/// What was being decoded.
#[derive(Debug, Clone, Copy)]
pub(super) enum Subject {
    Disk(DiskFormat),
    Compressed(Compression),
}

impl Subject {
    fn name(self) -> &'static str {
        match self {
            Self::Disk(DiskFormat::Vmdk) => "VMDK",
            Self::Disk(DiskFormat::Vhd) => "VHD",
            Self::Disk(DiskFormat::Vhdx) => "VHDX",
            Self::Disk(format) => format.name(),
            Self::Compressed(compression) => compression.name(),
        }
    }
}

impl Fault {
    pub fn cut_off(part: &'static str) -> Self {
        Self::CutOff(part.into())
    }

    pub fn damaged(cause: impl Into<Cow<'static, str>>) -> Self {
        Self::Damaged(cause.into())
    }

    /// Fails with the first of `features` that applies.
    pub fn refuse(features: &[(bool, &'static str)]) -> Result<(), Self> {
        match features.iter().find(|(applies, _)| *applies) {
            Some(&(_, feature)) => Err(Self::Feature(feature.into())),
            None => Ok(()),
        }
    }

    pub fn about(self, subject: Subject) -> ImportError {
        use Subject::{Compressed, Disk};
        let format = subject.name();
        match (self, subject) {
            (Self::CutOff(part), _) => ImportError::CutOff(format!(
                "the {format} file ends before the end of {}",
                printable(&part)
            )),
            (Self::Damaged(cause), Disk(DiskFormat::Qcow2)) => {
                ImportError::Qcow2Damaged(io::Error::other(printable(&cause)))
            }
            (Self::Damaged(cause), Disk(_)) => ImportError::Damaged(format, printable(&cause)),
            (Self::Damaged(cause), Compressed(_)) => {
                ImportError::DamagedCompression(format, printable(&cause))
            }
            (Self::Feature(Cow::Borrowed(feature)), Disk(DiskFormat::Qcow2)) => {
                ImportError::Qcow2Feature(feature)
            }
            (Self::Feature(feature), _) => ImportError::Feature(format, printable(&feature)),
            (Self::TooLarge(bytes), _) => ImportError::TooLarge(Size(bytes)),
            (Self::Bomb { packed, unpacked }, _) => ImportError::Bomb {
                packed: Size(packed),
                unpacked: Size(unpacked),
            },
            (Self::WindowTooLarge, _) => ImportError::WindowTooLarge(format),
            (Self::Unreadable(cause), _) => ImportError::Unreadable {
                label: format!("the {format} file"),
                cause: io::Error::other(printable(&cause)),
            },
            (Self::Stopped(how), _) => ImportError::DecoderStopped(format, printable(&how)),
            (Self::NoSandbox(cause), _) => ImportError::NoSandbox(printable(&cause)),
            (Self::NoLandlock, _) => ImportError::NoLandlock(format),
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

/// A decoder's words may quote the image, and they end up in terminals and logs.
fn printable(text: &str) -> String {
    let words: Vec<_> = text.split_whitespace().collect();
    let line = words.join(" ");
    line.chars().filter(|c| !c.is_control()).take(400).collect()
}
