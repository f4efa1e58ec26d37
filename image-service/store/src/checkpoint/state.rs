//! What a checkpoint holds beside memory and disk. Only a hypervisor looks inside the bytes.

use serde::{Deserialize, Serialize};

use crate::document::as_base64;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedState {
    /// The version of the stream that brought it.
    pub format: u16,
    /// What the instance needs of a machine.
    #[serde(with = "as_base64")]
    pub offer: Vec<u8>,
    /// In the order in which they came.
    pub parts: Vec<SavedPart>,
}

/// The state of one CPU or device.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedPart {
    pub name: String,
    pub version: u16,
    #[serde(with = "as_base64")]
    pub bytes: Vec<u8>,
}
