//! A node's disks, as it describes them to the service.

use alloc::string::String;

use serde::{Deserialize, Serialize};

/// The longest serial number, model or path, so that a [`Brief`](crate::Brief) fits a datagram.
pub const MAX_DISK_TEXT_BYTES: usize = 128;

/// What tells a disk from all others.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DiskIdentity {
    pub serial: String,
    pub model: String,
    /// An ATA disk's world-wide name, or a namespace's NGUID or else its EUI-64.
    pub wwn: Option<u128>,
    /// The namespaces of one NVMe controller share its serial number and model.
    pub namespace: Option<u32>,
    pub bytes: u64,
    pub sector_bytes: u32,
    /// Where it was found, as udev names it: `pci-0000:00:1f.2-ata-1`.
    pub path: String,
    /// Only its path tells it from another disk, so it must stay there.
    pub anonymous: bool,
}

impl DiskIdentity {
    /// Whether the two say the same of themselves, wherever they are.
    pub fn looks_like(&self, other: &Self) -> bool {
        (&self.serial, &self.model, self.wwn) == (&other.serial, &other.model, other.wwn)
            && self.namespace == other.namespace
            && (self.bytes, self.sector_bytes) == (other.bytes, other.sector_bytes)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transport {
    Sata,
    Ide,
    Nvme,
}

/// A disk that could become the root disk.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidate {
    pub disk: DiskIdentity,
    pub rotational: bool,
    pub transport: Transport,
}
