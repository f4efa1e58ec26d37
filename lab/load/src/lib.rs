//! Load for the image service: the hypervisor's own protocol client, on this system's sockets.
//!
//! A [`Swarm`] runs any number of [`Node`]s on one thread, each with a [`Task`]. Whatever they fetch
//! is compared with a [`Reference`]. [`aoe`] reads from the peer that the service is measured against.

#![forbid(unsafe_code)]

pub mod aoe;
mod enrol;
mod error;
pub mod figures;
mod input;
pub mod multicast;
mod node;
mod reader;
mod swarm;

pub use enrol::Enrolment;
pub use error::Error;
pub use input::{Reference, read_json, read_roster};
pub use node::{Inbox, Network, Node};
pub use reader::{Manner, Read, Reader};
pub use swarm::{Swarm, Task};
