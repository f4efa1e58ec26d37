//! The mediators and drivers, against simulated devices.

mod ahci;
mod ide;
mod moving;
mod net;
mod nvme;
mod rigs;
mod samples;
mod state;
