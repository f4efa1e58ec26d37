//! All that calls the firmware.

mod arrive;
mod chainload;
mod check;
mod config;
mod connection;
mod devices;
mod error;
mod export;
mod firmware_nic;
mod guarding;
mod hiding;
mod home;
mod install;
mod memo;
mod memory_map;
mod nics;
mod pci;
mod prepare;
mod requirements;
mod reserve;
mod resident;
mod services;
mod site;
mod snapshot;
mod survey;
mod variables;

use lostwax_hal::Attachment;
use uefi::{Handle, Status, boot};

pub use requirements::address_bits;

use crate::hypercall::News;

/// The root disk, as the firmware knows it.
#[derive(Clone, Copy)]
struct RootDisk {
    controller: Handle,
    attachment: Attachment,
}

/// What the resident copy leaves the firmware's copy to do.
#[derive(Clone, Copy)]
enum Outcome {
    /// The boot media are stale. The firmware goes on to its next boot option.
    HandBack,
    /// The disk is whole, and boots with no hypervisor.
    Native(RootDisk),
    /// The caller is now a guest.
    Guest(RootDisk),
}

/// The life of the firmware's copy.
pub fn run() -> Status {
    // The wait for the image service has no limit.
    let _ = boot::set_watchdog_timer(0, 0x1_0000, None);
    match resident::launch() {
        Err(error) => error::halt_early(&error),
        Ok(Outcome::HandBack) => Status::ABORTED,
        Ok(Outcome::Native(disk)) => error::halt_early(&chainload::start(disk)),
        Ok(Outcome::Guest(disk)) => {
            chainload::announce_os();
            News::tell(chainload::start(disk));
            Status::LOAD_ERROR
        }
    }
}
