//! What can go wrong with S3 alone.

use std::fs;
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use serde_json::Value;

use crate::disks::{bootable, noise};
use crate::harness::{Process, Service, wait_for};
use crate::place::Place;
use crate::relay::{Action, relay};
use crate::seaweed::{SECRET, certify, seaweed};

fn raw() -> Vec<u8> {
    noise("raw", 2 << 16)
}

fn serve(place: &Place, options: &str) -> Service {
    fs::write(place.file("token"), "token-of-the-test").unwrap();
    let serve = place.command(&format!("serve --token-file token {options}"));
    Service::launch(tempfile::tempdir().unwrap(), serve)
}

#[test]
fn a_server_without_conditional_writes_is_refused_and_left_empty() {
    let ignoring = |header| (header, Some(header), format!("it ignores {header}"));
    let refusing = ("if-none-match", None, "it does not implement them".into());
    for (header, ignored, symptom) in [ignoring("if-none-match"), ignoring("if-match"), refusing] {
        let Some(mut place) = Place::s3() else { return };
        relay(&mut place, move |head| match ignored {
            _ if !head.contains(&format!("\n{header}:")) => Action::Pass,
            Some(header) => Action::Ignore(header),
            None => Action::Answer(501, "NotImplemented"),
        });
        fs::write(place.file("in"), raw()).unwrap();
        let output = place.command("import in --name disk").output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr).to_lowercase();
        let cause = format!("no working conditional writes ({symptom})");
        assert!(
            error.contains(&cause) && !output.status.success(),
            "{error}"
        );
        assert!(place.keys("").is_empty());
    }
}

#[test]
fn overload_and_lost_answers_are_ridden_out() {
    let Some(mut place) = Place::s3() else { return };
    // Each kind of request for each object is first refused, then carried out with no answer.
    let mut tries = std::collections::HashMap::new();
    relay(&mut place, move |head| {
        let tries = tries
            .entry(head.lines().next().unwrap().to_owned())
            .or_insert(0);
        *tries += 1;
        match *tries {
            1 => Action::Answer(503, "SlowDown"),
            2 => Action::LoseAnswer,
            _ => Action::Pass,
        }
    });
    fs::write(place.file("in"), raw()).unwrap();
    assert!(place.text("import in --name disk").starts_with("Imported"));
    place.assert_holds("disk", &raw());
    place.run("remove disk");
    place.run("gc");
    assert_eq!(Vec::from_iter(place.keys("")), ["lostwax-store"]);
}

#[test]
fn an_outage_that_lasts_is_told_after_few_requests_and_never_taken_for_absence() {
    let Some(mut place) = Place::s3() else { return };
    place.import("disk", &raw());
    let before = place.keys("chunks/");
    for (status, code, words) in [(503, "SlowDown", "overloaded"), (404, "", "HTTP 404")] {
        let requests = Arc::new(AtomicUsize::new(0));
        let counted = requests.clone();
        relay(&mut place, move |head| {
            match head.contains("/images/disk ") {
                true => (counted.fetch_add(1, SeqCst), Action::Answer(status, code)).1,
                false => Action::Pass,
            }
        });
        place.fails("gc --store-timeout 1", words);
        assert!(requests.load(SeqCst) <= 12);
        assert_eq!(place.keys("chunks/"), before);
    }
}

#[test]
fn the_service_reads_records_afresh_and_recovers_from_an_outage() {
    let Some(mut place) = Place::s3() else { return };
    place.import("disk", &bootable());
    let is_down = Arc::new(AtomicBool::new(false));
    let down = is_down.clone();
    relay(&mut place, move |_| match down.load(SeqCst) {
        true => Action::Answer(503, "ServiceUnavailable"),
        false => Action::Pass,
    });
    let service = serve(&place, "--store-timeout 0");
    let agent = ureq::Agent::config_builder()
        .proxy(None)
        .build()
        .new_agent();
    let url = |path| format!("http://{}/v1/{path}", service.http);
    let bearer = "Bearer token-of-the-test";
    let show = || {
        let mut answer = agent
            .get(url("images/disk"))
            .header("Authorization", bearer)
            .call()?;
        let shown = answer.body_mut().read_to_vec()?;
        Ok(serde_json::from_slice::<Value>(&shown).unwrap()["owner"].clone())
    };

    assert!(show().unwrap().is_null());
    place.run("access disk --owner us");
    assert_eq!(show().unwrap(), "us");
    is_down.store(true, SeqCst);
    assert!(matches!(show(), Err(ureq::Error::StatusCode(500..))));
    is_down.store(false, SeqCst);
    wait_for("the service to recover", || show().ok());
    let create = agent
        .post(url("deployments"))
        .header("Authorization", bearer);
    create.send(r#"{"image": "disk", "node": "node"}"#).unwrap();
    assert_eq!(place.json("verify")["checked"]["deployments"], 1);
}

#[test]
fn an_import_need_not_wait_for_a_gc_that_was_killed_in_the_middle_of_a_delete() {
    let Some(mut place) = Place::s3() else { return };
    place.import("old", &raw());
    place.run("remove old");
    let ((held, is_held), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let (direct, mut deletes) = (place.variables.clone(), 0);
    relay(&mut place, move |head| {
        deletes += usize::from(head.contains("?delete"));
        // After those of the trial of conditional writes, and of the manifest.
        if deletes == 3 {
            held.send(()).unwrap();
            released.recv().unwrap();
        }
        Action::Pass
    });
    let gc = Process(place.command("gc").spawn().unwrap());
    is_held.recv().unwrap();
    drop(gc);

    place.variables = direct;
    place.import("new", &raw());
    release.send(()).unwrap();
    wait_for("the late delete", || {
        place.keys("chunks/").is_empty().then_some(())
    });
    place.assert_holds("new", &raw());
    place.run("gc");
    place.run("verify");
}

#[test]
fn https_needs_a_certificate_that_is_trusted() {
    let Some(mut place) = Place::s3() else { return };
    let server = seaweed().unwrap();
    place.import("disk", &raw());
    place.set("AWS_ENDPOINT_URL", format!("https://{}", server.https));
    place.fails("list", "name its authority's in AWS_CA_BUNDLE");
    place.set("AWS_CA_BUNDLE", "bundle");
    place.fails("list", "cannot use bundle");
    let pem = fs::read_to_string(&server.certificate).unwrap();
    fs::write(
        place.file("bundle"),
        format!("\u{FEFF}{}", pem.replace('\n', "\r\n")),
    )
    .unwrap();
    place.assert_holds("disk", &raw());
}

#[test]
fn a_server_that_shows_an_authoritys_certificate_is_told_from_an_untrusted_one() {
    let Some(mut place) = Place::s3() else { return };
    // The handshake fails, so any server of HTTPS will do.
    let other = Place::local();
    let certificate = certify(other.folder.path(), "CA:TRUE");
    let server = serve(&other, "--tls-cert certificate --tls-key key");
    place.set("AWS_ENDPOINT_URL", format!("https://{}", server.http));
    place.set("AWS_CA_BUNDLE", certificate.display());
    place.fails("list", "give that server one with CA:FALSE");
}

#[test]
fn the_metadata_service_is_asked_only_by_those_who_opt_in() {
    let Some(mut place) = Place::s3() else { return };
    let (requests, requested) = mpsc::channel();
    let mock = relay(&mut place, move |head| {
        requests.send(head.to_owned()).unwrap();
        Action::Answer(403, "Forbidden")
    });
    place.set("AWS_METADATA_ENDPOINT", mock);
    place.set("AWS_ACCESS_KEY_ID", "");
    place.set("AWS_SECRET_ACCESS_KEY", "");
    place.fails("list", "there are no S3 credentials");
    assert!(requested.try_recv().is_err());
    place.set("AWS_EC2_METADATA_DISABLED", "false");
    place.fails("list", "access is denied");
    assert!(
        requested
            .recv()
            .unwrap()
            .starts_with("put /latest/api/token")
    );
}

#[test]
fn mistakes_are_told_with_their_cure() {
    let Some(mut place) = Place::s3() else { return };
    place.import("disk", &raw());
    place.set("AWS_SECRET_ACCESS_KEY", format!("{SECRET}\r"));
    place.run("list");
    // The port stays ours, and refuses connections.
    let closed = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    closed
        .bind(
            &"127.0.0.1:0"
                .parse::<std::net::SocketAddr>()
                .unwrap()
                .into(),
        )
        .unwrap();
    let closed = TcpListener::from(closed);
    let nowhere = format!("http://{}", closed.local_addr().unwrap());
    for (name, value, words) in [
        (
            "LOSTWAX_STORE",
            "s3://lostwax/absent",
            "there is no store at",
        ),
        ("LOSTWAX_STORE", "s3://absent/a", "no such bucket"),
        ("LOSTWAX_STORE", "s3:///a", "s3://BUCKET/PREFIX"),
        ("LOSTWAX_STORE", "s3://lostwax/../a", "s3://BUCKET/PREFIX"),
        ("LOSTWAX_CACHE_DIR", "in/cache", "--cache-dir"),
        ("AWS_SECRET_ACCESS_KEY", "wrong", "access is denied"),
        ("AWS_REGION", "a b", "AWS_REGION has a character"),
        (
            "AWS_ENDPOINT_URL",
            &nowhere["http://".len()..],
            "correct AWS_ENDPOINT_URL",
        ),
        ("AWS_ENDPOINT_URL", &nowhere, "cannot be reached"),
    ] {
        place.set(name, value);
        place.fails("list --store-timeout 0", words);
        place.variables.pop();
    }
}
