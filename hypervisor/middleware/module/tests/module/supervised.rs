//! A module's life, under a supervisor and by itself.

use std::io::{BufRead, BufReader, Write};
use std::num::NonZeroU64;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use lostwax_cell::socket::{self, SocketType};
use lostwax_module::MOST_CONNECTIONS;
use lostwax_module::protocol::{Handles, Limits, Mailbox, Order};
use tempfile::{TempDir, tempdir};

use crate::supervisor::{COUNTER, Supervisor, answer, count, until};

fn serving() -> (TempDir, Supervisor) {
    let folder = tempdir().unwrap();
    let mut module = Supervisor::stand_by(folder.path(), None);
    module.serve(&folder.path().join("control"));
    (folder, module)
}

#[test]
fn it_serves_through_each_new_door_and_quits_when_told() {
    let (_folder, mut module) = serving();
    let first = module.connect();
    assert_eq!(count(&first), Some(1));
    module.new_door();
    assert_eq!(
        (count(&module.connect()), count(&first)),
        (Some(2), Some(3))
    );
    until(|| module.status().connections == 1);
    let status = module.status();
    assert!(status.is_ready && status.trouble.is_none());
    let flow = (status.flow.operations.total, status.flow.bytes.total);
    assert_eq!((status.used_bytes, flow), (8, (6, 48)));
    let quit = module.mailbox.send(&Order::Quit, &Handles::default());
    quit.unwrap();
    assert!(module.process.wait().unwrap().success());
}

#[test]
fn it_outlives_its_supervisor_once_it_serves() {
    let (folder, mut module) = serving();
    let mut standby = Supervisor::stand_by(folder.path(), None);
    standby.mailbox = Mailbox::pair().unwrap().0;
    assert!(standby.process.wait().unwrap().success());

    module.mailbox = Mailbox::pair().unwrap().0;
    assert_eq!(count(&module.connect()), Some(1));
    let control = socket::connect(&folder.path().join("control"), SocketType::SEQPACKET);
    module.mailbox = Mailbox(control.unwrap());
    assert!(module.status().is_ready);
}

#[test]
fn a_second_module_is_in_trouble_until_the_first_has_ended() {
    let (folder, first) = serving();
    assert_eq!(count(&first.connect()), Some(1));
    let mut second = Supervisor::stand_by(folder.path(), None);
    second.serve(&folder.path().join("other"));
    assert_eq!(count(&second.connect()), None);
    let trouble = second.status().trouble.unwrap();
    assert!(trouble.contains("another module has"), "{trouble}");
    drop(first);
    until(|| count(&second.connect()) == Some(2));
    assert_eq!(second.status().trouble, None);
}

#[test]
fn a_limit_holds_the_guest_until_it_is_lifted() {
    let (_folder, module) = serving();
    let mut guest = module.connect();
    assert_eq!(count(&guest), Some(1));
    let disk_bytes = NonZeroU64::new(1);
    let limits = Limits {
        disk_bytes,
        ..Limits::default()
    };
    module.limit(limits, 1 << 20);
    guest.write_all(b"+").unwrap();
    until(|| module.status().flow.bytes.throttled > 0);
    // The read is in debt for eight seconds, and the write waits.
    assert_eq!(module.status().flow.bytes.total, 24);
    module.limit(Limits::default(), 1 << 20);
    assert_eq!(answer(&guest), Some(2));
}

#[test]
fn a_connection_past_the_limit_is_closed() {
    let (_folder, module) = serving();
    let mut guests = Vec::new();
    for open in 1..=MOST_CONNECTIONS {
        guests.push(module.connect());
        until(|| module.status().connections == open);
    }
    assert_eq!(count(&module.connect()), None);
    guests.pop();
    until(|| count(&module.connect()) == Some(1));
}

#[test]
fn it_runs_by_itself_and_keeps_its_socket_from_a_second() {
    let root = tempdir().unwrap();
    let mut command = Command::new(COUNTER);
    command.current_dir(&root).stderr(Stdio::piped());
    command.args(["--folder", "new/f", "--quota", "1M", "--listen", "socket"]);
    let mut first = command.spawn().unwrap();
    let mut log = BufReader::new(first.stderr.take().unwrap()).lines();
    let started = log.next().unwrap().unwrap();
    let second = command.output().unwrap();
    let guest = UnixStream::connect(root.path().join("socket"));
    let number = guest.map(|guest| count(&guest));
    first.kill().and_then(|()| first.wait()).unwrap();

    assert!(started.contains("listening at socket"), "{started}");
    assert_eq!((number.unwrap(), second.status.code()), (Some(1), Some(1)));
    assert!(String::from_utf8_lossy(&second.stderr).contains("another module has"));
}

#[test]
fn a_wrong_command_line_is_explained() {
    for (arguments, hint) in [
        (&["--folder", "f"][..], "--quota"),
        (&["--quota", "lots"], "a size is"),
        (&["slot"], "give --folder"),
    ] {
        let output = Command::new(COUNTER).args(arguments).output().unwrap();
        let text = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && text.contains(hint), "{text}");
    }
}
