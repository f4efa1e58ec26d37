//! The protocol from outside: both ends, and a bad network between them.

mod boot_config;
mod client;
mod command_line;
mod failover;
mod fence;
mod fragments;
mod golden;
mod handshake;
mod hostile;
mod path_mtu;
mod scheduler;
mod sealing;
mod sim;
mod view;
