//! `lostwax-middleware`, with a guest that speaks vhost-user as QEMU does.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::tables::{FULL, OK, Tables};
use super::{exists, ids, require_the_module};
use crate::server::*;

const OPTIONS: &str = "--socket socket --folder data --module tables --quota 8M";

fn command(folder: &Path, line: &str) -> Command {
    let mut command = Command::new(program("middleware"));
    command.args(line.split(' ')).current_dir(folder);
    command
}

struct Host {
    supervisor: Option<Helper>,
    folder: TempDir,
}

impl Host {
    fn new() -> Self {
        require_the_module();
        let mut host = Self {
            supervisor: None,
            folder: tempfile::tempdir().unwrap(),
        };
        host.start();
        host
    }

    /// Kills the supervisor if it runs.
    fn start(&mut self) {
        self.supervisor = None;
        let log = File::create(self.folder.path().join("log")).unwrap();
        let line = format!("{OPTIONS} --iops 5000 --disk-bytes 1G --metrics metrics");
        let supervisor = command(self.folder.path(), &line).stderr(log).spawn();
        self.supervisor = Some(Helper(supervisor.unwrap()));
        until(|| self.read("log").contains("serving"));
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    fn metrics(&self) -> Value {
        serde_json::from_str(&self.read("metrics")).unwrap()
    }

    fn ids(&self) -> [u32; 2] {
        eventually(|| ids(&self.metrics()))
    }

    fn connect(&self) -> UnixStream {
        UnixStream::connect(self.folder.path().join("socket")).unwrap()
    }

    fn signal(&self, which: Signal) {
        signal(self.supervisor.as_ref().unwrap().0.id(), which);
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.supervisor = None;
        let runtimes = fs::read_dir(self.folder.path().join("data/.run"));
        for runtime in runtimes.into_iter().flatten().flatten() {
            end_middleware(&runtime.path());
        }
        if std::thread::panicking() {
            eprintln!("{}", self.read("log"));
        }
    }
}

#[test]
fn a_vm_keeps_its_tables_through_kills_upgrades_and_power_cycles() {
    let mut host = Host::new();
    let mut tables = Tables::new(host.connect());
    assert_eq!(tables.put("key", b"value"), OK);
    assert_eq!(tables.put("large", &vec![7; 9 << 20]), FULL);
    let [channel, first] = host.ids();
    assert_eq!(host.metrics()["Modules"]["tables"]["Allowed"]["IOPS"], 5000);

    signal(first, Signal::KILL);
    let second = eventually(|| Some(host.ids()[1]).filter(|&it| it != first));
    host.signal(Signal::HUP);
    let third = eventually(|| Some(host.ids()[1]).filter(|&it| it != second));
    assert_eq!(tables.get("key").unwrap(), b"value");
    host.start();
    assert_eq!(host.ids(), [channel, third]);

    let _second_vm = host.connect();
    until(|| host.read("log").contains("refused a second VM"));
    assert_eq!(tables.get("key").unwrap(), b"value");
    drop(tables);
    until(|| host.metrics()["Channel"].is_null());
    let mut tables = Tables::new(host.connect());
    assert_eq!(tables.get("key").unwrap(), b"value");

    let [channel, _] = host.ids();
    host.signal(Signal::TERM);
    let supervisor = &mut host.supervisor.as_mut().unwrap().0;
    assert!(supervisor.wait().unwrap().success());
    assert!(!exists(channel) && !host.folder.path().join("socket").exists());
    host.start();
    assert_eq!(Tables::new(host.connect()).get("key").unwrap(), b"value");
}

#[test]
fn the_metrics_are_not_written_through_a_link() {
    let host = Host::new();
    let path = |name| host.folder.path().join(name);
    fs::write(path("other"), "kept").unwrap();
    // It fails while a draft is being written.
    until(|| std::os::unix::fs::symlink("other", path("metrics.new")).is_ok());
    let _vm = host.connect();
    host.ids();
    assert_eq!(host.read("other"), "kept");
}

#[test]
fn wrong_options_are_refused_with_the_cause() {
    let host = Host::new();
    for (from, to, words) in [
        ("tables", "chairs", "which has: tables"),
        ("8M", "8", "a quota is from 1.0 MiB"),
        ("8M", "plenty", "a size is"),
        ("8M", "8M --disk-bytes 0", "more than 0"),
        ("8M", "8M --user 0", "--user"),
        (" socket", " other", "another lostwax-middleware is using"),
        ("data", "other", "another program listens"),
        (
            "socket --folder data",
            "log --folder other",
            "cannot listen",
        ),
    ] {
        let output = command(host.folder.path(), &OPTIONS.replace(from, to)).output();
        let output = output.unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains(words), "{said}");
    }
}
