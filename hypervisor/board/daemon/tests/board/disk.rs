use std::fs;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::Instant;

use lostwax_virtq::Descriptor;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use serde_json::json;

use crate::disks::noise;
use crate::guest::{DATA, FLUSH, READ, WRITE, request};
use crate::load::Load;
use crate::server::{Nbd, Server, VOLUME_BYTES, until};

const GET_ID: u32 = 8;
const DISCARD: u32 = 11;
const ZERO: u32 = 13;

fn clearing(kind: u32, offset: u64, length: u64, flags: u64) -> Vec<u8> {
    request(
        kind,
        0,
        [offset / 512, (length / 512) | (flags << 32)]
            .map(u64::to_le_bytes)
            .as_flattened(),
    )
}

fn exercise(pool: &str) {
    let server = Server::new(1, pool);
    let (volume, mut guest) = (server.volume(0), server.power_on(0));
    let mut model = noise("disk", (5 << 20) + 512);
    guest.write(0, &model);
    for (queue, (kind, flags)) in [(ZERO, 0), (ZERO, 1), (DISCARD, 0)].into_iter().enumerate() {
        let offset = queue << 20;
        guest
            .ask(queue + 1, &clearing(kind, offset as u64, 8704, flags), 0)
            .unwrap();
        model[offset..][..8704].fill(0);
    }
    guest.write(2 << 20, &[0; 8704]);
    guest.ask(0, &request(FLUSH, 0, &[]), 0).unwrap();
    assert!(guest.read(0, model.len()) == model);
    let serial = guest.ask(0, &request(GET_ID, 0, &[]), 20).unwrap();
    assert!(volume.contains(str::from_utf8(&serial).unwrap()));

    for (asked, length, status) in [
        (request(READ, VOLUME_BYTES, &[]), 512, 1),
        (request(READ, u64::MAX, &[]), 512, 1),
        (request(READ, 0, &[]), 100, 1),
        (request(WRITE, VOLUME_BYTES - 512, &[1; 1024]), 0, 1),
        (clearing(ZERO, VOLUME_BYTES, 512, 0), 0, 1),
        (clearing(DISCARD, 0, 512, 1), 0, 2),
        (request(99, 0, &[]), 0, 2),
        (vec![0; 3], 0, 1),
    ] {
        assert_eq!(guest.ask(0, &asked, length), Err(status), "{asked:?}");
    }
    assert_eq!(guest.read(VOLUME_BYTES - 512, 512), [0; 512]);
}

#[test]
fn a_file_takes_every_kind_of_request() {
    exercise("");
}

#[test]
fn so_does_an_nbd_target_even_if_it_cannot_zero() {
    for options in ["", "--filter=nozero"] {
        let nbd = Nbd::new(options);
        exercise(&nbd.pool());
    }
}

/// A block device with 4 KiB sectors, and the memory behind it.
struct Loop(String, fs::File);

impl Loop {
    fn new() -> Option<Self> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = fs::File::from(memfd_create("device", flags).unwrap());
        file.set_len(VOLUME_BYTES).unwrap();
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        let made = Command::new("losetup")
            .args(["--find", "--show", "-b", "4096", &path])
            .output();
        let Some(made) = made.ok().filter(|it| it.status.success()) else {
            let _ = writeln!(
                std::io::stderr(),
                "SKIPPED: A BLOCK DEVICE NEEDS losetup, AND ROOT"
            );
            return None;
        };
        Some(Self(
            String::from_utf8(made.stdout).unwrap().trim().into(),
            file,
        ))
    }

    fn pool(&self) -> String {
        format!("targets = ['{}']", self.0)
    }
}

impl Drop for Loop {
    fn drop(&mut self) {
        let _ = Command::new("losetup").args(["--detach", &self.0]).status();
    }
}

#[test]
fn so_does_a_block_device() {
    Loop::new()
        .iter()
        .for_each(|device| exercise(&device.pool()));
}

#[test]
fn writes_that_were_lost_fail_every_later_flush_whichever_back_end_heard_of_it() {
    let Some(device) = Loop::new() else { return };
    let server = Server::new(1, &device.pool());
    let mut guest = server.launch(0);
    fcntl_add_seals(&device.1, SealFlags::WRITE).unwrap();
    guest.write(0, &[1; 4096]);
    assert!(fs::File::open(&device.0).unwrap().sync_data().is_err());
    for _ in 0..2 {
        server.kill_backend(0);
        assert_eq!(guest.ask(0, &request(FLUSH, 0, &[]), 0), Err(1));
    }
    until(|| server.trouble(0).contains("has lost writes"));
}

#[test]
fn an_nbd_servers_crash_loses_no_write_that_was_answered() {
    let mut nbd = Nbd::new("--filter=cache cache=writeback");
    let server = Server::new(1, &nbd.pool());
    let mut guest = server.launch(0);
    guest.write(0, &[1; 4096]);
    nbd.server = None;
    nbd.start();
    assert_eq!(guest.read(0, 4096), [1; 4096]);
}

#[test]
fn a_discard_gives_room_back() {
    let server = Server::new(1, "");
    let (volume, mut guest) = (server.volume(0), server.power_on(0));
    let file = server.get(&volume)["Oem"]["Lostwax"]["Target"].take();
    let taken = || fs::metadata(file.as_str().unwrap()).unwrap().blocks() * 512;
    guest.write(0, &noise("data", 1 << 20));
    assert!(taken() >= 1 << 20);
    guest.ask(0, &clearing(DISCARD, 0, 1 << 20, 0), 0).unwrap();
    assert!(taken() < 1 << 16);
}

fn survive(pool: &str) {
    let server = Server::new(1, pool);
    let load = Load::start(server.launch(0));
    for _ in 0..3 {
        load.progress();
        server.replace_backend(0, 204);
        load.progress();
        server.kill_backend(0);
    }
    load.progress();
    assert!(!load.end().disk.has_used(1));
}

#[test]
fn no_request_is_lost_when_the_back_end_is_replaced_or_killed() {
    survive("");
}

#[test]
fn nor_on_an_nbd_target() {
    let nbd = Nbd::new("");
    survive(&nbd.pool());
}

/// If it did not wait, the server could carry out the old write after a newer one.
#[test]
fn a_successor_waits_until_the_nbd_server_has_done_with_the_dead() {
    let nbd = Nbd::new("--filter=log --filter=delay logfile=log wdelay=1");
    let log = || fs::read_to_string(nbd.folder.path().join("log")).unwrap();
    let server = Server::new(1, &nbd.pool());
    let mut guest = server.launch(0);
    guest
        .disk
        .offer(0, 0, DATA, &request(WRITE, 0, &[1; 512]), 1);
    until(|| log().contains(" Write "));
    server.kill_backend(0);
    guest.disk.used(0);
    let log = log();
    let writes = log
        .split_whitespace()
        .filter(|word| word.ends_with("Write"));
    assert_eq!(
        Vec::from_iter(writes),
        ["Write", "...Write", "Write", "...Write"]
    );
}

#[test]
fn requests_wait_while_the_nbd_server_is_away() {
    let mut nbd = Nbd::new("");
    let server = Server::new(1, &nbd.pool());
    let load = Load::start(server.launch(0));
    load.progress();
    nbd.server = None;
    until(|| server.trouble(0).contains("cannot open the volume"));
    nbd.start();
    load.progress();
    load.end();
}

#[test]
fn writes_wait_for_room_and_reads_go_on_and_a_reset_gets_through() {
    let nbd = Nbd::new("--filter=error error=ENOSPC error-pwrite-rate=100% error-file=full");
    let (server, full) = (Server::new(1, &nbd.pool()), nbd.folder.path().join("full"));
    let mut guest = server.launch(0);
    fs::write(&full, "").unwrap();
    guest
        .disk
        .offer(1, 0, 2 * DATA, &request(WRITE, 0, &[1; 512]), 1);
    until(|| server.trouble(0).contains("is full"));
    assert_eq!(guest.read(0, 512), [0; 512]);
    assert!(!guest.disk.has_used(1));

    guest.disk.start(4, u64::MAX);
    until(|| server.trouble(0).is_empty());
    guest
        .disk
        .offer(1, 0, 2 * DATA, &request(WRITE, 512, &[2; 512]), 1);
    until(|| server.trouble(0).contains("is full"));
    fs::remove_file(&full).unwrap();
    guest.disk.used(1);
    assert_eq!(guest.read(0, 1024), [[0; 512], [2; 512]].concat());
}

#[test]
fn a_limit_holds_from_the_moment_that_it_is_set() {
    let server = Server::new(1, "");
    let load = Load::start(server.launch(0));
    load.progress();
    let start = Instant::now();
    server.set(0, json!({"Limits": {"IOPS": 200}}), 200);
    let before = load.answered();
    (0..3).for_each(|_| load.progress());
    // What was under way, and the burst. A slow machine only makes the bound looser.
    assert!((load.answered() - before) as f64 <= 200.0 * start.elapsed().as_secs_f64() + 150.0);
    let lifted = server.set(0, json!({"Limits": {"IOPS": null}}), 200);
    assert!(lifted["Oem"]["Lostwax"]["Limits"]["IOPS"].is_null());
    until(|| server.metrics(0)["Allowed"]["IOPS"].is_null());
    load.end();
}

#[test]
fn a_guest_keeps_its_share_beside_one_that_writes_hostile_rings() {
    let server = Server::new(2, "[share]\niops = 1000");
    let (victim, mut hostile) = (Load::start(server.launch(0)), server.launch(1));
    let (backend, mut random) = (
        server.metrics(1)["ProcessId"].take(),
        fastrand::Rng::with_seed(1),
    );
    for _ in 0..10 {
        hostile.disk.start(4, u64::MAX);
        hostile.net.start(2, u64::MAX);
        for head in 0..60 {
            hostile
                .disk
                .offer(0, head, DATA, &request(READ, 0, &[]), 513);
            hostile.disk.offer(
                1,
                head,
                2 * DATA,
                &noise("header", 16)[..random.usize(..17)],
                random.usize(..3),
            );
            for (device, queue) in [
                (&mut hostile.disk, 2),
                (&mut hostile.net, usize::from(head % 2)),
            ] {
                let descriptor = Descriptor {
                    address: random.u64(..) >> random.u32(..64),
                    length: random.u32(..) >> random.u32(..32),
                    flags: random.u16(..8),
                    next: random.u16(..70),
                };
                device.offer_raw(queue, head, descriptor);
            }
        }
        victim.progress();
        assert!(server.metrics(0)["Allowed"]["IOPS"].as_u64().unwrap() >= 500);
    }
    let metrics = server.metrics(1);
    assert!(metrics["BrokenQueues"].as_u64().unwrap() >= 10);
    assert_eq!(metrics["ProcessId"], backend);

    hostile.disk.start(4, u64::MAX);
    let reformed = Load::start(hostile);
    until(|| {
        [0, 1]
            .iter()
            .all(|&slot| server.metrics(slot)["Allowed"]["IOPS"] == 500)
    });
    reformed.end();
    until(|| server.metrics(0)["Allowed"]["IOPS"] == 1000);
    victim.end();
}

#[test]
fn sixteen_boards_each_have_their_own_disk() {
    let server = Server::new(16, "[share]\niops = 4000");
    let mut guests: Vec<_> = (0..16).map(|slot| server.launch(slot)).collect();
    for (mark, guest) in (1..).zip(&mut guests) {
        guest.write(1 << 20, &[mark; 512]);
    }
    let loads: Vec<_> = guests.into_iter().map(Load::start).collect();
    loads.iter().for_each(Load::progress);
    for (mark, load) in (1..).zip(loads) {
        assert_eq!(load.end().read(1 << 20, 512), [mark; 512]);
    }
}
