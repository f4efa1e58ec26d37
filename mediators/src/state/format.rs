//! A module's state as bytes, and why there may be none.

use alloc::string::String;
use alloc::vec::Vec;

use lostwax_hal::Part;
use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StateError {
    #[error("the state of {0} is of a later release; upgrade Lostwax on the destination")]
    TooNew(String),
    #[error("the state of {0} is damaged")]
    Damaged(String),
    /// The reason is a clause, as in "its driver has turned on a second receive queue".
    #[error("{device} cannot move, since {reason}")]
    Unmovable { device: String, reason: String },
}

pub fn encode(name: String, version: u16, state: &impl Serialize) -> Part {
    let bytes = postcard::to_extend(state, Vec::new()).expect("a vector has room");
    Part {
        name,
        version,
        bytes,
    }
}

/// Reads a part of this version. The bytes are as hostile as the guest.
pub fn decode<T: DeserializeOwned>(part: &Part, version: u16) -> Result<T, StateError> {
    match postcard::take_from_bytes(&part.bytes) {
        _ if part.version > version => Err(StateError::TooNew(part.name.clone())),
        Ok((state, [])) if part.version == version => Ok(state),
        _ => Err(StateError::Damaged(part.name.clone())),
    }
}
