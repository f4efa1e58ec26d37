//! The mediators and drivers, against simulated devices.

mod ahci;
mod ata_rigs;
mod ide;
mod net;
mod nvme;
