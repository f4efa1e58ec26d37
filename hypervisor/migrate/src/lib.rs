//! The migration engine: it copies a running instance's memory and disk, and hands the instance over.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod link;
mod record;
mod shape;

pub use link::{Link, LinkError};
pub use record::{BLOCK_BYTES, Block, FORMAT, Offer, Packer, Record, Space};
pub use shape::{Device, Firmware, Instance, Machine, Mapping, Variable};
