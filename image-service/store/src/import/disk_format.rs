//! The formats that a disk can be imported from.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// How a file holds its disk, once any compression around it is undone.
///
/// Parses from the names that Glance and qemu-img use, in any letter case.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", rename_all = "lowercase")]
pub enum DiskFormat {
    Raw,
    Qcow2,
    Vmdk,
    Vhd,
    Vhdx,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the format must be raw, qcow2, vmdk, vhd or vhdx; for a compressed file, \
     name what is inside it"
)]
pub struct DiskFormatError;

impl DiskFormat {
    /// As Glance has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Raw => "raw",
            Self::Qcow2 => "qcow2",
            Self::Vmdk => "vmdk",
            Self::Vhd => "vhd",
            Self::Vhdx => "vhdx",
        }
    }
}

impl FromStr for DiskFormat {
    type Err = DiskFormatError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            // Glance has names of its own for raw disks with these contents.
            "raw" | "gpt" | "iso" => Ok(Self::Raw),
            "qcow2" => Ok(Self::Qcow2),
            "vmdk" => Ok(Self::Vmdk),
            "vhd" | "vpc" => Ok(Self::Vhd),
            "vhdx" => Ok(Self::Vhdx),
            _ => Err(DiskFormatError),
        }
    }
}

impl TryFrom<String> for DiskFormat {
    type Error = DiskFormatError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for DiskFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
