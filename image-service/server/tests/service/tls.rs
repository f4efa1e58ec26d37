//! HTTPS, with the files that `openssl` makes.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::caller::{call, connect, folder, read_answer, refusal, reload, send_head, serving};
use crate::disks::bootable;
use crate::harness::{Service, TOKEN};

const TLS: &str = "--token-file token --tls-cert chain --tls-key key";
const EC: &str = "ecparam -genkey -name prime256v1";

fn openssl(folder: &Path, line: &str) {
    let mut command = Command::new("openssl");
    let output = command.current_dir(folder).args(line.split(' ')).output();
    let output = output.expect("openssl (run `make setup`)");
    assert!(output.status.success(), "{line}: {output:?}");
}

fn text(folder: &Path, file: &str) -> String {
    fs::read_to_string(folder.join(file)).unwrap()
}

/// A folder with the authorities `root` and `issuer`.
fn with_authorities() -> tempfile::TempDir {
    let folder = folder();
    let new = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
               -addext basicConstraints=critical,CA:TRUE -config /dev/null";
    let root = format!("{new} -subj /CN=root -keyout root.key -out root");
    openssl(folder.path(), &root);
    let signer = "-CA root -CAkey root.key";
    let issuer = format!("{new} -subj /CN=issuer -keyout issuer.key -out issuer {signer}");
    openssl(folder.path(), &issuer);
    folder
}

/// Writes `key` with this command, and `leaf` and `chain` for it.
fn issue(folder: &Path, make_key: &str) {
    let (verb, rest) = make_key.split_once(' ').unwrap();
    openssl(folder, &format!("{verb} -out key {rest}"));
    openssl(
        folder,
        "req -x509 -key key -out leaf -subj /CN=images -CA issuer -CAkey issuer.key \
         -addext subjectAltName=IP:127.0.0.1 -config /dev/null",
    );
    let chain = text(folder, "leaf") + &text(folder, "issuer");
    fs::write(folder.join("chain"), chain).unwrap();
}

/// Trusts the root alone, so the server must send its chain.
fn secure(service: &Service) -> StreamOwned<ClientConnection, TcpStream> {
    let mut roots = RootCertStore::empty();
    let root = CertificateDer::from_pem_file(service.folder.path().join("root"));
    roots.add(root.unwrap()).unwrap();
    #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
    let config = ClientConfig::builder().with_root_certificates(roots);
    let config = Arc::new(config.with_no_client_auth());
    let client = ClientConnection::new(config, service.http.ip().into());
    StreamOwned::new(client.unwrap(), connect(service))
}

#[track_caller]
fn assert_serves_leaf(service: &Service, leaf: &str) {
    let mut stream = secure(service);
    call(&mut stream, "GET /healthz").json(200);
    let leaf = CertificateDer::from_pem_slice(leaf.as_bytes()).unwrap();
    assert_eq!(stream.conn.peer_certificates().unwrap()[0], leaf);
}

#[test]
fn every_usual_key_is_served_after_a_reload_and_a_bad_one_changes_nothing() {
    let folder = with_authorities();
    issue(folder.path(), EC);
    let service = serving(folder, TLS);
    let folder = service.folder.path();
    for make_key in [
        "genrsa -traditional 2048",
        "genpkey -algorithm rsa",
        "genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-384",
        "genpkey -algorithm ed25519",
    ] {
        issue(folder, make_key);
        reload(&service, "reloaded");
        assert_serves_leaf(&service, &text(folder, "leaf"));
    }

    openssl(folder, "genpkey -algorithm ed25519 -out key");
    fs::write(folder.join("token"), "newer").unwrap();
    reload(&service, "keeping the old certificate");
    assert_serves_leaf(&service, &text(folder, "leaf"));
    let head = format!("GET /v1/images\nAuthorization: Bearer {TOKEN}");
    call(secure(&service), &head).refuses(401, "token");
}

#[test]
fn one_file_that_was_joined_on_windows_holds_key_and_chain() {
    let folder = with_authorities();
    issue(folder.path(), EC);
    let saved = |file| {
        let text = text(folder.path(), file);
        format!("\u{FEFF}{}", text.trim().replace('\n', " \r\n  "))
    };
    let all = ["key", "leaf", "issuer"].map(saved).concat();
    fs::write(folder.path().join("all"), all).unwrap();
    let service = serving(folder, "--token-file token --tls-cert all --tls-key all");

    let (mut stream, disk) = (secure(&service), bootable());
    let headers = format!(
        "Authorization: Bearer {TOKEN}\nContent-Length: {}",
        disk.len()
    );
    send_head(&mut stream, &format!("PUT /v1/images/disk\n{headers}"));
    stream.write_all(&disk).unwrap();
    assert_eq!(read_answer(&mut stream).json(201)["size"], disk.len());
    call(connect(&service), "GET /healthz").refuses(400, "https://");
}

#[test]
fn files_that_will_not_do_are_refused_with_the_cause() {
    let folder = with_authorities();
    let folder = folder.path();
    issue(folder, EC);
    for line in [
        "pkey -in key -out locked -aes128 -passout pass:word",
        "ec -in key -out locked-sec1 -aes128 -passout pass:word",
        "pkey -in key -out key.der -outform der",
        "x509 -in leaf -out leaf.der -outform der",
        "genrsa -out weak 1024",
    ] {
        openssl(folder, line);
    }
    let reversed = text(folder, "issuer") + &text(folder, "leaf");
    fs::write(folder.join("reversed"), reversed).unwrap();
    fs::write(folder.join("half"), &text(folder, "leaf")[..200]).unwrap();
    for (certificate, key, words) in [
        ("chain", "root.key", "does not belong"),
        ("reversed", "key", "before its chain"),
        ("chain", "locked", "encrypted"),
        ("chain", "locked-sec1", "encrypted"),
        ("chain", "weak", "2048"),
        ("chain", "key.der", "no private key"),
        ("leaf.der", "key", "no certificate"),
        ("key", "chain", "no certificate"),
        ("half", "key", "cut off"),
        ("chain", "absent", "cannot read absent"),
    ] {
        let said = refusal(folder, &format!("--tls-cert {certificate} --tls-key {key}"));
        assert!(said.contains(words), "{certificate}, {key}: {said}");
    }
    assert!(refusal(folder, "--tls-cert chain").contains("--tls-key"));
}

#[test]
fn handshakes_that_stall_hold_up_nobody_and_are_ended() {
    let start = |timeout| {
        let folder = with_authorities();
        issue(folder.path(), EC);
        let service = serving(folder, &format!("{TLS} --http-timeout {timeout}"));
        let [silent, mut halting] = [connect(&service), connect(&service)];
        halting.write_all(b"\x16\x03\x01").unwrap();
        (service, [silent, halting])
    };
    let (patient, _stalled) = start(3600);
    call(secure(&patient), "GET /healthz").json(200);
    patient.stop("TERM");

    let (_impatient, stalled) = start(1);
    for mut stream in stalled {
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }
}
