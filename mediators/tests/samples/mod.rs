//! Devices' states as checkpoints keep them, which every later release must take. They never change.

use lostwax_hal::Part;

/// Those of a simulated disk controller, or of a whole machine with that NIC.
pub fn parts(device: &str) -> Vec<Part> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples");
    let bytes = std::fs::read(format!("{folder}/{device}-0.1.0")).unwrap();
    postcard::from_bytes(&bytes).unwrap()
}
