//! Callers that are slow, silent or many, and the end of the server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::caller::{call, connect, folder, metrics, read_answer, send_head, serving, signal};
use crate::disks::bootable;
use crate::harness::{Service, TOKEN, wait_for};
use crate::node::{DISK_BYTES, Node};

fn begin(service: &Service, request: &str, length: usize) -> TcpStream {
    let mut stream = connect(service);
    let head = format!("{request}\nAuthorization: Bearer {TOKEN}\nContent-Length: {length}");
    send_head(&mut stream, &head);
    stream
}

/// Returns once the server has seen the token.
fn begin_upload(service: &Service) -> TcpStream {
    let stream = begin(service, "PUT /v1/images/disk", bootable().len());
    wait_for("the upload", || {
        (service.send("GET", "/v1/images/disk", b"").status == 200).then_some(())
    });
    stream
}

#[test]
fn a_caller_that_falls_silent_at_any_point_is_dropped() {
    let service = serving(folder(), "--token-file token --http-timeout 1");
    let [silent, mut halting, mut idle] = [(); 3].map(|()| connect(&service));
    halting.write_all(b"GET /hea").unwrap();
    idle.write_all(b"GET /healthz HTTP/1.1\r\n\r\n").unwrap();
    let mut json = begin(&service, "POST /v1/deployments", 100);
    let mut upload = begin(&service, "PUT /v1/images/disk", 100);
    for mut stream in [silent, halting, idle] {
        stream.read_to_end(&mut Vec::new()).unwrap();
    }
    read_answer(&mut json).refuses(408, "in time");
    read_answer(&mut upload).refuses(400, "timed out");
}

#[test]
fn a_caller_that_does_not_read_its_answer_is_dropped() {
    let service = Service::with_image();
    let deployed = service.deploy("node");
    Node::boot(&service, &deployed.credentials).bind();
    let service = serving(service.stop("TERM"), "--token-file token --http-timeout 1");
    let read = format!(
        "GET {}/view/data?offset=0&length={DISK_BYTES}",
        deployed.path
    );
    let mut stream = begin(&service, &read, 0);
    stream.read_exact(&mut [0]).unwrap();
    wait_for("the scrape to be the only connection", || {
        metrics(&service)
            .contains("\nlostwax_http_connections 1\n")
            .then_some(())
    });
}

#[test]
fn more_silent_strangers_than_files_cost_no_caller_its_turn() {
    let folder = folder();
    let mut serve = Command::new("prlimit");
    serve
        .current_dir(&folder)
        .args(["--nofile=128", env!("CARGO_BIN_EXE_lostwax-images")]);
    serve.args("--store store serve --token-file token --http-timeout 3600".split(' '));
    let service = Service::launch(folder, serve);
    let mut upload = begin_upload(&service);
    let _strangers: Vec<_> = (0..200).map(|_| connect(&service)).collect();
    call(connect(&service), "GET /readyz").json(200);
    upload.write_all(&bootable()).unwrap();
    read_answer(&mut upload).json(201);
}

#[test]
fn a_body_past_its_limit_is_refused_before_it_is_sent() {
    let service = Service::start();
    let mut answer = BufReader::new(begin(&service, "POST /v1/deployments", 1 << 30)).lines();
    assert!(answer.next().unwrap().unwrap().contains("413"));

    let mut stream = connect(&service);
    let headers = format!("Authorization: Bearer {TOKEN}\nTransfer-Encoding: chunked");
    send_head(&mut stream, &format!("PATCH /v1/images/disk\n{headers}"));
    write!(stream, "20000\r\n{}\r\n0\r\n\r\n", " ".repeat(0x20000)).unwrap();
    read_answer(&mut stream).refuses(413, "64 KiB");
}

#[test]
fn a_call_that_is_running_at_a_stop_is_finished() {
    let service = Service::start();
    let mut idle = connect(&service);
    let mut upload = begin_upload(&service);
    signal(&service, "TERM");
    assert_eq!(idle.read(&mut [0]).unwrap(), 0);
    upload.write_all(&bootable()).unwrap();
    read_answer(&mut upload).json(201);
    let service = service.restart("TERM");
    assert!(!service.log().contains("cutting off"));
    assert_eq!(service.get("/v1/images/disk")["state"], "ready");
}
