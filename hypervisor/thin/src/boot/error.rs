//! Why the hypervisor cannot start, and how it says so.

use alloc::string::String;
use core::fmt::{self, Write};

use lostwax_mediators::{PciId, net, storage};
use lostwax_stream::StartError;
use lostwax_wire::{ConfigError, MacAddress, Misfit};

use crate::machine::{console, host};

#[derive(Debug, thiserror::Error)]
pub enum BootError {
    #[error("the firmware could not {action} ({status})")]
    Firmware {
        action: &'static str,
        status: uefi::Status,
    },
    #[error("the settings in \\EFI\\BOOT\\LOSTWAX.CFG or on the command line are no good: {0}")]
    Config(#[from] ConfigError),
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("a fenced instance needs this machine's IOMMU, but {0}")]
    Iommu(&'static str),
    #[error(
        "no supported NIC has the address {mac}. Lostwax drives {}; this machine has: {found}",
        net::SUPPORTED
    )]
    NoNic { mac: MacAddress, found: String },
    #[error(
        "the NIC {0} cannot be fenced. Lostwax mediates {known}; hide any other from the instance \
         (`hide_devices`)",
        known = net::MEDIATED
    )]
    Unfenceable(String),
    #[error(
        "the NIC {0} cannot be shared with the OS. Lostwax mediates {known}; deploy over a second NIC",
        known = net::MEDIATED
    )]
    Unshareable(PciId),
    #[error(transparent)]
    Nic(#[from] net::NicError),
    #[error(
        "no supported disk. Lostwax mediates {}; this machine's storage controllers are: {found}",
        storage::SUPPORTED
    )]
    NoDisk { found: String },
    #[error("{0}. Lostwax does not see the disks of this machine's other controllers: {1}")]
    Unseen(StartError, String),
    #[error("the deployment is over, and has no disk here; stop serving its iPXE script")]
    Over,
    #[error(transparent)]
    Start(#[from] StartError),
}

impl BootError {
    /// Whether the machine is to blame, and how.
    pub fn misfit(&self) -> Option<Misfit> {
        match self {
            Self::Unsupported(_)
            | Self::Iommu(_)
            | Self::NoNic { .. }
            | Self::Unfenceable(_)
            | Self::Unshareable(_)
            | Self::Nic(net::NicError::Unsupported(_) | net::NicError::Unmapped)
            | Self::NoDisk { .. }
            | Self::Unseen(..) => Some(Misfit::Hardware),
            Self::Start(StartError::NoDiskMatches { .. }) => Some(Misfit::Disk),
            _ => None,
        }
    }
}

/// Says what a firmware call was for.
pub trait Doing<T> {
    fn doing(self, action: &'static str) -> Result<T, BootError>;
}

impl<T, D: fmt::Debug> Doing<T> for uefi::Result<T, D> {
    fn doing(self, action: &'static str) -> Result<T, BootError> {
        self.map_err(|error| BootError::Firmware {
            action,
            status: error.status(),
        })
    }
}

/// Shows a line on the firmware's own console.
pub fn show(line: &dyn fmt::Display) {
    uefi::system::with_stdout(|screen| {
        let _ = writeln!(screen, "Lostwax cannot go on: {line}");
    });
}

/// Fails in the firmware's copy, which has no log.
pub fn halt_early(error: &dyn fmt::Display) -> ! {
    console::last_words(format_args!("{error}"));
    show(error);
    host::halt()
}
