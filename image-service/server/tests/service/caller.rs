//! Calls of the API that are written byte by byte, and servers with other options than the usual.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use crate::disks::run;
use crate::harness::{Answer, DEADLINE, Service, TOKEN, command, wait_for};

pub const READ_TOKEN: &str = "look-but-do-not-touch";

/// A folder with the files `token` and `readers`.
pub fn folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("token"), TOKEN).unwrap();
    fs::write(folder.path().join("readers"), READ_TOKEN).unwrap();
    folder
}

/// With these options beside its addresses, and no others.
pub fn serving(folder: tempfile::TempDir, options: &str) -> Service {
    let mut serve = command(folder.path());
    serve.arg("serve").args(options.split_whitespace());
    Service::launch(folder, serve)
}

/// What `serve` says as it refuses to start.
#[track_caller]
pub fn refusal(folder: &Path, options: &str) -> String {
    let mut serve = command(folder);
    // A server that wrongly went on would stop at this store, before it listens.
    serve.args(["--store", "/dev/null/store", "serve"]);
    let output = serve.args(options.split_whitespace()).output().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

pub fn connect(service: &Service) -> TcpStream {
    let stream = TcpStream::connect(service.http).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream
}

/// `head` is a method and a path, and any headers on further lines.
pub fn send_head(stream: &mut impl Write, head: &str) {
    let mut lines = head.lines();
    let mut text = format!("{} HTTP/1.1\r\n", lines.next().unwrap());
    text.extend(lines.map(|line| format!("{line}\r\n")));
    let text = text + "Connection: close\r\n\r\n";
    stream.write_all(text.as_bytes()).unwrap();
}

pub fn read_answer(stream: &mut impl Read) -> Answer {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").expect("an answer");
    Answer {
        status: head.split(' ').nth(1).unwrap().parse().unwrap(),
        bytes: body.into(),
    }
}

pub fn call(mut stream: impl Read + Write, head: &str) -> Answer {
    send_head(&mut stream, head);
    read_answer(&mut stream)
}

pub fn signal(service: &Service, name: &str) {
    let kill = format!("kill -{name} $0");
    run("sh", &["-c", &kill], service.pid().to_string().as_ref());
}

/// Sends SIGHUP, and waits until the log has these words once more.
pub fn reload(service: &Service, words: &str) {
    let count = || service.log().matches(words).count();
    let before = count();
    signal(service, "HUP");
    wait_for(words, || (count() > before).then_some(()));
}

pub fn metrics(service: &Service) -> String {
    let answer = service.send("GET", "/metrics", b"");
    assert_eq!(answer.status, 200);
    String::from_utf8(answer.bytes).unwrap()
}

/// `series` is a name with its labels.
#[track_caller]
pub fn metric(service: &Service, series: &str) -> f64 {
    let text = metrics(service);
    let mut lines = text.lines();
    let value = lines.find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    value.expect(series).parse().unwrap()
}
