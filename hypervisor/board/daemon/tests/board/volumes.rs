use std::fs;
use std::io::Write;

use serde_json::json;

use crate::server::*;

fn is_gone(server: &Server, volume: &str) -> bool {
    server.request("GET", volume).send().unwrap().status() == 404
}

#[test]
fn the_next_tenant_finds_nothing_on_any_kind_of_volume() {
    let (nbd, plain, device) = (Nbd::new(""), Nbd::new("--filter=nozero"), Nbd::new(""));
    let device = format!("targets = ['{}/disk']", device.folder.path().display());
    for pool in ["", &nbd.pool(), &plain.pool(), &device] {
        let server = Server::new(1, pool);
        let (volume, mut guest) = (server.volume(0), server.power_on(0));
        let (last, console) = (VOLUME_BYTES - 512, server.path("run/slots/b0/console"));
        guest.write(last, &[7; 512]);
        guest.serial.write_all(b"secret").unwrap();
        until(|| fs::read(&console).unwrap().ends_with(b"secret"));
        says(
            server.call("DELETE", &volume, json!({}), 409),
            "power it off",
        );

        server.reset(0, "ForceOff");
        assert!(server.boards[0].lock().unwrap().has_variables);
        server.call("DELETE", &volume, json!({}), 204);
        until(|| is_gone(&server, &volume));
        assert!(!server.boards[0].lock().unwrap().has_variables && !console.exists());
        assert_eq!(
            fs::read_dir(server.path("pool")).unwrap().count(),
            2,
            "its marker and its lock"
        );
        assert_eq!(server.launch(0).read(last, 512), [0; 512]);
    }
}

#[test]
fn a_target_is_not_given_out_until_it_is_erased_even_across_a_restart() {
    let mut nbd = Nbd::new("");
    let mut server = Server::new(2, &nbd.pool());
    let volume = server.volume(0);
    says(server.create(1, json!({}), 507), "no free target");
    nbd.server = None;
    server.call("DELETE", &volume, json!({}), 204);
    assert_eq!(
        server.get(&volume)["Operations"][0]["OperationName"],
        "Erase"
    );
    server.daemon = None;
    fs::write(
        nbd.folder.path().join("disk"),
        vec![7; VOLUME_BYTES as usize],
    )
    .unwrap();
    nbd.start();
    server.start();
    until(|| is_gone(&server, &volume));
    assert_eq!(server.launch(1).read(0, 512), [0; 512]);
}

#[test]
fn a_full_pool_refuses_with_both_sizes() {
    let server = Server::new(2, "capacity = '20M'");
    let volume = server.volume(0);
    says(
        server.create(1, json!({}), 507),
        "4.0 MiB (4194304 bytes) left, and the volume needs 16.0 MiB",
    );
    says(server.create(0, json!({}), 409), "has the volume");
    server.call("DELETE", &volume, json!({}), 204);
    server.volume(1);
}

#[test]
fn a_volume_moves_between_servers_and_is_never_on_both() {
    let pool = tempfile::tempdir().unwrap();
    let [one, other] =
        [(); 2].map(|()| Server::new(1, &format!("folder = '{}'", pool.path().display())));
    let (volume, mut guest) = (one.volume(0), one.power_on(0));
    guest.write(0, &[7; 512]);
    let (attach, detach) = (
        json!({"Volume": {"@odata.id": volume}}),
        json!({"Volume": null}),
    );
    says(other.set(0, attach.clone(), 409), "detach it there");
    says(
        other.call("DELETE", &volume, json!({}), 409),
        "detach it there",
    );
    says(one.set(0, detach.clone(), 409), "power it off");
    one.reset(0, "ForceOff");
    for _ in 0..2 {
        one.set(0, detach.clone(), 200);
        other.set(0, attach.clone(), 200);
    }
    assert_eq!(other.power_on(0).read(0, 512), [7; 512]);
}

#[test]
fn a_damaged_record_stops_only_what_it_could_spoil() {
    let mut server = Server::new(2, "");
    let volume = server.volume(0);
    fs::write(server.path(&format!("pool/{:032}.json", 0)), "{").unwrap();
    server.start();
    assert_eq!(
        server.get(VOLUMES)["Members"],
        json!([{"@odata.id": volume}])
    );
    server.power_on(0).write(0, &[1; 512]);
    says(server.create(1, json!({}), 500), "00.json");
}

#[test]
fn a_tenant_can_leave_a_dead_card_which_is_wiped_if_it_comes_back() {
    let mut server = Server::new(1, "");
    let (volume, _guest) = (server.volume(0), server.power_on(0));
    server.remove_cards();
    until(|| server.trouble(0).contains("cannot reach the card"));
    server.reset(0, "ForceOff");
    server.set(0, json!({"Volume": null}), 200);
    assert_eq!(server.get(&volume)["Oem"]["Lostwax"]["IsAttached"], false);
    server.start();
    assert!(server.boards[0].lock().unwrap().has_variables);
    server.insert_cards();
    until(|| !server.boards[0].lock().unwrap().has_variables);
}

#[test]
fn only_a_shared_target_is_another_servers_to_use_or_erase() {
    for (list, status) in [("", 409), ("shared_", 200)] {
        let (pool, nbd) = (tempfile::tempdir().unwrap(), Nbd::new(""));
        let more = format!("folder = '{}'\n{list}{}", pool.path().display(), nbd.pool());
        let [one, other] = [(); 2].map(|()| Server::new(1, &more));
        let volume = one.volume(0);
        one.set(0, json!({"Volume": null}), 200);
        other.set(0, json!({"Volume": {"@odata.id": volume}}), status);
        other.call("DELETE", &volume, json!({}), status.max(204));
    }
}
