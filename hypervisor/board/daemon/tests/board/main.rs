//! The shipped daemon and back end, with simulated cards and with guests that are threads.

mod daemon;
mod disk;
#[path = "../../../../../image-service/store/tests/store/disks.rs"]
#[expect(dead_code, reason = "only a bootable image is needed")]
mod disks;
mod fill;
mod firmware;
mod guest;
mod load;
mod middleware;
mod net;
mod redfish;
mod samples;
mod server;
mod volumes;
