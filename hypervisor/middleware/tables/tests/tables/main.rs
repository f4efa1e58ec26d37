//! The tables module, through its protocol.

mod claims;
mod client;
mod damage;
mod durability;
mod hostile;
mod model;
mod rig;
mod room;
