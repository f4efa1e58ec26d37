//! Health, metrics, and the example alert rules.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::process::Command;

use lostwax_wire::{DiskIdentity, Milestone, Request, Stall, Status};
use serde_json::Value;

use crate::caller::{folder, metric, metrics};
use crate::disks::bootable;
use crate::harness::{Service, wait_for};
use crate::node::{Node, bind_to, disk};

const CONTRIB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/contrib");

/// Names with their labels.
fn series(text: &str) -> BTreeSet<&str> {
    let samples = text.lines().filter(|line| !line.starts_with('#'));
    samples
        .filter_map(|line| Some(line.rsplit_once(' ')?.0))
        .collect()
}

/// A part that is off has no series.
fn with_exports() -> Service {
    Service::start_with(folder(), &["--nbd", "127.0.0.1:0"])
}

#[test]
fn readiness_follows_the_store_and_health_does_not() {
    let service = Service::start();
    let probe = |path| service.send_as("", "GET", path, b"");
    let becomes = |status| {
        wait_for("readiness", || {
            Some(probe("/readyz")).filter(|it| it.status == status)
        })
    };
    probe("/readyz").json(200);
    assert_eq!(metric(&service, "lostwax_store_up"), 1.0);

    let away = service.folder.path().join("away");
    let marker = service.store().join("lostwax-store");
    fs::rename(&marker, &away).unwrap();
    becomes(503).refuses(503, "store does not answer");
    probe("/healthz").json(200);
    assert_eq!(metric(&service, "lostwax_store_up"), 0.0);
    assert_eq!(service.log().matches("not ready").count(), 1);

    fs::rename(away, marker).unwrap();
    becomes(200);
}

#[test]
fn every_series_has_help_and_exists_before_it_counts() {
    let service = with_exports();
    let at_first = metrics(&service);
    for kind in at_first.lines().filter_map(|it| it.strip_prefix("# TYPE ")) {
        let name = kind.split(' ').next().unwrap();
        assert!(
            at_first.contains(&format!("# HELP {name} ")),
            "describe {name}"
        );
    }

    service
        .send("PUT", "/v1/images/disk", &bootable())
        .json(201);
    service.send_as("", "GET", "/v1/images", b"").json(401);
    service.send("GET", "/anything", b"").json(404);
    let [stalled, failed] = ["a", "b"].map(|node| service.deploy(node));
    let mut node = Node::boot(&service, &stalled.credentials);
    node.bind();
    node.tell(Request::Record(Milestone::Streaming));
    node.report(Status {
        stall: Some(Stall::Disk),
        ..Status::default()
    });
    let tiny = DiskIdentity {
        bytes: 512,
        ..disk()
    };
    Node::boot(&service, &failed.credentials).call(bind_to(tiny));

    assert_eq!(series(&metrics(&service)), series(&at_first));
    for name in [
        r#"lostwax_http_requests_total{operation="uploadImage",outcome="ok"}"#,
        r#"lostwax_http_requests_total{operation="listImages",outcome="denied"}"#,
        r#"lostwax_http_requests_total{operation="unknown",outcome="refused"}"#,
        r#"lostwax_http_request_seconds_count{operation="uploadImage"}"#,
        r#"lostwax_deployments{state="new"}"#,
        r#"lostwax_deployments{state="streaming"}"#,
        r#"lostwax_deployments_stalled{cause="disk"}"#,
        "lostwax_deployments_failed",
    ] {
        assert_eq!(metric(&service, name), 1.0, "{name}");
    }
    assert!((1e6..1e9).contains(&metric(&service, "process_resident_memory_bytes")));
    assert!(metric(&service, "process_open_fds") < metric(&service, "process_max_fds"));
}

#[test]
fn the_alert_rules_name_only_series_that_a_fresh_server_exports() {
    let text = metrics(&with_exports());
    let exported = series(&text);
    let rules = fs::read_to_string(format!("{CONTRIB}/alerts.yml")).unwrap();
    let rules: Value = yaml_serde::from_str(&rules).unwrap();
    let mut selectors = 0;
    for rule in rules["groups"][0]["rules"].as_array().unwrap() {
        let words = rule["expr"]
            .as_str()
            .unwrap()
            .split([' ', '\n', '(', ')', '[']);
        for selector in words.filter(|it| it.starts_with("lostwax_") || it.starts_with("process_"))
        {
            let mut parts = selector.split(['{', ',', '}']);
            let name = parts.next();
            // Prometheus adds `job` itself.
            let labels: Vec<_> = parts.filter(|it| !it.starts_with("job=")).collect();
            let fits = |it: &&str| {
                it.split('{').next() == name && labels.iter().all(|label| it.contains(label))
            };
            assert!(exported.iter().any(fits), "{}: {selector}", rule["alert"]);
            selectors += 1;
        }
    }
    assert!(selectors >= 10);
}

/// Debian's package of promtool also starts a server, so `make setup` does not install it.
#[test]
fn promtool_accepts_the_metrics_and_sees_the_alerts_fire() {
    let scrape = tempfile::NamedTempFile::new().unwrap();
    fs::write(&scrape, metrics(&with_exports())).unwrap();
    for arguments in [
        "check metrics",
        "check rules alerts.yml",
        "test rules alerts.test.yml",
    ] {
        let mut promtool = Command::new("promtool");
        promtool.current_dir(CONTRIB).args(arguments.split(' '));
        match promtool.stdin(scrape.reopen().unwrap()).output() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                // Past the test runner's capture.
                let reason = b"SKIPPED: the checks by promtool, which is not on the PATH\n";
                return io::stderr().write_all(reason).unwrap();
            }
            output => {
                let output = output.unwrap();
                assert!(output.status.success(), "{arguments}: {output:?}");
            }
        }
    }
}
