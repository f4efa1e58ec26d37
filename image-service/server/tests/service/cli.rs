use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::fs::{Mode, OFlags};
use serde_json::{Value, json};

use crate::disks::{bootable, converted, noise, run};
use crate::harness::{Process, Service, command, wait_for};
use crate::origin::Origin;

#[track_caller]
pub fn succeeds(folder: &Path, arguments: &str) -> Vec<u8> {
    let output = command(folder).args(arguments.split(' ')).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(output.status.success());
    output.stdout
}

#[track_caller]
pub fn json_of(folder: &Path, arguments: &str) -> Value {
    serde_json::from_slice(&succeeds(folder, &format!("{arguments} --json"))).unwrap()
}

#[track_caller]
pub fn fails(folder: &Path, arguments: &str, words: &str) {
    let output = command(folder).args(arguments.split(' ')).output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(matches!(output.status.code(), Some(1 | 2)), "{error}");
    assert!(error.contains(words) && output.stdout.is_empty(), "{error}");
}

#[test]
fn an_image_is_imported_listed_written_out_and_removed() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, raw) = (folder.path(), bootable());
    fs::write(folder.join("in"), converted(&raw, &["-O", "qcow2"])).unwrap();
    let image = json_of(folder, "import in --name disk");
    assert_eq!(image["size"], raw.len());
    assert_eq!(json_of(folder, "list"), json!({"images": [image]}));
    let table = String::from_utf8(succeeds(folder, "list")).unwrap();
    assert!(table.contains("disk     6.00 MiB"), "{table}");

    fs::write(folder.join("out"), vec![1; 7 << 20]).unwrap();
    succeeds(folder, "get disk out");
    assert!(fs::read(folder.join("out")).unwrap() == raw);
    assert!(succeeds(folder, "get disk /dev/stdout") == raw);

    succeeds(folder, "remove disk");
    assert_eq!(json_of(folder, "list"), json!({"images": []}));
}

#[test]
fn commands_work_beside_a_running_server() {
    let (service, origin) = (Service::start(), Origin::start());
    let folder = service.folder.path();
    origin.serve(&bootable());
    let image = json_of(folder, &format!("import {} --name disk", origin.url));
    assert_eq!(service.get("/v1/images"), json!({"images": [image]}));

    let deployed = service.deploy("node");
    fails(folder, "remove disk", "in use");
    service.act(&deployed, "revoke").json(200);
    succeeds(folder, "remove disk");
    assert_eq!(service.get("/v1/images"), json!({"images": []}));
}

#[test]
fn https_needs_a_certificate_that_is_trusted() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, raw) = (folder.path(), noise("raw", 100_000));
    fs::write(folder.join("disk"), &raw).unwrap();
    let openssl = |arguments: &str| {
        let mut command = Command::new("openssl");
        command
            .current_dir(folder)
            .args(arguments.split_whitespace());
        Process(
            command
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    };
    let mut certify = openssl(
        "req -x509 -newkey ed25519 -nodes -keyout key -out certificate -subj /CN=test \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    );
    assert!(certify.0.wait().unwrap().success());
    let mut server = openssl("s_server -WWW -accept 127.0.0.1:0 -key key -cert certificate");
    let mut lines = BufReader::new(server.0.stdout.as_mut().unwrap()).lines();
    let address = lines.find_map(|line| line.ok()?.strip_prefix("ACCEPT ").map(String::from));
    let import = format!("import https://{}/disk --name disk", address.unwrap());

    fails(folder, &import, "SSL_CERT_FILE");
    let mut trusting = command(folder);
    trusting
        .env("SSL_CERT_FILE", "certificate")
        .args(import.split(' '));
    assert!(trusting.output().unwrap().status.success());
    assert!(succeeds(folder, "get disk /dev/stdout") == raw);
}

#[test]
fn a_killed_import_leaves_no_image_and_the_next_clears_its_remains() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, raw) = (folder.path(), noise("raw", 3 << 20));
    let mut import = command(folder);
    import.args(["import", "/dev/stdin", "--name", "disk"]);
    let mut import = Process(import.stdin(Stdio::piped()).spawn().unwrap());
    import.0.stdin.as_ref().unwrap().write_all(&raw).unwrap();
    let batches = || fs::read_dir(folder.join("store/staging")).unwrap();
    wait_for("a chunk", || {
        fs::read_dir(batches().next()?.ok()?.path()).ok()?.next()
    })
    .unwrap();
    import.0.kill().unwrap();
    import.0.wait().unwrap();
    assert_eq!(json_of(folder, "list"), json!({"images": []}));

    fs::write(folder.join("in"), &raw).unwrap();
    succeeds(folder, "import in --name disk");
    assert_eq!(batches().count(), 0);
    assert!(succeeds(folder, "get disk /dev/stdout") == raw);
}

#[test]
fn a_failed_get_leaves_the_old_file() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    fs::write(folder.join("file"), noise("raw", 8192)).unwrap();
    succeeds(folder, "import file --name disk");
    fs::remove_dir_all(folder.join("store/chunks")).unwrap();
    fails(folder, "get disk file", "import the image again");
    assert_eq!(fs::read(folder.join("file")).unwrap(), noise("raw", 8192));
    assert_eq!(fs::read_dir(folder).unwrap().count(), 2);
}

/// A folder with the image `disk` in its store, and the image's content in `file`.
fn imported() -> (tempfile::TempDir, Vec<u8>) {
    let (folder, raw) = (tempfile::tempdir().unwrap(), noise("raw", 8192));
    fs::write(folder.path().join("file"), &raw).unwrap();
    succeeds(folder.path(), "import file --name disk");
    (folder, raw)
}

#[test]
fn get_keeps_a_private_file_private() {
    let (folder, _) = imported();
    let file = folder.path().join("file");
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    succeeds(folder.path(), "get disk file");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn get_writes_a_private_image_for_this_user_alone() {
    let (folder, _) = imported();
    succeeds(folder.path(), "import file --name own --owner p --private");
    let file = folder.path().join("file");
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    succeeds(folder.path(), "get own file");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn get_writes_to_a_redirected_standard_output_and_does_not_replace_it() {
    let (folder, raw) = imported();
    let file = folder.path().join("file");
    let appending = fs::File::options().append(true).open(&file).unwrap();
    let mut get = command(folder.path());
    get.args(["get", "disk", "/dev/fd/1"]).stdout(appending);
    assert!(get.status().unwrap().success());
    assert!(fs::read(file).unwrap() == raw.repeat(2));
}

#[test]
fn a_killed_get_leaves_nothing() {
    let (folder, _) = imported();
    let folder = folder.path();
    let only_entry = |path: &Path| fs::read_dir(path).unwrap().next().unwrap().unwrap().path();
    // A pipe in place of the chunk holds the command in the middle of its copy.
    let chunk = only_entry(&only_entry(&folder.join("store/chunks")));
    fs::remove_file(&chunk).unwrap();
    run("mkfifo", &[], &chunk);
    let get = command(folder).args(["get", "disk", "out"]).spawn();
    let get = Process(get.unwrap());
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let _held = wait_for("the copy", || {
        rustix::fs::open(&chunk, flags, Mode::empty()).ok()
    });
    drop(get);
    assert_eq!(fs::read_dir(folder).unwrap().count(), 2);
}

#[test]
fn a_folder_of_other_images_is_not_taken_for_a_store() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, raw) = (folder.path(), noise("raw", 8192));
    fs::create_dir_all(folder.join("store/images")).unwrap();
    fs::write(folder.join("store/images/disk"), &raw).unwrap();
    for arguments in ["remove disk", "list", "import store/images/disk --name a"] {
        fails(folder, arguments, "store is not a store");
    }
    assert_eq!(fs::read(folder.join("store/images/disk")).unwrap(), raw);
    assert_eq!(fs::read_dir(folder.join("store")).unwrap().count(), 1);
}

#[test]
fn mistakes_are_told_with_their_cure() {
    let service = Service::with_image();
    let folder = service.folder.path();
    fs::write(folder.join("blank"), "\r\n").unwrap();
    let taken = format!(
        "--store new serve --token-file token --http {}",
        service.http
    );
    for (arguments, words) in [
        ("--store absent list", "there is no store at absent"),
        ("--store gs://bucket list", "s3://BUCKET/PREFIX"),
        ("import absent --name a", "cannot read absent"),
        ("import store --name a", "directory"),
        ("import ftp://127.0.0.1/a --name a", "http://"),
        ("import token --name ../a", "an image name is"),
        ("import token --name a --checksum 12", "hexadecimal digits"),
        ("get absent out", "no image named absent"),
        ("get disk absent/out", "cannot write absent/out"),
        ("serve --token-file absent", "cannot read the token file"),
        ("serve --token-file blank", "one word"),
        (&taken, "give --http"),
    ] {
        fails(folder, arguments, words);
    }
}

#[test]
fn every_command_has_help_with_an_example() {
    for command in ["", "serve ", "import ", "get ", "list ", "remove "] {
        let help = succeeds(Path::new("."), &format!("{command}--help"));
        let help = String::from_utf8(help).unwrap();
        assert!(
            help.contains(format!("/var/lib/lostwax {command}").trim_end()),
            "{help}"
        );
    }
}
