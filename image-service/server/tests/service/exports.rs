//! NBD, as qemu-img and libnbd's tools see it. AoE needs a network of its own, and so the lab.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use lostwax_store::{Access, Store};
use serde_json::{Value, json};

use crate::cli::{fails, json_of, succeeds};
use crate::disks::{noise, run};
use crate::harness::{DEADLINE, Service, TOKEN, wait_for};

const CHUNK: usize = 64 << 10;
const HOLE: std::ops::Range<usize> = 20 * CHUNK..50 * CHUNK;

/// Noise, a hole and text, with a last sector that is cut short.
fn content() -> Vec<u8> {
    let (hole, text) = (vec![0; HOLE.len()], b"lost wax ".repeat(100_001));
    [noise("export", HOLE.start), hole, text].concat()
}

/// A server with NBD on, the file `disk`, and that imported under each of these names.
fn serve(exported: &[&str], others: &[&str]) -> Service {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("token"), TOKEN).unwrap();
    fs::write(folder.path().join("disk"), content()).unwrap();
    for name in [exported, others].concat() {
        succeeds(folder.path(), &format!("import disk --name {name}"));
    }
    for name in exported {
        succeeds(folder.path(), &format!("export {name} --nbd"));
    }
    Service::start_with(folder, &["--nbd", "127.0.0.1:0"])
}

fn url(service: &Service, name: &str) -> String {
    format!("nbd://{}/{name}", service.nbd.as_ref().unwrap())
}

fn ask(program: &str, arguments: &[&str], url: &str) -> Value {
    serde_json::from_str(&run(program, arguments, Path::new(url))).unwrap()
}

#[track_caller]
fn refusal(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output().unwrap();
    assert!(!output.status.success());
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into()
}

fn copy(service: &Service, name: &str, options: &[&str]) -> Vec<u8> {
    let (from, to) = (url(service, name), service.folder.path().join("copy"));
    run("nbdcopy", &[options, &[&from]].concat(), &to);
    fs::read(to).unwrap()
}

/// A connection that has been greeted, or `None` if it was closed instead.
fn greeted(service: &Service) -> Option<TcpStream> {
    let mut stream = TcpStream::connect(service.nbd.as_ref().unwrap()).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.read_exact(&mut [0; 18]).ok().map(|()| stream)
}

/// A connection on which the export was chosen in the oldest way, or `None` if it was refused.
fn attach(service: &Service, name: &str) -> Option<TcpStream> {
    let mut stream = greeted(service)?;
    let length = (name.len() as u32).to_be_bytes();
    let hello = [
        &b"\0\0\0\x03IHAVEOPT\0\0\0\x01"[..],
        &length,
        name.as_bytes(),
    ];
    stream.write_all(&hello.concat()).unwrap();
    stream.read_exact(&mut [0; 10]).ok().map(|()| stream)
}

#[test]
fn nbdinfo_and_nbdcopy_find_and_read_what_is_exported_and_nothing_else() {
    let service = serve(&["a", "b"], &["hidden"]);
    let listed = ask("nbdinfo", &["--list", "--json"], &url(&service, ""));
    let exports = listed["exports"].as_array().unwrap();
    let names: Vec<_> = exports.iter().map(|it| &it["export-name"]).collect();
    assert_eq!(names, ["a", "b"]);
    assert_eq!(exports[0]["export-size"], content().len());
    assert_eq!(exports[0]["contexts"], json!(["base:allocation"]));
    for flag in ["is_read_only", "can_multi_conn", "can_cache", "can_df"] {
        assert_eq!(exports[0][flag], true, "{flag}");
    }
    for options in [
        &["--connections=4", "--threads=4"][..],
        &["--no-extents", "--request-size=4096"],
        &["--no-extents", "--request-size=33554432"],
    ] {
        assert!(copy(&service, "a", options) == content(), "{options:?}");
    }
    let hidden = refusal("qemu-img", &["info", &url(&service, "hidden")]);
    assert!(
        hidden.contains("no image of this name is exported"),
        "{hidden}"
    );

    let metrics = String::from_utf8(service.send("GET", "/metrics", b"").bytes).unwrap();
    let sent = metrics.split("\nlostwax_export_sent_bytes_total{protocol=\"nbd\"} ");
    let sent = sent.last().unwrap().lines().next().unwrap();
    assert!(sent.parse::<usize>().unwrap() > 2 * (content().len() - HOLE.len()));
}

#[test]
fn qemu_img_sees_the_bytes_and_the_holes_and_cannot_write() {
    let service = serve(&["a"], &[]);
    let (url, file) = (url(&service, "a"), service.folder.path().join("disk"));
    let info = ask("qemu-img", &["info", "--output=json"], &url);
    assert_eq!(info["virtual-size"], content().len().next_multiple_of(512));
    let compared = run(
        "qemu-img",
        &["compare", "-f", "raw", "-F", "raw", &url],
        &file,
    );
    assert_eq!(compared, "Images are identical.\n");

    let map = ask("qemu-img", &["map", "--output=json"], &url);
    let hole = map
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["data"] == false);
    let hole = ["start", "length", "zero"].map(|key| hole.unwrap()[key].clone());
    assert_eq!(hole, [json!(HOLE.start), json!(HOLE.len()), json!(true)]);

    let file = file.to_str().unwrap();
    let refused = refusal("qemu-img", &["convert", "-n", file, &url]);
    assert!(refused.contains("Permission denied"), "{refused}");
}

#[test]
fn exports_follow_the_store_and_take_their_connections_with_them() {
    let names = ["withdrawn", "removed", "private", "kept"];
    let service = serve(&[], &names);
    let folder = service.folder.path();
    assert!(attach(&service, "kept").is_none());
    for name in names {
        succeeds(folder, &format!("export {name} --nbd"));
    }
    let [ended @ .., mut kept] = names.map(|it| wait_for("the export", || attach(&service, it)));

    succeeds(folder, "export withdrawn --off");
    succeeds(folder, "remove removed");
    let (owner, private) = (Some("alice".into()), true);
    let store = Store::open(&service.store()).unwrap();
    let made_private = store.set_access(&"private".parse().unwrap(), Access { owner, private });
    made_private.unwrap();
    for (name, mut connection) in names.into_iter().zip(ended) {
        assert_eq!(connection.read(&mut [0]).unwrap(), 0);
        assert!(attach(&service, name).is_none());
    }
    fails(folder, "export private --nbd", "is private");

    let read_8_bytes = [&[0x25, 0x60, 0x95, 0x13][..], &[0; 23], &[8]].concat();
    kept.write_all(&read_8_bytes).unwrap();
    let mut reply = [0; 24];
    kept.read_exact(&mut reply).unwrap();
    assert_eq!(
        reply,
        *[&[0x67, 0x44, 0x66, 0x98][..], &[0; 12], &content()[..8]].concat()
    );
}

fn first_chunk(service: &Service) -> PathBuf {
    let hash = blake3::hash(&content()[..CHUNK]).to_hex();
    service
        .store()
        .join(format!("chunks/{}/{hash}", &hash[..2]))
}

#[test]
fn a_damaged_chunk_is_an_io_error_until_an_import_repairs_it() {
    let service = serve(&["a"], &[]);
    let mut stored = fs::read(first_chunk(&service)).unwrap();
    stored[100] ^= 1;
    fs::write(first_chunk(&service), stored).unwrap();
    let failed = refusal("nbdcopy", &[&url(&service, "a"), "null:"]);
    assert!(failed.contains("Input/output error"), "{failed}");
    assert!(service.log().contains("import the image again"));

    succeeds(service.folder.path(), "import disk --name a");
    assert!(copy(&service, "a", &[]) == content());
}

#[test]
fn a_copy_waits_while_the_store_fails() {
    let service = serve(&["a"], &[]);
    let (chunk, aside) = (first_chunk(&service), service.folder.path().join("aside"));
    // Reading a folder fails, as reading a file does on a disk that is away.
    fs::rename(&chunk, &aside).unwrap();
    let trap = service.folder.path().join("trap");
    std::os::unix::fs::symlink(service.folder.path(), &trap).unwrap();
    fs::rename(trap, &chunk).unwrap();
    std::thread::scope(|scope| {
        let copying = scope.spawn(|| copy(&service, "a", &[]));
        let complained = || service.log().contains("cannot read the export of a");
        wait_for("the read to fail", || complained().then_some(()));
        fs::rename(&aside, &chunk).unwrap();
        assert!(copying.join().unwrap() == content());
    });
}

#[test]
fn one_host_gets_64_connections() {
    let service = serve(&["a"], &[]);
    let mut open: Vec<_> = (0..64).map(|_| attach(&service, "a").unwrap()).collect();
    assert!(greeted(&service).is_none());
    open.pop();
    wait_for("the free place", || greeted(&service));
}

#[test]
fn the_command_sets_shows_and_lists_exports() {
    assert_eq!(Service::start().nbd, None);
    let service = serve(&["a"], &["b"]);
    let folder = service.folder.path();
    let both = json!({"name": "a", "nbd": true, "aoe": "7.1"});
    assert_eq!(json_of(folder, "export a --aoe 7.1"), both);
    assert_eq!(json_of(folder, "export a"), both);
    assert_eq!(json_of(folder, "export"), json!({"exports": [both]}));
    assert_eq!(
        succeeds(folder, "export"),
        b"NBD  AOE        NAME\nyes  7.1        a\n"
    );
    assert_eq!(
        succeeds(folder, "export a --no-nbd"),
        b"a is exported by AoE at 7.1.\n"
    );

    fails(
        folder,
        "export b --aoe 7.1",
        "image a has the AoE address 7.1",
    );
    fails(folder, "export b --aoe 7.255", "a slot of 0 to 254");
    fails(folder, "export c --nbd", "no image named c");
    fails(folder, "export --nbd", "<NAME>");
    assert_eq!(
        succeeds(folder, "export a --no-aoe"),
        b"a is not exported.\n"
    );
}
