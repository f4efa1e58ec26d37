//! A store that keeps its readers waiting: a chunk's file is a pipe that nobody writes to.

use std::fs::{self, File};

use lostwax_wire::{CHUNK_BYTES, ChunkIndex, Fetch, Object, Reply, Request, State, Status};

use crate::disks::{bootable, run};
use crate::harness::wait_for;
use crate::hostile::Rogue;
use crate::node::{Node, bind_to, disk};
use crate::protocol::{STREAMING, booted};

/// Two chunks of the root partition's text.
const STUCK: ChunkIndex = ChunkIndex(64);
const CACHED: ChunkIndex = ChunkIndex(65);

fn bytes_of(chunk: ChunkIndex) -> Vec<u8> {
    bootable()[chunk.offset() as usize..][..CHUNK_BYTES].into()
}

#[test]
fn with_every_reader_stuck_all_else_is_answered_and_nothing_is_lost() {
    let (service, _, mut node) = booted();
    node.bind();
    node.fetch(Object::Chunk(CACHED)).unwrap();
    let hash = blake3::hash(&bytes_of(STUCK)).to_hex();
    let path = service
        .store()
        .join(format!("chunks/{}/{hash}", &hash[..2]));
    let aside = service.folder.path().join("chunk");
    fs::rename(&path, &aside).unwrap();
    run("mkfifo", &[], &path);

    let fetch = Request::Fetch(Fetch {
        object: Object::Chunk(STUCK),
        wanted: u64::MAX,
        fragment_bytes: 1400,
        urgent: true,
    });
    let mut crowd = ["a", "b", "c"].map(|name| {
        let mut rogue = Rogue::greet(&service, &service.deploy(name).credentials);
        assert!(matches!(rogue.call(0, bind_to(disk())), Reply::Plan(_)));
        rogue
    });
    // Each may have 64 readers, and there are 128. Like any node, they repeat what they ask.
    wait_for("the readers to be taken", || {
        for rogue in &mut crowd {
            (1..=50).for_each(|tag| rogue.post(tag, fetch.clone()));
            let orders = rogue.call(51, Request::Report(Status::default()));
            assert!(matches!(orders, Reply::Orders(_)));
        }
        let metrics = String::from_utf8(service.send("GET", "/metrics", b"").bytes).unwrap();
        let all_taken = r#"lostwax_udp_running_requests{queue="read"} 128"#;
        metrics.lines().find(|&line| line == all_taken).map(drop)
    });

    let mut newcomer = Node::boot(&service, &service.deploy("newcomer").credentials);
    newcomer.bind();
    newcomer.tell(STREAMING);
    assert_eq!(newcomer.report(Status::default()).state, State::Streaming);
    newcomer.fetch(Object::Holes { page: 0 }).unwrap();
    assert!(newcomer.fetch(Object::Chunk(CACHED)).unwrap() == bytes_of(CACHED));

    // The read that was stuck ends with no bytes, which may be refused once.
    let pipe = File::options().read(true).write(true).open(&path).unwrap();
    fs::rename(&aside, &path).unwrap();
    drop(pipe);
    let first = node.fetch(Object::Chunk(STUCK));
    let fetched =
        first.unwrap_or_else(|_| wait_for("the chunk", || node.fetched(Object::Chunk(STUCK)).ok()));
    assert!(fetched == bytes_of(STUCK));
}
