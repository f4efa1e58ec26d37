//! The commands that keep a store, on a folder and on a real S3 server.

mod commands;
#[expect(dead_code, reason = "other tests use the rest")]
#[path = "../../../store/tests/store/disks.rs"]
mod disks;
#[expect(dead_code, reason = "other tests use the rest")]
#[path = "../service/harness.rs"]
mod harness;
#[expect(dead_code, reason = "other tests use the rest")]
#[path = "../service/node.rs"]
mod node;
mod place;
mod relay;
mod replicas;
mod s3;
mod seaweed;
