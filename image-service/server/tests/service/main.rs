//! The real `lostwax-images` on loopback, used as operators and nodes use it.

mod api;
mod cli;
#[path = "../../../store/tests/store/disks.rs"]
mod disks;
mod finish;
mod harness;
mod hostile;
mod node;
mod origin;
mod profiles;
mod protocol;
mod steering;
mod tenant;
