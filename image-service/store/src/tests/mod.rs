//! Kills and pauses at every step that an operation takes in the backend.

#[expect(dead_code, reason = "other tests use the rest")]
#[path = "../../tests/store/disks.rs"]
mod disks;
mod kills;
mod races;
mod watched;
mod world;
