//! The mediators and drivers, against simulated devices.

mod ahci;
mod net;
