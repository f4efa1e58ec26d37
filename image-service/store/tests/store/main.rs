//! The store against images that `sgdisk` and `qemu-img` make, with `sgdisk` as the judge of tables.

mod backups;
mod booting;
mod checkpoints;
mod deployments;
mod disks;
mod durability;
mod exports;
mod fixture;
mod formats;
mod hints;
mod import;
mod replicas;
mod snapshots;
mod upkeep;
mod views;
