//! The engine between a simulated guest, disk and image service.
//!
//! Every read that a test's guest makes is checked against a model of what it may see.

mod completion;
mod faults;
mod gate;
mod pacing;
mod power;
mod resume;
mod root_disk;
mod sim;
mod startup;
