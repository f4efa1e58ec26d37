//! The sandbox, from inside and from outside.

use std::env;
use std::fs;
use std::io::ErrorKind::{PermissionDenied, Unsupported};
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;

use lostwax_module::{Folder, sandbox};
use tempfile::tempdir;

use crate::supervisor::{COUNTER, Supervisor, count};

const INSIDE: &str = "LOSTWAX_TEST_SANDBOX";
const USER: u32 = 54_321;

/// The limits would hold for every other test too, so it runs itself in a process of its own.
#[test]
fn a_confined_process_reaches_only_its_folder() {
    if let Some(root) = env::var_os(INSIDE) {
        return try_the_walls(Path::new(&root));
    }
    let root = tempdir().unwrap();
    fs::create_dir(root.path().join("mine")).unwrap();
    fs::write(root.path().join("theirs"), "theirs").unwrap();
    let mut again = Command::new(env::current_exe().unwrap());
    again.args(["--nocapture", "a_confined_process_reaches_only_its_folder"]);
    let output = again.env(INSIDE, root.path()).output().unwrap();
    let text = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{text}");
    assert_eq!(fs::read(root.path().join("mine/file")).unwrap(), b"mine");
}

fn try_the_walls(root: &Path) {
    let folder = Folder::at(&root.join("mine")).unwrap();
    sandbox::enter(None, &folder).unwrap();
    fs::write(root.join("mine/file"), "mine").unwrap();
    for (attempt, refusal) in [
        (fs::read(root.join("theirs")).map(drop), PermissionDenied),
        (fs::write(root.join("new"), ""), PermissionDenied),
        (fs::read_dir(root).map(drop), PermissionDenied),
        (folder.open("../theirs").map(drop), PermissionDenied),
        (folder.rename("../theirs", "taken"), PermissionDenied),
        (folder.rename("file", "../given"), PermissionDenied),
        (symlink("../theirs", root.join("mine/link")), Unsupported),
        (UnixDatagram::unbound().map(drop), Unsupported),
        (Command::new(COUNTER).status().map(drop), Unsupported),
    ] {
        assert_eq!(attempt.map_err(|error| error.kind()), Err(refusal));
    }
}

#[test]
fn a_module_has_no_privileges_and_is_given_only_its_own_files() {
    let root = tempdir().unwrap();
    let [folder, pointed, linked] = ["mine", "pointed", "linked"].map(|it| root.path().join(it));
    fs::create_dir(&folder).unwrap();
    for file in [&pointed, &linked, &folder.join("count")] {
        fs::write(file, 41u64.to_le_bytes()).unwrap();
    }
    symlink(&pointed, folder.join("pointer")).unwrap();
    fs::hard_link(&linked, folder.join("link")).unwrap();
    // It takes root, in a namespace that has the user.
    let may_give = std::os::unix::fs::chown(&folder, Some(USER + 1), None).is_ok();
    if !may_give {
        eprintln!("SKIPPED in part: only root can start a module as another user");
    }

    let mut module = Supervisor::stand_by(&folder, may_give.then_some(USER));
    module.serve(&root.path().join("control"));
    assert_eq!(count(&module.connect()), Some(42));
    let status = fs::read_to_string(format!("/proc/{}/status", module.process.id())).unwrap();
    for line in ["CapPrm:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert!(status.contains(line), "{status}");
    }
    if may_give {
        assert!(status.contains(&format!("Uid:\t{USER}\t{USER}\t{USER}")));
        let owners = [folder.join("count"), pointed, linked].map(|it| it.metadata().unwrap().uid());
        assert_eq!(owners, [USER, 0, 0]);
    }
}
