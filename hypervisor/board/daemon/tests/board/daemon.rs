use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use lostwax_backend::protocol::{Handle, Handles, Order, Plan, shared_memory};
use lostwax_board::backend::Backend;
use lostwax_iobond::data;
use rustix::process::Signal;
use serde_json::json;

use crate::load::Load;
use crate::server::*;

fn backend(server: &Server) -> u64 {
    eventually(|| server.metrics(0)["ProcessId"].as_u64())
}

fn backend_of_a_dead_daemon(server: &Server, slot: usize) -> u32 {
    let record = fs::read_to_string(server.path(&format!("run/slots/b{slot}/backend.pid")));
    record.unwrap().split(' ').next().unwrap().parse().unwrap()
}

#[test]
fn a_guest_runs_on_while_the_daemon_is_dead() {
    let mut server = Server::new(1, "");
    let (load, id) = (Load::start(server.launch(0)), backend(&server));
    server.daemon = None;
    load.progress();
    server.start();
    assert_eq!(
        (backend(&server), &server.get(&system(0))["PowerState"]),
        (id, &json!("On"))
    );

    server.daemon = None;
    signal(id as u32, Signal::KILL);
    server.start();
    load.progress();
    load.end();
}

#[test]
fn a_reload_replaces_back_ends_unless_the_new_one_is_broken() {
    let server = Server::new(1, "");
    let (load, first) = (Load::start(server.launch(0)), backend(&server));
    signal(server.daemon.as_ref().unwrap().0.id(), Signal::HUP);
    let second = eventually(|| Some(backend(&server)).filter(|&id| id != first));

    fs::remove_file(server.path("backend")).unwrap();
    symlink("/bin/false", server.path("backend")).unwrap();
    says(server.replace_backend(0, 500), "cannot start");
    load.progress();
    assert_eq!(backend(&server), second);
    load.end();
}

#[test]
fn after_a_crash_of_the_base_only_what_was_on_comes_back() {
    let mut server = Server::new(2, "");
    let (mut running, shut_down) = (server.launch(0), server.launch(1));
    running.write(0, &[7; 512]);
    drop(shut_down);
    until(|| server.metrics(1).is_null());
    server.reboot();
    assert_eq!(server.guest(0).read(0, 512), [7; 512]);
    assert_eq!(server.get(&system(1))["PowerState"], "Off");

    // A card that kept its power has a guest that must not go on as if nothing had happened.
    let _unaware = server.power_on(1);
    server.daemon = None;
    signal(backend_of_a_dead_daemon(&server, 1), Signal::KILL);
    fs::remove_dir_all(server.path("run/slots/b1")).unwrap();
    server.start();
    server.guest(1).write(0, &[1; 512]);
}

#[test]
fn every_thread_of_a_back_end_is_confined() {
    let server = Server::new(1, "");
    let mut guest = server.launch(0);
    guest.write(0, &[1; 512]);
    let is_root = rustix::process::geteuid().is_root();
    let threads = fs::read_dir(format!("/proc/{}/task", backend(&server))).unwrap();
    let statuses = threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("status")).ok());
    let statuses: Vec<_> = statuses.collect();
    assert!(statuses.len() >= 3);
    for status in statuses {
        let user = is_root.then_some("Uid:\t60900\t60900\t60900");
        for line in ["Seccomp:\t2", "NoNewPrivs:\t1", "CapPrm:\t0000000000000000"]
            .into_iter()
            .chain(user)
        {
            assert!(status.contains(line), "{line} is not in {status}");
        }
    }
}

#[test]
fn the_devices_of_an_idle_guest_do_not_even_wake() {
    let server = Server::new(1, "");
    let load = Load::start(server.launch(0));
    load.progress();
    let (_guest, id) = (load.end(), backend(&server));
    let time_run = || {
        let threads = fs::read_dir(format!("/proc/{id}/task")).unwrap().flatten();
        let devices = threads.filter(|thread| thread.file_name() != *id.to_string());
        let times = devices.map(|it| fs::read_to_string(it.path().join("schedstat")).ok());
        times.collect::<Vec<_>>()
    };
    until(|| {
        let before = time_run();
        std::thread::sleep(std::time::Duration::from_millis(300));
        before.iter().flatten().count() >= 2 && time_run() == before
    });
}

fn refusal(folder: &Path, line: &str) -> String {
    let output = command(folder, line).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn it_does_not_start_twice_or_without_its_pool_or_a_tenants_slot() {
    let mut server = Server::new(2, "");
    server.volume(1);
    let serve = |server: &Server| refusal(server.folder.path(), "serve --config board.toml");
    assert!(serve(&server).contains("another lostwax-board"));
    server.daemon = None;
    fs::write(server.path("board.toml"), configuration(1, "")).unwrap();
    assert!(serve(&server).contains("the slot b1 has a volume"));
    fs::rename(server.path("pool"), server.path("unmounted")).unwrap();
    assert!(serve(&server).contains("mount it"));
    assert!(!server.path("pool").exists());
}

#[test]
fn a_configuration_is_read_as_people_save_it_or_refused_with_the_cause() {
    let (folder, sound) = (furnished(), configuration(2, ""));
    let write = |bytes: &[u8]| fs::write(folder.path().join("it"), bytes).unwrap();
    write(
        format!(
            "\u{FEFF}{}",
            sound
                .replace('\n', "\r\n")
                .replace("role = 'O", "role = 'o")
        )
        .as_bytes(),
    );
    assert!(
        command(folder.path(), "check --config it")
            .output()
            .unwrap()
            .status
            .success()
    );

    fs::write(folder.path().join("short"), "secret").unwrap();
    for (from, to, words) in [
        ("volume_size", "Volume_Size", "unknown field `Volume_Size`"),
        ("'16M'", "'16 potatoes'", "a size is"),
        ("'b1'", "'B0'", "there twice"),
        ("'b1'", "'../b1'", "not a name"),
        (
            ":01'",
            ":00'",
            "MAC address \"52:54:00:00:00:00\" is there twice",
        ),
        ("card = 'card1'", "", "either `card` or `vm`"),
        (
            "password_file = 'Operator'",
            "password_file = 'short'",
            "at least 16",
        ),
        ("vendor.pub", "cert", "no Ed25519 public key"),
        (
            "folder = 'pool'",
            "folder = 'pool'\ntargets = ['sdb']",
            "absolute path",
        ),
    ] {
        write(sound.replace(from, to).as_bytes());
        let said = refusal(folder.path(), "check --config it");
        assert!(said.contains(words), "{said}");
    }
    write(
        &sound
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    assert!(refusal(folder.path(), "check --config it").contains("save it as UTF-8"));
    write(configuration(17, "").as_bytes());
    assert!(refusal(folder.path(), "check --config it").contains("up to 16 boards"));
}

#[test]
fn a_back_end_serves_a_card_without_a_vsock_function() {
    let memory = |bytes| shared_memory("card", bytes).unwrap();
    let mut card = Handles::default()
        .with(Handle::DataWindow, memory(data::WINDOW_BYTES))
        .with(Handle::ShadowMemory, memory(0x20c_8000));
    let lines = [0, 1].map(|function| [Handle::Interrupt(function), Handle::Doorbell(function)]);
    let serial = [Handle::SerialInterrupt, Handle::SerialDoorbell];
    for &line in lines.as_flattened().iter().chain(&serial) {
        let signal = lostwax_cell::wait::Signal::new().unwrap();
        card = card.with_copy(line, signal).unwrap();
    }
    let runtime = tempfile::tempdir().unwrap();
    let mut backend = Backend::spawn(&program("backend"), "b0", &Plan::default()).unwrap();
    let served = backend.serve(runtime.path(), Order::ServeBoard, card);
    backend.end().unwrap();
    served.unwrap();
}
