//! While a slot is on.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Instant;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::tables::{FULL, OK};
use super::{QUOTA, exists, modules};
use crate::load::Load;
use crate::server::*;

fn install(server: &Server, name: &str, program: impl AsRef<std::path::Path>) {
    let path = server.path(&format!("lostwax-{name}"));
    fs::remove_file(&path).unwrap();
    symlink(program, path).unwrap();
}

#[test]
fn modules_are_off_by_default_and_change_at_a_power_on() {
    let server = Server::new(1, "");
    let (volume, guest) = (server.volume(0), server.power_on(0));
    assert!(guest.channel.is_none());
    assert_eq!(server.get(&volume)["Oem"]["Lostwax"]["Modules"], json!({}));
    let changed = server.change(&volume, modules(QUOTA), 200);
    assert_eq!(
        changed["Oem"]["Lostwax"]["Modules"],
        modules(QUOTA)["Modules"]
    );
    server.replace_backend(0, 204);
    let metrics = server.all_metrics(0);
    assert_eq!(
        (&metrics["Channel"], &metrics["Modules"]),
        (&Value::Null, &json!({}))
    );

    server.reset(0, "ForceOff");
    let (mut guest, mut tables) = server.power_on_with_tables(0);
    server.change(&volume, json!({"Modules": {"tables": null}}), 200);
    assert_eq!(tables.put("key", b"value"), OK);
    guest.write(0, &[1; 512]);
    let counters = [
        "/Backend/Notifications",
        "/Channel/Notifications",
        "/Channel/Connections",
        "/Modules/tables/UsedBytes",
        "/Modules/tables/Requests/Count",
    ];
    for counter in counters {
        until(|| server.all_metrics(0).pointer(counter).unwrap() != 0);
    }

    let processes = server.middleware(0);
    server.reset(0, "ForceOff");
    assert!(!processes.into_iter().any(exists));
    assert!(server.power_on(0).channel.is_none());
    server.reset(0, "ForceOff");
    server.change(&volume, modules(QUOTA), 200);
    let (_guest, mut tables) = server.power_on_with_tables(0);
    assert_eq!(tables.get("key").unwrap(), b"value");
}

#[test]
fn a_commit_outlasts_the_module_the_channel_and_the_base() {
    let mut server = Server::new(1, "");
    server.volume_with_tables(0);
    let (guest, mut tables) = server.power_on_with_tables(0);
    let load = Load::start(guest);
    for (turn, victim) in [1, 1, 0, 1].into_iter().enumerate() {
        assert_eq!(tables.put("key", &[turn as u8]), OK);
        let before = server.middleware(0);
        signal(before[victim], Signal::KILL);
        until(|| server.middleware(0)[victim] != before[victim]);
        assert_eq!(tables.get("key").unwrap(), [turn as u8]);
        assert_eq!(server.middleware(0)[1 - victim], before[1 - victim]);
    }
    load.progress();
    let _guest = load.end();
    server.reboot();
    let mut guest = server.guest(0);
    let mut tables = super::Tables::new(guest.channel.take().unwrap());
    assert_eq!(tables.get("key").unwrap(), [3]);
}

#[test]
fn a_new_daemon_takes_them_over_as_they_were_started() {
    let mut server = Server::new(1, "");
    let volume = server.volume_with_tables(0);
    let (_guest, mut tables) = server.power_on_with_tables(0);
    assert_eq!(tables.put("first", b"1"), OK);
    server.change(&volume, json!({"Modules": {"tables": null}}), 200);
    let processes = server.middleware(0);
    server.daemon = None;
    assert_eq!(tables.put("second", b"2"), OK);
    server.start();
    assert_eq!(server.middleware(0), processes);
    assert_eq!(tables.get("second").unwrap(), b"2");
    assert_eq!(tables.connections, 1);

    server.daemon = None;
    signal(processes[1], Signal::KILL);
    server.start();
    assert_eq!(tables.get("first").unwrap(), b"1");
}

#[test]
fn a_reload_replaces_them_unless_the_new_one_is_broken() {
    let server = Server::new(1, "");
    server.volume_with_tables(0);
    let (_guest, mut tables) = server.power_on_with_tables(0);
    assert_eq!(tables.put("key", b"value"), OK);
    let first = server.middleware(0);
    signal(server.daemon.as_ref().unwrap().0.id(), Signal::HUP);
    until(|| server.log().contains("reloaded"));
    assert!(!first.into_iter().any(exists));
    assert_eq!(tables.get("key").unwrap(), b"value");

    let [_, second] = server.middleware(0);
    install(&server, "tables", "/bin/false");
    says(
        server.replace_backend(0, 500),
        "cannot start the module tables",
    );
    assert_eq!(tables.get("key").unwrap(), b"value");
    assert_eq!(server.middleware(0)[1], second);
}

#[test]
fn a_guest_has_its_disk_whatever_becomes_of_its_middleware() {
    let server = Server::new(1, "");
    server.volume_with_tables(0);
    install(&server, "channel", "/bin/false");
    let mut guest = server.power_on(0);
    guest.write(0, &[1; 512]);
    assert!(guest.channel.is_none());
    assert!(server.trouble(0).contains("without its modules"));

    server.reset(0, "ForceOff");
    install(&server, "channel", program("channel"));
    install(&server, "tables", "/bin/false");
    let (mut guest, mut tables) = server.power_on_with_tables(0);
    guest.write(0, &[2; 512]);
    until(|| server.trouble(0).contains("cannot start the module tables"));
    assert_eq!(server.get(&system(0))["Status"]["Health"], "Warning");
    install(&server, "tables", program("tables"));
    assert_eq!(tables.put("key", b"value"), OK);
    until(|| server.trouble(0).is_empty());

    let [_, module] = server.middleware(0);
    signal(module, Signal::STOP);
    server.kill_backend(0);
    assert_eq!(guest.read(0, 512), [2; 512]);
    server.reset(0, "ForceOff");
    assert!(!exists(module));
}

#[test]
fn a_new_quota_holds_at_once() {
    let server = Server::new(1, "");
    let volume = server.volume_with_tables(0);
    let (_guest, mut tables) = server.power_on_with_tables(0);
    assert_eq!(tables.put("small", b"value"), OK);
    for (quota, status) in [(1 << 20, FULL), (QUOTA, OK)] {
        server.change(&volume, modules(quota), 200);
        let quota_now = &server.all_metrics(0)["Modules"]["tables"]["QuotaBytes"];
        assert_eq!(quota_now, quota);
        assert_eq!(tables.put("large", &vec![7; 2 << 20]), status);
    }
    assert_eq!(tables.connections, 1);
}

#[test]
fn the_volume_and_the_module_share_one_limit() {
    let server = Server::new(1, "[share]\niops = 400");
    server.volume_with_tables(0);
    let (guest, mut tables) = server.power_on_with_tables(0);
    assert_eq!(tables.put("key", b"value"), OK);
    let both = |what: &str| {
        let metrics = server.all_metrics(0);
        let parts = [&metrics["Backend"], &metrics["Modules"]["tables"]];
        parts.map(|it| it.pointer(what).and_then(Value::as_u64).unwrap())
    };
    let load = Load::start(guest);
    until(|| both("/Allowed/IOPS") == [380, 20]);

    server.set(0, json!({"Limits": {"IOPS": 200}}), 200);
    until(|| both("/Allowed/IOPS") == [190, 10]);
    let (start, before) = (Instant::now(), both("/Requests/Count"));
    let used = || [0, 1].map(|it| both("/Requests/Count")[it] - before[it]);
    while used().iter().any(|&it| it < 150) {
        assert_eq!(tables.put("key", b"value"), OK);
    }
    // The bursts, and what the first counts lagged. A slow machine only makes the bound looser.
    let used = used().iter().sum::<u64>() as f64;
    assert!(used <= 200.0 * start.elapsed().as_secs_f64() + 100.0);
    server.set(0, json!({"Limits": {"IOPS": null}}), 200);
    load.end();
}

#[test]
fn each_is_confined_as_a_user_of_its_own() {
    let server = Server::new(2, "");
    server.volume_with_tables(1);
    let (_guest, mut tables) = server.power_on_with_tables(1);
    assert_eq!(tables.put("key", b"value"), OK);
    for (process, user) in server.middleware(1).into_iter().zip([61_029, 61_093]) {
        let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
        let user = format!("Uid:\t{user}\t{user}\t{user}");
        let user = rustix::process::geteuid().is_root().then_some(&*user);
        let lines = ["Seccomp:\t2", "NoNewPrivs:\t1", "CapPrm:\t0000000000000000"];
        for line in lines.into_iter().chain(user) {
            assert!(status.contains(line), "{line} is not in {status}");
        }
    }
}
