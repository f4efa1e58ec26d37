//! A member that has each batch's key, and sends to the group ahead of the service.

use lostwax_simulator::Forger;
use lostwax_wire::multicast::{Batch, Piece};
use lostwax_wire::{Fetch, Message, Object, Tag};

use super::*;

/// The fragments that `wanted` picks of each chunk, after `spoil` has had it, and then an end.
fn forge(batch: &Batch, blobs: &[&Blob], wanted: u64, spoil: fn(&mut Vec<u8>)) -> Vec<Vec<u8>> {
    let fetch = Fetch {
        object: Object::Profile,
        wanted,
        fragment_bytes: 1420,
        urgent: false,
    };
    let mut session = batch.session();
    let mut seal = |tag, body: Piece<'_>| {
        let (message, buffer) = (Message { tag, body }, &mut [0; 1472]);
        session.seal(&message, buffer).unwrap().to_vec()
    };
    let mut datagrams = Vec::new();
    for (tag, blob) in (0..).map(Tag).zip(blobs) {
        let mut bytes = blob.bytes.clone();
        spoil(&mut bytes);
        let fragments = fetch.fragments(blob.encoding, &bytes).unwrap();
        datagrams.extend(fragments.map(|it| seal(tag, Piece::Fragment(it))));
    }
    datagrams.push(seal(Tag(0), Piece::End));
    datagrams
}

/// It still decodes: these are literals of an LZ4 block.
#[expect(clippy::ptr_arg, reason = "other ways to spoil change the length")]
fn flip(bytes: &mut Vec<u8>) {
    bytes[2] ^= 1;
}

#[test]
fn no_forgery_reaches_a_disk_and_the_nodes_go_on_by_unicast() {
    let forgers: [(Forger, &str); 4] = [
        (|it, blobs| forge(it, blobs, !0, flip), "false chunks"),
        // The rest of a long chunk comes as a repair, by unicast.
        (|it, blobs| forge(it, blobs, !0 >> 24, flip), "false chunks"),
        (
            |it, blobs| forge(it, blobs, !0, |bytes| bytes.truncate(100)),
            "does not arrive",
        ),
        (
            |it, blobs| vec![forge(it, blobs, 1, flip)[0].clone(); 500],
            "does not arrive",
        ),
    ];
    let alone = time_alone();
    for (n, (forger, words)) in forgers.into_iter().enumerate() {
        let mut cluster = Cluster::of(2, 0);
        cluster.run_until_sent(1);
        cluster.rack().forger = Some(forger);
        assert!(cluster.finish() < 2 * alone, "forger {n}");
        assert!(said(words) > 0, "forger {n}");
        assert!(cluster.rack().sent.len() < CHUNKS / 2, "forger {n}");
        assert!(cluster.fetches(1) < CHUNKS + CHUNKS / 20, "forger {n}");
    }
}

#[test]
fn a_node_leaves_a_group_that_is_flooded() {
    let mut cluster = Cluster::of(2, 0);
    cluster.run_until_sent(CHUNKS / 4);
    let stray = b"LW\x01\x05 of no batch of ours";
    cluster.run_until(|cluster| {
        (0..20).for_each(|_| cluster.rack().flood(stray));
        cluster.rack().ports.iter().all(|it| it.group.is_none())
    });
    assert!(said("is more than was asked for") > 0);
    cluster.finish();
}
