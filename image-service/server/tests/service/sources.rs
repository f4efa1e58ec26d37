//! Local sources, checksum files and certificates, on the command line.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::thread;

use sha2::{Digest, Sha224, Sha384};

use crate::harness::Process;
use crate::web::{Desk, Reply, Web, disk, sha256};

#[test]
fn an_image_comes_from_standard_input_or_a_file_url() {
    let desk = Desk::new();
    let path = desk.write("my disk.img", disk());
    desk.write("SUMS", format!("{}  any name", sha256(&disk())));
    let url = format!("file://{}", path.display()).replace(' ', "%20");
    desk.succeeds(&mut desk.import(&[&url]));
    desk.succeeds(desk.import(&["-"]).stdin(File::open(path).unwrap()));
    for source in ["-", "/dev/stdin"] {
        let (reader, mut writer) = io::pipe().unwrap();
        thread::spawn(move || writer.write_all(&disk()));
        desk.succeeds(desk.import(&[source, "--checksum", "SUMS"]).stdin(reader));
    }
    desk.fails(desk.import(&["-"]).stdin(Stdio::null()), "empty");
}

#[test]
fn a_checksum_is_a_digest_a_line_a_file_or_a_url() {
    let desk = Desk::new();
    desk.write("my disk.img", disk());
    let line = format!("{} *./my disk.img", sha256(&disk()));
    let list = format!("\u{FEFF}{}  other.img\r\n{line}\r\n", sha256(b"other"));
    let utf16: Vec<_> = list.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let from_powershell = desk.write("SUMS.txt", utf16);
    let web = Web::start(move |request| match request.target.as_str() {
        "/my%20disk.img?v=1" => Reply::ok(&disk()),
        _ => Reply::ok(list.as_bytes()),
    });
    let list = format!("http://{}/SUMS", web.host);
    for checksum in [
        &hex::encode_upper(Sha224::digest(disk())),
        &format!("SHA384:{}", hex::encode(Sha384::digest(disk()))),
        &line,
        "SUMS.txt",
        &format!("file://{}", from_powershell.display()),
        &list,
    ] {
        desk.succeeds(&mut desk.import(&["my disk.img", "--checksum", checksum]));
    }
    let url = format!("http://{}/my disk.img?v=1", web.host);
    desk.succeeds(&mut desk.import(&[&url, "--checksum", &list]));
}

#[test]
fn mistakes_in_what_goes_with_a_source_are_named() {
    let desk = Desk::new();
    desk.write("disk.img", disk());
    desk.write("wrong", format!("SHA1 (disk.img) = {}", "0".repeat(40)));
    desk.write("huge", vec![b'#'; 5 << 20]);
    desk.write("auth", r#"{"auths": "secret"}"#);
    let login = Web::start(|_| Reply::ok(b"<html>secret</html>"));
    for (option, value, words) in [
        ("--checksum", "wrong", "checksum is wrong"),
        (
            "--checksum",
            "absent",
            "cannot read the checksum file absent",
        ),
        ("--checksum", "sha256:12", "64 hexadecimal digits"),
        ("--checksum", "", "hexadecimal digits"),
        ("--checksum", "disk.img", "is binary"),
        ("--checksum", "huge", "larger than 4"),
        ("--checksum", &format!("{}?secret", login.url()), "HTML"),
        (
            "--checksum",
            "ftp://me:secret@127.0.0.1/SUMS",
            "http(s) URL",
        ),
        ("--header", "secret", "Name: value"),
        ("--header", "A: secret\r\nB: secret", "one line"),
        ("--header", "Range: bytes=1-", "leave it out"),
        ("--ca-bundle", "wrong", "holds no certificate"),
        ("--auth-file", "auth", "auth file auth is not valid"),
        ("--format", "qcow2", "qcow2"),
    ] {
        desk.fails(&mut desk.import(&["disk.img", option, value]), words);
    }
}

/// A server of [`disk`] whose certificate signs itself, as `openssl req -x509` makes them.
pub struct SecureWeb {
    pub url: String,
    pub certificate: String,
    _server: (Process, tempfile::TempDir),
}

impl SecureWeb {
    pub fn start(name: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("disk"), disk()).unwrap();
        let openssl = |arguments: &str| {
            let mut command = Command::new("openssl");
            command
                .current_dir(&folder)
                .args(arguments.split_whitespace());
            Process(
                command
                    .stdout(Stdio::piped())
                    .stderr(Stdio::null())
                    .spawn()
                    .unwrap(),
            )
        };
        let mut certify = openssl(&format!(
            "req -x509 -newkey ed25519 -nodes -keyout key -out certificate -subj /CN=test \
             -addext subjectAltName={name}"
        ));
        assert!(certify.0.wait().unwrap().success());
        let mut server = openssl("s_server -WWW -accept 127.0.0.1:0 -key key -cert certificate");
        let mut lines = BufReader::new(server.0.stdout.as_mut().unwrap()).lines();
        let host = lines.find_map(|line| line.ok()?.strip_prefix("ACCEPT ").map(String::from));
        Self {
            url: format!("https://{}/disk", host.unwrap()),
            certificate: fs::read_to_string(folder.path().join("certificate")).unwrap(),
            _server: (server, folder),
        }
    }
}

#[test]
fn a_bundle_vouches_for_its_own_certificates_and_their_names_only() {
    let [right, misnamed] = ["IP:127.0.0.1", "DNS:other.test"].map(SecureWeb::start);
    let desk = Desk::new();
    let both = format!("\u{FEFF}{}{}", misnamed.certificate, right.certificate);
    desk.write("both", both.replace('\n', "\r\n  "));
    desk.write("other", &misnamed.certificate);
    desk.succeeds(&mut desk.import(&[&right.url, "--ca-bundle", "both"]));
    desk.fails(
        &mut desk.import(&[&right.url, "--ca-bundle", "other"]),
        "not trusted",
    );
    desk.fails(
        &mut desk.import(&[&misnamed.url, "--ca-bundle", "both"]),
        "not valid for name",
    );

    let plain = Web::start(|_| Reply::ok(&disk()));
    desk.fails(
        &mut desk.import(&[&plain.url().replace("http", "https")]),
        "without TLS",
    );
}
