//! The commands that keep a store, on a folder and on a real S3 server.

mod commands;
#[expect(dead_code, reason = "other tests use the rest")]
#[path = "../../../store/tests/store/disks.rs"]
mod disks;
mod place;
mod relay;
mod s3;
mod seaweed;
