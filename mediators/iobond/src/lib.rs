//! IO-Bond: the bridge between a compute board and its base server, after BM-Hive (Zhang and
//! others, ASPLOS 2020). `docs/iobond.md` is the contract, and this is the same in code.
//!
//! The board sees virtio devices. The base sees [`control`] registers, for `lostwax-board`, and
//! [`data`] registers with shadow rings, for the back end. The two share no memory: a [`Bridge`]
//! for each queue copies between them.

#![forbid(unsafe_code)]

mod bridge;
mod channel;
pub mod control;
pub mod data;
mod piece;
mod pool;
mod register;

pub use bridge::{Bridge, Progress};
pub use channel::{Channel, Line};
pub use register::Register;
