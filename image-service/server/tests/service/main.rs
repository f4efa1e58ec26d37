//! The real `lostwax-images` on loopback, used as operators and nodes use it.

mod api;
mod caller;
mod checks;
mod cli;
mod connections;
mod decoders;
#[path = "../../../store/tests/store/disks.rs"]
mod disks;
mod downloads;
mod exports;
mod finish;
mod harness;
mod hostile;
mod imports;
mod monitoring;
mod multicast;
mod node;
mod openapi;
mod origin;
mod owners;
mod paging;
mod profiles;
mod protocol;
mod registry;
mod replicas;
mod residents;
mod roster;
mod slow_store;
mod sources;
mod standalone;
mod steering;
mod tenant;
mod tls;
mod tokens;
mod web;
