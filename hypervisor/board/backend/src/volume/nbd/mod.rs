//! An NBD target. The daemon opens a [`Session`], and the back end's client takes it from there.

mod client;
mod session;
mod wire;

pub(super) use client::Client;
pub use session::{Address, Session, settle};
