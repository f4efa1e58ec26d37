//! The streaming engine: it shows a guest a whole disk while that disk is still being filled.
//!
//! [`Startup`] binds a deployment to a disk and returns its [`Engine`]. From then on a mediator
//! asks the engine about each guest command, through [`Gate`](lostwax_hal::Gate), and the host
//! calls [`Engine::poll`] whenever it has a moment. A resident hypervisor then goes on
//! with a [`Vigil`]. Nothing here knows any hardware.
//!
//! Three rules keep the guest's writes safe. A chunk is filled before the guest may touch it, and
//! we never write over what the guest has written. Its data is durable before the map on disk says
//! that it is filled. And that map is durable before the guest is told that a write to the chunk is.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod bitmap;
mod commit;
mod engine;
mod errands;
mod fetch;
mod fill;
mod finish;
mod gate;
mod job;
mod layout;
mod map;
mod pace;
mod patrol;
mod prefetch;
mod prepare;
mod record;
mod root_disk;
mod schedule;
mod serve;
mod service;
mod setback;
mod share;
mod startup;
mod vigil;
mod waiters;
mod whole;
mod writes;

pub use engine::Engine;
pub use pace::Turn;
pub use root_disk::{Found, find_disk, identities};
pub use schedule::Activity;
pub use service::Service;
pub use startup::{Binding, StartError, Startup, Summons};
pub use vigil::Vigil;
pub use whole::is_whole;
