//! The engine between a simulated guest, disk and image service.
//!
//! Every read that a test's guest makes is checked against a model of what it may see.

mod clear;
mod completion;
mod faults;
mod fence;
mod flush_errors;
mod gate;
mod hostile;
mod moderation;
mod multicast;
mod pacing;
mod power;
mod profiles;
mod replicas;
mod residence;
mod resume;
mod root_disk;
mod sim;
mod startup;
mod whole;
