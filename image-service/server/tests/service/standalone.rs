//! `deploy`, `deployments`, `release` and `revoke`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Output;

use lostwax_wire::{
    BootConfig, Milestone, Request, Selector, State, Status, config_of_load_options,
};
use serde_json::Value;

use crate::disks::{noise, run};
use crate::harness::{Service, command, wait_for};
use crate::node::Node;

const WHERE: [&str; 4] = ["--mac", "52:54:00:00:00:01", "--service", "192.0.2.1:7470"];

fn images(service: &Service, arguments: &[&str]) -> Output {
    let mut command = command(service.folder.path());
    command.arg("--json").args(arguments).output().unwrap()
}

#[track_caller]
fn json(output: Output) -> Value {
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

fn deploy(service: &Service, options: &[&str]) -> Output {
    images(
        service,
        &[&["deploy", "disk"], &WHERE[..], options].concat(),
    )
}

fn with_hypervisor() -> (Service, Vec<u8>) {
    let service = Service::with_image();
    let program = [b"MZ".to_vec(), noise("hypervisor", 1_500_000)].concat();
    fs::write(service.folder.path().join("h.efi"), &program).unwrap();
    (service, program)
}

#[test]
fn both_media_carry_a_key_that_the_running_service_takes() {
    let (service, program) = with_hypervisor();
    let file = |name: &str| service.folder.path().join(name);
    let line = "--iso n.iso --hypervisor h.efi --ipxe n.ipxe --hypervisor-url http://web/l.efi?a&b \
                --service 192.0.2.2:7470 --address 192.0.2.9/24 --vlan 7 --hide usb,00:1f.2 \
                --root-device size=<400 --root-device Rotational=False";
    let created = deploy(&service, &line.split_whitespace().collect::<Vec<_>>());
    let printed = String::from_utf8(created.stdout.clone()).unwrap();
    let id = json(created)["id"].as_str().unwrap().to_owned();
    for name in ["n.iso", "n.ipxe"] {
        assert_eq!(
            fs::metadata(file(name)).unwrap().permissions().mode() & 0o777,
            0o600
        );
    }

    let iso = file("n.iso").to_str().unwrap().to_owned();
    let report = run(
        "xorriso",
        &["-indev", &iso, "-report_el_torito"],
        "plain".as_ref(),
    );
    assert!(
        report.contains("UEFI  y") && report.contains("/ESP.IMG"),
        "{report}"
    );
    let table: Value = serde_json::from_str(&run("sfdisk", &["-J"], iso.as_ref())).unwrap();
    let start = table["partitiontable"]["partitions"][0]["start"]
        .as_u64()
        .unwrap();
    let volume = format!("{iso}@@{}", start * 512);
    run(
        "mcopy",
        &["-i", &volume, "::EFI/BOOT/*"],
        service.folder.path(),
    );
    assert!(fs::read(file("BOOTX64.EFI")).unwrap() == program);
    let config = BootConfig::parse(&fs::read(file("LOSTWAX.CFG")).unwrap()).unwrap();
    assert_eq!((config.vlan, config.services().len()), (Some(7), 2));
    assert_eq!(config.hide, [Selector::Usb, Selector::Address(0xFA)]);
    assert_eq!(config.credentials.deployment.to_string(), id);
    assert!(!printed.contains(&hex::encode(config.credentials.key.expose())));

    let script = fs::read_to_string(file("n.ipxe")).unwrap();
    let chain = "#!ipxe\nchain --name lostwax.efi http://web/l.efi?a&b ";
    let (line, _) = script
        .strip_prefix(chain)
        .unwrap()
        .split_once("||")
        .unwrap();
    let options: Vec<_> = line.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let passed = config_of_load_options(&options).unwrap();
    assert_eq!(
        BootConfig::parse(passed.as_bytes()).unwrap().to_text(),
        config.to_text()
    );

    let mut node = Node::boot(&service, &config.credentials);
    node.bind();
    node.tell(Request::Record(Milestone::Streaming));
    let early = images(&service, &["release", &id]);
    assert!(
        String::from_utf8_lossy(&early.stderr).contains("complete"),
        "{early:?}"
    );
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| json(images(&service, &["release", &id, "--wait"])));
        node.tell(Request::Record(Milestone::Complete));
        assert_eq!(waiting.join().unwrap()["released"], true);
    });
    wait_for("the order to leave", || {
        node.report(Status::default()).leave.then_some(())
    });

    json(images(&service, &["revoke", &id]));
    wait_for("the revocation", || {
        (node.describe().state == State::Revoked).then_some(())
    });
    let listed = json(images(&service, &["deployments"]));
    assert_eq!(listed["deployments"][0]["state"], "revoked");
    assert_eq!(listed["deployments"][0]["node"], WHERE[1]);
}

#[test]
fn a_refusal_leaves_no_deployment_and_no_file() {
    let (service, _) = with_hypervisor();
    fs::write(service.folder.path().join("old"), "precious").unwrap();
    let script = |option, value| ["--ipxe", "new", option, value];
    for (options, cause) in [
        (&[][..], "--iso"),
        (&["--ipxe", "old"], "exists"),
        (&["--ipxe", "no/such/folder"], "cannot write"),
        (&["--iso", "new", "--hypervisor", "old"], "no UEFI program"),
        (&["--iso", "new", "--hypervisor", "/dev/zero"], "too large"),
        (
            &["--iso", "new", "--hypervisor", "h.efi", "--ipxe", "./new"],
            "same file",
        ),
        (&script("--hypervisor-url", "x\nshell"), "percent-encode"),
        (
            &script("--hypervisor-url", "http://${evil}/"),
            "percent-encode",
        ),
        (
            &script("--address", "192.0.2.9/24\nvlan=3"),
            "192.0.2.10/24",
        ),
        (&script("--address", "198.51.100.9/24"), "gateway"),
        (&script("--hide", "sound"), "a device is"),
        (&script("--mtu", "100"), "1280 to 9000"),
        (&script("--root-device", "hctl=1"), "hctl"),
        (&script("--config-drive", "old"), "config drive"),
    ] {
        let refusal = deploy(&service, options);
        let said = String::from_utf8_lossy(&refusal.stderr);
        assert!(
            !refusal.status.success() && said.contains(cause),
            "{options:?}: {said}"
        );
    }
    assert!(!service.folder.path().join("new").exists());
    assert_eq!(
        fs::read(service.folder.path().join("old")).unwrap(),
        b"precious"
    );
    assert_eq!(
        service.get("/v1/deployments")["deployments"],
        serde_json::json!([])
    );
}

#[test]
fn a_service_on_loopback_gets_a_warning() {
    let service = Service::with_image();
    let warns = |options: &[&str]| {
        let created = deploy(&service, options);
        assert!(created.status.success(), "{created:?}");
        String::from_utf8_lossy(&created.stderr).contains("loopback")
    };
    assert!(warns(&["--ipxe", "a", "--service", "127.0.0.1:7470"]));
    assert!(!warns(&["--ipxe", "b"]));
}
