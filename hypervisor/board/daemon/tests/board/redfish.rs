//! What DMTF's protocol validator, which the lab runs, cannot know of this service.

use std::fs;

use serde_json::json;

use crate::server::*;

#[test]
fn each_role_may_do_its_part_and_a_stranger_nothing() {
    let server = Server::new(1, "");
    let boot = json!({"Boot": {"BootSourceOverrideTarget": "Hdd"}});
    let console = system(0) + "/Oem/Lostwax/SerialConsole";
    let replace = system(0) + "/Actions/Oem/Lostwax.ReplaceBackend";
    for (user, statuses) in [
        ("Nobody", [401; 5]),
        ("ReadOnly", [200, 403, 403, 403, 403]),
        ("Operator", [200, 200, 400, 403, 403]),
        ("Administrator", [200, 200, 400, 204, 400]),
    ] {
        let requests = [
            server.anonymous("GET", &system(0)),
            with_json(server.anonymous("PATCH", &system(0)), boot.clone()),
            server.anonymous("GET", &console),
            server.anonymous("POST", &replace),
            server.anonymous("POST", "/redfish/v1/UpdateService/upload"),
        ];
        for (request, status) in requests.into_iter().zip(statuses) {
            answer(request.basic_auth(user, Some(PASSWORD)), status);
        }
    }
    answer(server.anonymous("GET", "/redfish/v1/Systems/none"), 401);
    answer(
        server
            .anonymous("GET", &system(0))
            .basic_auth("Operator", Some("wrong")),
        401,
    );
    answer(
        server
            .request("GET", &system(0))
            .header("origin", "https://elsewhere.test"),
        401,
    );
}

#[test]
fn a_session_ends_when_its_password_changes() {
    let server = Server::new(1, "");
    let login = server.anonymous("POST", "/redfish/v1/SessionService/Sessions");
    let session = with_json(login, json!({"UserName": "Operator", "Password": PASSWORD}))
        .send()
        .unwrap();
    let read = || {
        server
            .anonymous("GET", &system(0))
            .header("x-auth-token", &session.headers()["x-auth-token"])
    };
    answer(read(), 200);
    fs::write(server.path("Operator"), "another long password").unwrap();
    signal(
        server.daemon.as_ref().unwrap().0.id(),
        rustix::process::Signal::HUP,
    );
    until(|| server.log().contains("reloaded"));
    answer(read(), 401);
}

#[test]
fn an_override_for_one_boot_is_used_up() {
    let server = Server::new(1, "");
    let boot =
        json!({"Boot": {"BootSourceOverrideTarget": "Pxe", "BootSourceOverrideEnabled": "Once"}});
    server.call("PATCH", &system(0), boot, 200);
    for from_network in [true, false] {
        server.reset(0, "ForceRestart");
        assert_eq!(server.boards[0].lock().unwrap().from_network, from_network);
    }
}

#[test]
fn a_wrong_request_changes_nothing_and_names_the_property() {
    let server = Server::new(1, "");
    let before = server.get(&system(0));
    for (body, words) in [
        (json!({"Boot": {"BootSourceOverrideTarget": "Cd"}}), "Pxe"),
        (
            json!({"Boot": {"BootSourceOverrideMode": "Legacy"}}),
            "UEFI",
        ),
        (
            json!({"Oem": {"Lostwax": {"Limits": {"IOPS": 0, "PacketsPerSecond": 5}}}}),
            "IOPS",
        ),
        (
            json!({"Oem": {"Lostwax": {"Limits": {"iops": 5}}}}),
            "no property Oem/Lostwax/Limits/iops",
        ),
        (json!({"PowerState": "On"}), "read-only"),
    ] {
        says(server.call("PATCH", &system(0), body, 400), words);
    }
    server.set(
        0,
        json!({"Volume": {"@odata.id": format!("{VOLUMES}/../lock")}}),
        404,
    );
    says(
        server.create(0, json!({"BootConfig": "version = 1"}), 400),
        "BootConfig",
    );
    says(
        server.call("POST", VOLUMES, json!({"CapacityBytes": 1000}), 400),
        "multiple of 512",
    );
    server.call("POST", VOLUMES, json!({"Name": "x".repeat(70_000)}), 413);
    assert_eq!(server.get(&system(0)), before);
}
