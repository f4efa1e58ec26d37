//! The protocol between a hypervisor and the image service, without any I/O.
//!
//! `docs/protocol.md` describes the format. A node uses [`Client`]. A server takes each datagram
//! through [`Packet::parse`] and then:
//!
//! - for a [`Hello`], looks up the deployment's key and calls [`Hello::accept`]. Anyone can replay
//!   a `Hello`, so the new [`Session`] proves nothing, and must displace no other, until it has
//!   opened a packet;
//! - for a [`Sealed`] packet, calls [`Session::open`] and answers the [`Request`] as its
//!   documentation says, with [`Session::seal`] and the request's own [`Tag`];
//! - answers a `Hello` or a session that it cannot serve with a [`Rejection`], and drops the rest.
//!
//! The server never retransmits. Every request may arrive twice, and is safe to repeat.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod assembly;
mod blob;
mod boot_config;
mod check;
mod cipher;
mod client;
mod command_line;
mod congestion;
mod disk;
mod errand;
mod failover;
mod fence;
mod handshake;
mod heartbeat;
mod identity;
mod memo;
mod message;
pub mod multicast;
mod packet;
mod path_mtu;
mod prefix;
mod profile;
mod selector;
mod session;
mod view;

pub use blob::{Blob, Encoding, Fetch, Fragment, Object};
pub use boot_config::{Addressing, BootConfig, ConfigError, MAX_CONFIG_BYTES, Mode};
pub use check::{Finding, MAX_FINDINGS};
pub use client::{Client, Event, Link};
pub use command_line::config_of_load_options;
pub use disk::{Candidate, DiskIdentity, MAX_DISK_TEXT_BYTES, Transport};
pub use errand::{Errand, Progress, Role, Step, TransferId, TransferKey, Verdict};
pub use failover::MAX_SERVICES;
pub use fence::{
    Drops, Edition, FenceStatus, Guards, MAX_ADDRESSES, MAX_MACS, MAX_NETWORKS, MAX_PEERS,
    MAX_VLANS, Peer, Rules, RulesError, UNTAGGED,
};
pub use handshake::{Hello, Nonce, Rejection, Welcome};
pub use heartbeat::{Exits, Moderation, Orders, Stage, Stall, Status};
pub use identity::{Credentials, DeploymentId, Key, MacAddress, ParseIdError};
pub use memo::Memo;
pub use message::{
    Brief, MAX_TEXT_BYTES, Message, Milestone, Misfit, Reply, Request, Response, State, Tag,
};
pub use packet::{
    MAX_DATAGRAM_BYTES, MIN_DATAGRAM_BYTES, Packet, Sealed, SessionId, VERSION, knock,
};
pub use prefix::{Prefix, PrefixError};
pub use profile::{MAX_PROFILE_CHUNKS, MAX_TRACE_CHUNKS, Profile, decode_profile, encode_profile};
pub use selector::{MAX_SELECTORS, Selector, UnknownSelector};
pub use session::Session;
pub use view::{
    CHUNK_BYTES, ChunkIndex, ChunkRange, Plan, SLOTS_PER_HOLE_PAGE, Slot, map_partition_bytes,
};

/// Why a datagram was dropped or could not be made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the packet is malformed")]
    Malformed,
    #[error("the packet is of protocol version {0}, and this release speaks {VERSION}")]
    Version(u8),
    #[error("the packet was not made with this key")]
    Forged,
    #[error("the packet was seen before")]
    Replayed,
    #[error("the message does not fit in a datagram")]
    TooLong,
}
