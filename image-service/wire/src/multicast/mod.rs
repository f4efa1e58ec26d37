//! Sharing the background copy among nodes that deploy the same image.
//!
//! The nodes drive it. Each says by unicast which chunks it lacks, once it has room for them. When
//! all members of a group have done so, the service sends one [`Batch`] to the group, and tells each
//! member by unicast what is in it, with the chunks' hashes and a key that serves this batch alone.
//! A node fetches what it has missed as it would anything else.
//!
//! A node runs a [`Listener`] beside its [`Client`](crate::Client). A server runs a [`Scheduler`].

mod message;
mod node;
mod service;

use core::time::Duration;

pub use message::{Ask, Batch, BatchKey, Listing, Piece, Shape, Sharing, is_group_datagram};
pub use node::Listener;
pub use service::{Asker, Census, Order, Scheduler, Sending};

/// The most chunks in a batch.
pub const MAX_BATCH_CHUNKS: usize = 8;

/// The most chunks in an [`Ask`]. More than a batch, since not all are another node's too.
pub const MAX_WANTS: usize = 2 * MAX_BATCH_CHUNKS;

/// The longest that the service holds back its answer to an [`Ask`], waiting for other nodes.
const MAX_HOLD: Duration = Duration::from_millis(500);

/// How often a node that has no company asks whether some has come.
const ASK_INTERVAL: Duration = Duration::from_millis(250);
