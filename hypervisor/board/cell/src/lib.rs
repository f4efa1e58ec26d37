//! What a back end, a channel and a middleware module have in common: each is a sandboxed process
//! that serves one guest, within its limits, with the files that a supervisor sends it.

#![forbid(unsafe_code)]

pub mod limit;
pub mod mail;
pub mod sandbox;
pub mod socket;
pub mod wait;
