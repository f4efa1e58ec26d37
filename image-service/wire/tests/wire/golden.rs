//! Version 1 of the format. A hypervisor may be far older than its service, so these bytes stay.
//!
//! They were worked out from the format's description, not printed by this crate.

use std::fmt::Debug;

use lostwax_wire::multicast::{Ask, Batch, BatchKey, Listing, Piece, Shape, Sharing};
use lostwax_wire::{
    Brief, Candidate, ChunkIndex, ChunkRange, DeploymentId, DiskIdentity, Drops, Edition, Encoding,
    Errand, Exits, FenceStatus, Fetch, Finding, Guards, MacAddress, Memo, Milestone, Misfit,
    Moderation, Object, Orders, Peer, Plan, Profile, Progress, Rejection, Reply, Request, Response,
    Role, Rules, Selector, Stage, Stall, State, Status, Step, Tag, TransferId, TransferKey,
    Transport, Verdict, decode_profile, encode_profile, knock,
};
use serde::{Deserialize, Serialize};

use crate::sim::{handshake, seal, sessions};

const DISK: &str = "0153 014d 0109 0102 808004 8004 0170 01";

const FETCH: Fetch = Fetch {
    object: Object::Chunk(ChunkIndex(300)),
    wanted: 0b10,
    fragment_bytes: 1024,
    urgent: true,
};

fn disk() -> DiskIdentity {
    DiskIdentity {
        serial: "S".into(),
        model: "M".into(),
        wwn: Some(9),
        namespace: Some(2),
        bytes: 1 << 16,
        sector_bytes: 512,
        path: "p".into(),
        anonymous: true,
    }
}

#[track_caller]
fn assert_bytes(bytes: &[u8], golden: &str) {
    assert_eq!(hex::encode(bytes), golden.replace(' ', ""));
}

#[track_caller]
fn pin<'a, T: Serialize + Deserialize<'a> + PartialEq + Debug>(value: T, golden: &str) {
    let bytes = postcard::to_slice(&value, vec![0; 64].leak()).unwrap();
    assert_bytes(bytes, golden);
    assert_eq!(postcard::from_bytes(bytes), Ok(value));
}

#[test]
fn handshake_and_seal() {
    let (hello, welcome, _) = handshake();
    let (deployment, nonce) = ("d1".repeat(16), "11".repeat(32));
    let proof = "2bcbd8717f3309bc2a2a1327dcf383c5b48e456947d26a1a017acee10094542b";
    let golden = format!("4c57 01 01 00000000 0000000000000000 {deployment} {nonce} {proof}");
    assert_bytes(hello.datagram(), &golden);

    let nonce = "22".repeat(32);
    let proof = "1c71fd9014c2d26f84e693a3469eef884d2bb742f1224c3dd26c2665993596a3";
    let golden = format!("4c57 01 02 00000007 0000000000000000 {nonce} {proof}");
    assert_bytes(welcome.datagram(), &golden);

    let (mut node, mut service) = sessions();
    assert_bytes(
        &seal(&mut node, Tag(5), Request::Describe),
        "4c57 01 04 00000007 0000000000000001 029b f086c2bee266f4256bda8bda4123c7e2",
    );
    assert_bytes(
        &seal(&mut service, Tag(5), Response::Reply(Reply::Done)),
        "4c57 01 04 00000007 0000000000000001 f00573 510a29a078451e6bb794b08ab703c559",
    );
}

#[test]
fn rejections() {
    for (rejection, code) in [
        (Rejection::UnknownDeployment, 1),
        (Rejection::WrongKey, 2),
        (Rejection::UnknownSession, 3),
        (Rejection::Version, 4),
    ] {
        let golden = format!("4c57 01 03 00000000 {code:016x}");
        assert_bytes(&rejection.datagram(), &golden);
    }
}

#[test]
fn requests() {
    let (machine, disk) = (MacAddress([1, 2, 3, 4, 5, 6]), disk());
    let (boot, line, text) = (1, 2, "hi".into());
    let status = Status {
        stage: Stage::Os,
        stall: Some(Stall::Disk),
        filled_bytes: 3,
        total_bytes: 4,
        fetched_bytes: 5,
        guest_read_bytes: 6,
        guest_written_bytes: 7,
        cpus: 8,
        reserved_bytes: 9,
        exits: 10,
        guest_commands: 11,
        guest_reads: 12,
        guest_reads_waited: 13,
        exits_by_reason: Exits {
            doorbell: 14,
            disk_register: 15,
            apic: 16,
            sleep: 17,
            cpuid: 18,
            msr: 19,
            pci: 20,
            other: 21,
        },
    };
    let counts = "030405060708090a 0b0c0d 0e0f101112131415";
    let candidate = Candidate {
        disk: disk.clone(),
        rotational: true,
        transport: Transport::Nvme,
    };
    let (start, chunks, last) = (5, vec![1, 300], true);
    pin(Request::Describe, "00");
    pin(
        Request::Bind { machine, disk },
        &format!("01 010203040506 {DISK}"),
    );
    pin(Request::Record(Milestone::Streaming), "02 00");
    pin(Request::Record(Milestone::Complete), "02 01");
    pin(Request::Report(status), &format!("03 02 0101 {counts}"));
    pin(Request::Log { boot, line, text }, "04 01 02 026869");
    pin(Request::Fail { cause: "no".into() }, "05 026e6f");
    pin(Request::Farewell(status), &format!("06 02 0101 {counts}"));
    pin(Request::Fetch(FETCH), "07 00ac02 02 8008 01");
    pin(Request::Offer(candidate), &format!("08 {DISK} 01 02"));
    pin(
        Request::Trace {
            start,
            chunks,
            last,
        },
        "09 05 0201ac02 01",
    );
    pin(Request::Locate, "0a");
}

#[test]
fn responses() {
    let encoded = vec![0xEE; 1026];
    let mut fragments = FETCH.fragments(Encoding::Lz4, &encoded).unwrap();
    let fragment = Response::Fragment(fragments.next().unwrap());
    pin(fragment, "00 01 8208 01 02eeee");

    let brief = Brief {
        state: State::Streaming,
        required_bytes: 3,
        sector_bytes: 4096,
        bound: Some(disk()),
        profile: Profile::Fetch,
        report_age_ms: Some(7),
    };
    let range = |first, count| ChunkRange {
        first: ChunkIndex(first),
        count,
    };
    let plan = Plan {
        content: vec![range(0, 3), range(20, 1)],
        tables: vec![ChunkIndex(0), ChunkIndex(20)],
        map: range(4, 16),
    };
    let orders = Orders {
        state: State::Complete,
        background_copy: true,
        leave: false,
        moderation: Moderation {
            guest_io_threshold: 1,
            write_interval_ms: 2,
            suspend_interval_ms: 300,
            busy_share_percent: 200,
        },
    };
    for (reply, golden) in [
        (Reply::Done, "00"),
        (Reply::Refused("no".into()), "01 026e6f"),
        (
            Reply::Brief(brief),
            &format!("02 01 03 8020 01 {DISK} 02 0107"),
        ),
        (Reply::Plan(plan), "03 02 0003 1401 02 00 14 0410"),
        (Reply::Orders(orders), "04 02 01 00 01 02 ac02 c8"),
        (Reply::Matches(true), "05 01"),
    ] {
        pin(Response::Reply(reply), &format!("01 {golden}"));
    }
}

#[test]
fn the_other_variants() {
    use {Stage::*, State::*};
    pin([New, Streaming, Complete, Revoked], "00 01 02 03");
    pin([Preparing, Loader, Os, Left, Stayed], "00 01 02 03 04");
    pin([Stall::Service, Stall::Disk, Stall::Controller], "00 01 02");
    pin([Profile::None, Profile::Record, Profile::Fetch], "00 01 02");
    pin(
        [Transport::Sata, Transport::Ide, Transport::Nvme],
        "00 01 02",
    );
    pin([Encoding::Raw, Encoding::Lz4], "00 01");
    pin(Object::Holes { page: 2 }, "01 02");
    pin(Object::Profile, "02");
}

#[test]
fn a_profile() {
    let object = encode_profile(&[300, 0]);
    assert_bytes(&object[..12], "2c010000 00000000 ffffffff");
    assert!(object[12..].iter().all(|&byte| byte == 0xFF));
    assert!(decode_profile(&object).eq([300, 0].map(ChunkIndex)));

    let too_many: Vec<u32> = (0..20_000).collect();
    assert!(decode_profile(&encode_profile(&too_many)).eq((0..16_384).map(ChunkIndex)));
}

#[test]
fn multicast() {
    let group = "239.1.2.3:300".parse().unwrap();
    let ask = Ask {
        shape: Shape {
            fragment_bytes: 1024,
            chunks: 8,
        },
        group: Some(group),
        wants: vec![ChunkIndex(5), ChunkIndex(300)],
        taken: 7,
    };
    pin(Request::Share(ask), "0b 8008 08 01ef010203ac02 0205ac02 07");
    pin(Reply::Sharing(Sharing::Off), "06 00");
    pin(Reply::Sharing(Sharing::Alone), "06 01");
    pin(Sharing::Join(group), "02 ef010203ac02");
    let listing = Listing {
        chunk: ChunkIndex(5),
        encoding: Encoding::Lz4,
        bytes: 300,
        hash: [0x44; 32],
    };
    pin(listing, &format!("05 01 ac02 {}", "44".repeat(32)));
    let batch = Batch {
        id: 7,
        key: BatchKey([0x33; 32]),
        chunks: Vec::new(),
        next: ChunkIndex(6),
    };
    let end = seal(&mut batch.session(), Tag(0), Piece::End);
    assert_bytes(
        &end,
        "4c57 01 05 00000007 0000000000000001 0f81 4fe34ace9c8231f00883b7108e42b264",
    );
    assert!(!format!("{batch:?}").contains("51"));
    let golden = format!("03 07 {} 00 06", "33".repeat(32));
    pin(Sharing::Batch(batch), &golden);
}

#[test]
fn residents_and_checks() {
    let (misfit, cause) = (Misfit::Disk, "no".into());
    pin(Request::Decline { misfit, cause }, "0c 01 026e6f");
    let finding = Finding {
        kind: "a".into(),
        name: "b".into(),
        problem: Some("c".into()),
        needed: true,
    };
    pin(
        Request::Found { index: 2, finding },
        "0d 02 0161 0162 010163 01",
    );
    pin(Request::Checked, "0e");
    pin(Stage::Resident, "05");
    assert_bytes(&knock(), "4c57 01 06 00000000 0000000000000000");

    let memo = Memo {
        deployment: DeploymentId([0x11; 16]),
        disk: DiskIdentity::default(),
        plan: Some(Plan {
            content: Vec::new(),
            tables: vec![ChunkIndex(2)],
            map: ChunkRange {
                first: ChunkIndex(3),
                count: 4,
            },
        }),
    };
    let (mut bytes, id) = (memo.to_bytes(), "11".repeat(16));
    assert_bytes(&bytes, &format!("01 {id} 0000000000000000 01 00 0102 0304"));
    assert_eq!(Memo::parse(&bytes), Some(memo));
    assert_eq!(Memo::parse(&bytes[..20]), None);
    bytes[0] = 2;
    assert_eq!(Memo::parse(&bytes), None);
}

#[test]
fn transfers() {
    let (transfer, id) = (TransferId([7; 16]), "07".repeat(16));
    let progress = Progress {
        step: Step::Paused,
        memory_bytes: 1,
        disk_bytes: 2,
        remaining_bytes: 3,
        memory_sent_bytes: 4,
        disk_sent_bytes: 5,
        paused_bytes: 6,
        paused_ms: 7,
        rounds: 8,
        throttle_percent: 9,
    };
    let (machine, disk, cause) = (MacAddress([1, 2, 3, 4, 5, 6]), disk(), "no".into());
    pin(
        Request::Progress { transfer, progress },
        &format!("0f {id} 03 010203040506070809"),
    );
    pin(
        Request::HandOver {
            transfer,
            machine,
            disk,
        },
        &format!("10 {id} 010203040506 {DISK}"),
    );
    pin(
        Request::Abort { transfer, cause },
        &format!("11 {id} 026e6f"),
    );
    pin(Request::Fit { transfer }, &format!("12 {id}"));
    let errand = Errand {
        transfer,
        key: TransferKey([9; 32]),
        role: Role::Depart([10, 0, 0, 2].into()),
        downtime_ms: 300,
        ignore: vec![Selector::Vga, Selector::Address(0x20)],
        dry_run: true,
    };
    let key = "09".repeat(32);
    pin(
        Reply::Errand(errand),
        &format!("08 {id} {key} 00 0a000002 ac02 02 01 0320 01"),
    );
    pin(Reply::Verdict(Verdict::Aborted), "09 02");
}

#[test]
fn fences() {
    let status = FenceStatus {
        epoch: 9,
        drops: Drops {
            source_mac: 1,
            source_address: 2,
            destination: 3,
            vlan: 4,
            protocol: 5,
            malformed: 6,
            inbound: 7,
        },
        guards: Guards {
            flash: true,
            iommu: false,
        },
    };
    pin(Request::DescribeFenced, "13");
    pin(Request::Patrol(status), "14 09 01020304050607 0100");
    pin(Reply::Epoch(Some(9)), "0a 0109");
    pin(Object::Rules { epoch: 9 }, "03 09");

    let mac = MacAddress([2, 0, 0, 0, 0, 6]);
    let address = [10, 0, 0, 6].into();
    let rules = Rules {
        addresses: vec!["10.0.0.5".parse().unwrap()],
        macs: vec![mac],
        peers: vec![Peer { address, mac }],
        networks: vec!["::/0".parse().unwrap()],
        vlans: vec![0, 300],
    };
    let (own, peers) = (
        "01 000a00000520 01 020000000006",
        "01 000a000006 020000000006",
    );
    let networks = format!("01 01{} 00", "00".repeat(16));
    pin(
        Edition { epoch: 9, rules },
        &format!("09 {own} {peers} {networks} 02 00 ac02"),
    );
}
