//! Importing on hosts that lack something: a program, a kernel feature, privileges or space.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tempfile::TempDir;

use crate::disks::{bootable, converted, run};
use crate::harness::command;

const PROGRAM: &str = env!("CARGO_BIN_EXE_lostwax-images");
const NOBODY: u32 = 65534;

/// A folder with the same disk as the files `qcow2` and `vmdk`.
fn images() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for format in ["qcow2", "vmdk"] {
        let image = converted(&bootable(), &["-O", format]);
        fs::write(folder.path().join(format), image).unwrap();
    }
    folder
}

/// Every file goes under one name, so the second succeeds only with the content of the first.
fn import(command: &mut Command, file: &str) -> Result<(), String> {
    let output = command.args(["import", file, "--name", "disk"]).output();
    let output = output.unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr).into();
    output.status.success().then_some(()).ok_or(complaint)
}

#[track_caller]
fn assert_refused(outcome: Result<(), String>, words: &str) {
    let complaint = outcome.unwrap_err();
    assert!(complaint.contains(words), "{complaint}");
}

/// Runs `body` on a thread whose children find these system calls missing.
fn without(calls: &[i64], body: impl FnOnce() + Send) {
    let rules = calls.iter().map(|&call| (call, Vec::new())).collect();
    let missing = SeccompAction::Errno(libc::ENOSYS.cast_unsigned());
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, missing, architecture);
    let filter: BpfProgram = filter.unwrap().try_into().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            seccompiler::apply_filter(&filter).unwrap();
            body();
        });
    });
}

#[test]
fn without_qemu_plain_qcow2_is_read_and_the_package_is_named() {
    let folder = images();
    let import = |file| import(command(folder.path()).env("PATH", folder.path()), file);
    import("qcow2").unwrap();
    assert_refused(import("vmdk"), "install qemu-utils");
}

#[test]
fn without_landlock_qemu_runs_only_if_that_is_asked_for() {
    let folder = images();
    let command = || command(folder.path());
    without(&[libc::SYS_landlock_create_ruleset], || {
        import(&mut command(), "qcow2").unwrap();
        assert_refused(import(&mut command(), "vmdk"), "no Landlock");
        import(command().env("LOSTWAX_LANDLOCK", "optional"), "vmdk").unwrap();
    });
}

#[test]
fn without_seccomp_nothing_is_decoded() {
    let folder = images();
    without(&[libc::SYS_seccomp], || {
        assert_refused(import(&mut command(folder.path()), "qcow2"), "sandbox");
    });
}

#[test]
fn the_sandbox_needs_no_privileges() {
    let folder = images();
    fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
    // The build folder may be closed to other users.
    let copy = folder.path().join("lostwax-images");
    run("install", &[PROGRAM], &copy);
    for file in ["qcow2", "vmdk"] {
        let readable = Permissions::from_mode(0o444);
        fs::set_permissions(folder.path().join(file), readable).unwrap();
        let mut command = Command::new(&copy);
        command.current_dir(&folder).args(["--store", "store"]);
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        import(&mut command, file).unwrap();
    }
}

#[test]
fn no_room_for_a_scratch_copy_is_named() {
    let folder = images();
    let script = "trap '' XFSZ; ulimit -f 256; cat qcow2 | \"$0\" --store store \"$@\"";
    let mut shell = Command::new("sh");
    shell.current_dir(&folder).args(["-c", script, PROGRAM]);
    assert_refused(
        import(&mut shell, "/dev/stdin"),
        "scratch copy of the qcow2 file",
    );
}
