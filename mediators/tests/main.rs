//! The mediators and drivers, against simulated devices.

mod ahci;
mod net;
mod ata_rigs;
mod e1000;
