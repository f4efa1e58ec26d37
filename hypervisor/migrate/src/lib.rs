//! The migration engine: it copies a running instance's memory and disk, and hands the instance over.
//!
//! A [`Sender`] works on time that it borrows from the guest, and a [`Receiver`] on a machine that
//! has none. They speak in [`Record`]s over a [`Link`], as the image service does for a checkpoint.
//! Nothing here knows any hardware: that is behind [`Source`] and [`Destination`].
//!
//! Three rules keep two copies from running. The destination asks for the hand-over only after the
//! source has [fenced](Fence) its disk. From then on, the source resumes only if the service says
//! that the transfer is aborted. And the destination runs only if it says that it is committed.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod check;
mod copier;
mod courier;
mod cover;
mod dirty;
mod error;
mod fence;
mod ledger;
mod link;
mod node;
mod pace;
mod receiver;
mod record;
mod sender;
mod shape;
mod variables;

pub use check::{Mismatch, check_disks};
pub use courier::Courier;
pub use cover::Cover;
pub use error::Failure;
pub use fence::Fence;
pub use ledger::Ledger;
pub use link::{Link, LinkError};
pub use node::{Destination, Node, Source};
pub use receiver::{Landed, Receiver};
pub use record::{BLOCK_BYTES, Block, FORMAT, Offer, Packer, Record, Space};
pub use sender::{Sender, Want};
pub use shape::{Device, Firmware, Instance, Machine, Mapping, Variable};
pub use variables::{MAX_VARIABLE_BYTES, Variables};
