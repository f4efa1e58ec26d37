//! A guest that breaks the rules harms nobody but its own connection.

use crate::client::{Client, No, Request, insert, put};
use crate::rig::{MIB, Rig, noise};

#[track_caller]
fn assert_refused(mut client: Client, bytes: &[u8], cause: &str) {
    client.send(bytes);
    match client.receive(|_| ()) {
        Err(No::Invalid(text)) => assert!(text.contains(cause), "{text}"),
        other => panic!("{other:?} instead of {cause:?}"),
    }
    assert_eq!(client.receive(|_| ()), Err(No::Closed));
}

#[test]
fn a_bad_request_is_refused_with_its_cause_and_changes_nothing() {
    let rig = Rig::new(64 * MIB);
    let hello = |start: &[u8]| Request::op(1).raw(start).u64(1).raw([1]);
    for (request, cause) in [
        (Request::get(&[], 0), "must be Hello"),
        (hello(b"HTTP\x01\0"), "not the tables protocol"),
        (hello(b"LWXT\x02\0"), "version 2"),
    ] {
        assert_refused(rig.stranger(), &request.framed(), cause);
    }
    // Its first change is sound, and it promises a second.
    let commit = |lane: u16| {
        let head = Request::op(5).raw(lane.to_le_bytes()).u64(1).u32(2);
        head.raw([1]).u64(0).bytes(b"k").bytes(b"v")
    };
    let spooled = |lane| Request::commit(lane, 1, &[put(0, "k", vec![0; 17 << 20])]);
    let mut cut_short = spooled(7);
    cut_short.0.pop();
    for (request, cause) in [
        (Request(Vec::new()), "ends too early"),
        (Request::op(9), "no request 9"),
        (hello(b"LWXT\x01\0"), "has had its Hello"),
        (Request::get(&[], 2), "flags 0x2"),
        (Request::get(&[], 0).raw([0]), "goes on"),
        (Request::get(&[(0, vec![0; 65_537])], 0), "a key can have"),
        (Request::op(2).raw([0]).u32(u32::MAX), "ends too early"),
        (Request::op(6).u32(u32::MAX), "Usage takes"),
        (Request::commit(4096, 1, &[]), "a lane is below"),
        (Request::commit(0, 0, &[]), "a serial above 0"),
        (commit(1), "ends too early"),
        (commit(2).raw([5]), "no change 5"),
        (
            commit(3).raw([1]).u64(0).u32(0).u32(u32::MAX),
            "a value can have",
        ),
        (commit(4).raw([4]).u64(1).raw([0]), "goes on"),
        (spooled(6).raw([0]), "goes on"),
        (cut_short, "ends too early"),
    ] {
        assert_refused(rig.client(0), &request.framed(), cause);
    }
    // The rest of these is not waited for.
    for (length, op) in [((1u32 << 30) + 1, 5), ((16 << 20) + 1, 2)] {
        let start = Request(length.to_le_bytes().into()).raw([op]);
        assert_refused(rig.client(0), &start.0, "bytes at most");
    }
    assert_eq!(rig.client(0).usage(0)[1], 0);
    assert!(rig.failures().is_empty());
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    let rig = Rig::new(16 * MIB);
    let mut client = rig.client(0);
    let changes = [insert(0, "k", "")];
    let requests = [1, 2, 1].map(|serial| Request::commit(0, serial, &changes).framed());
    client.send(&requests.concat());
    let replies = [(); 3].map(|()| client.receive(|_| ()));
    assert_eq!(replies, [Ok(()), Err(No::Exists(0)), Ok(())]);
}

#[test]
fn stalled_senders_and_readers_hold_up_no_commit() {
    let rig = Rig::new(256 * MIB);
    let mut client = rig.client(0);
    let value = noise(1, 2 << 20);
    client.commit(&[put(0, "k", &value)]).unwrap();
    // A socket holds less than this, so the module has begun each when the sending ends. Together they
    // take all the memory for requests.
    let start = Request::op(5).raw([1, 0]).u64(1).raw(vec![0; 1 << 20]);
    let start = [&(16u32 << 20).to_le_bytes(), &start.0[..]].concat();
    let get = Request::get(&[(0, "k".into())], 0).framed();
    let stall = |bytes: &Vec<u8>| {
        let mut client = rig.client(1);
        client.send(bytes);
        client
    };
    let stalled = [&start, &start, &start, &start, &start, &get, &get].map(stall);
    client.commit(&[put(0, "other", &value)]).unwrap();
    assert!(client.get(0, "other") == Some(value));
    drop((client, stalled));
    assert!(rig.failures().is_empty());
}

#[test]
fn readers_of_more_than_the_memory_for_replies_take_turns() {
    let rig = Rig::new(256 * MIB);
    let value = noise(1, 15 << 20);
    rig.client(0).commit(&[put(0, "k", &value)]).unwrap();
    let get = Request::get(&[(0, "k".into())], 0).framed();
    let mut clients = [(); 13].map(|()| rig.client(0));
    clients.iter_mut().for_each(|client| client.send(&get));
    std::thread::scope(|scope| {
        for mut client in clients {
            let value = &value;
            scope.spawn(move || {
                let found = client.receive(|reply| (reply.u32(), reply.flag(), reply.bytes()));
                assert!(found.is_ok_and(|found| found.2 == *value));
            });
        }
    });
}
