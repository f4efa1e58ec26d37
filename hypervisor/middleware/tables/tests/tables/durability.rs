//! What has been answered survives kills, power cuts and a failing disk.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::{fs, thread};

use fastrand::Rng;
use lostwax_module::folder::{Act, Witness};
use tempfile::{TempDir, tempdir};

use crate::client::{Change, Client, No, Request, insert, put};
use crate::model::{Model, changes};
use crate::rig::{CLAIM, MIB, Rig, noise};

const SECTOR: usize = 512;

#[derive(Default)]
struct DiskFile {
    durable: Vec<u8>,
    /// Writes, and new lengths.
    cached: Vec<(usize, Option<Vec<u8>>)>,
}

impl DiskFile {
    /// With the unsynced sectors and lengths that have the luck.
    fn image(&self, mut is_lucky: impl FnMut() -> bool) -> Vec<u8> {
        let mut image = self.durable.clone();
        for (offset, bytes) in &self.cached {
            match bytes {
                None if is_lucky() => image.resize(*offset, 0),
                None => {}
                Some(bytes) => {
                    for (at, sector) in (*offset..).step_by(SECTOR).zip(bytes.chunks(SECTOR)) {
                        let place = image.get_mut(at..at + sector.len());
                        if let Some(place) = place.filter(|_| is_lucky()) {
                            place.copy_from_slice(sector);
                        }
                    }
                }
            }
        }
        image
    }
}

/// Takes a picture of a power cut just before some of the syncs.
#[derive(Default)]
struct Disk {
    files: BTreeMap<String, DiskFile>,
    dice: Option<Rng>,
    cuts: Vec<TempDir>,
}

impl Disk {
    fn hear(&mut self, name: &str, act: Act<'_>) {
        // The journal is synced far more often than the database.
        let odds = if name == "journal" { 8 } else { 2 };
        if matches!(act, Act::Sync) && self.dice.as_mut().is_some_and(|it| it.u8(..odds) == 0) {
            self.cut();
        }
        let file = self.files.entry(name.into()).or_default();
        match act {
            _ if name == "reserve" => {}
            Act::Write { offset, bytes } => file.cached.push((offset as usize, Some(bytes.into()))),
            Act::Resize(length) => file.cached.push((length as usize, None)),
            Act::Sync => (file.durable, file.cached) = (file.image(|| true), Vec::new()),
        }
    }

    fn cut(&mut self) {
        let (root, dice) = (tempdir().unwrap(), self.dice.as_mut().unwrap());
        let luck = dice.choice([0.0, 0.5, 0.99, 1.0]).unwrap();
        for name in ["format.new", "tables.redb", "journal"] {
            let image = self
                .files
                .entry(name.into())
                .or_default()
                .image(|| dice.f64() < luck);
            fs::write(root.path().join(name.trim_end_matches(".new")), image).unwrap();
        }
        self.cuts.push(root);
    }
}

#[test]
fn a_power_cut_keeps_every_answered_commit_and_tears_none() {
    let disk = Arc::new(Mutex::new(Disk::default()));
    let same_disk = disk.clone();
    let witness: Witness = Box::new(move |name, act| {
        same_disk.lock().unwrap().hear(name, act);
        Ok(())
    });
    let rig = Rig::witnessed(tempdir().unwrap(), 8 * MIB, witness).unwrap();
    let (mut client, mut model, mut rng) = (rig.client(0), Model::default(), Rng::with_seed(3));
    disk.lock().unwrap().dice = Some(rng.fork());
    let (mut kept, mut lost) = (0, 0);
    for serial in 1..=120 {
        let (before, changes) = (model.clone(), changes(&mut rng));
        let outcome = model.commit(&changes);
        assert_eq!(client.commit_as(serial, &changes), outcome);
        for cut in std::mem::take(&mut disk.lock().unwrap().cuts) {
            let rig = Rig::open(cut, 8 * MIB).unwrap();
            let mut client = rig.client(0);
            let found = Model::of(&mut client);
            assert!(found == before || found == model, "commit {serial}");
            kept += u32::from(found != before);
            lost += u32::from(found != model);
            assert_eq!(client.commit_as(serial, &changes), outcome);
            assert!(Model::of(&mut client) == model, "the repeat of {serial}");
        }
    }
    assert!(kept > 0 && lost > 0, "{kept} kept, {lost} lost");
}

#[test]
fn a_commit_takes_one_sync_and_those_that_wait_share_one() {
    let (syncs, gate) = (Arc::new(AtomicU64::new(0)), Arc::new(Mutex::new(())));
    let (same_syncs, same_gate) = (syncs.clone(), gate.clone());
    let witness: Witness = Box::new(move |_, act| {
        same_syncs.fetch_add(matches!(act, Act::Sync).into(), SeqCst);
        drop(same_gate.lock());
        Ok(())
    });
    let rig = Rig::witnessed(tempdir().unwrap(), 1024 * MIB, witness).unwrap();
    let mut clients: Vec<_> = (0..16).map(|lane| rig.client(lane)).collect();
    // Each time that the database's file grows takes a sync too.
    clients[0].commit(&[put(1, "", noise(0, 1 << 20))]).unwrap();
    let mut count_syncs = |commit: &mut dyn FnMut(&mut [Client])| {
        let before = syncs.load(SeqCst);
        commit(&mut clients);
        syncs.load(SeqCst) - before
    };
    let alone = &mut |clients: &mut [Client]| clients[0].commit(&[put(0, "k", "v")]).unwrap();
    assert_eq!(count_syncs(alone), 1);

    // Nothing shows when a commit has joined the queue, so the round may have to be repeated.
    let together = &mut |clients: &mut [Client]| {
        let closed = gate.lock().unwrap();
        for client in clients.iter_mut() {
            client.serial += 1;
            let changes = [put(0, [client.lane as u8], "")];
            let request = Request::commit(client.lane, client.serial, &changes);
            client.send(&request.framed());
        }
        drop(closed);
        clients
            .iter_mut()
            .for_each(|it| it.receive(|_| ()).unwrap());
    };
    assert!((0..100).any(|_| count_syncs(together) <= 8));
}

#[test]
fn a_failed_sync_is_never_answered() {
    for doomed in [put(0, "b", ""), Change::Drop(1)] {
        let fails = Arc::new(AtomicBool::new(false));
        let same_fails = fails.clone();
        let witness: Witness = Box::new(move |_, act| match act {
            Act::Sync if same_fails.swap(false, SeqCst) => Err(io::Error::other("worn out")),
            _ => Ok(()),
        });
        let rig = Rig::witnessed(tempdir().unwrap(), 16 * MIB, witness).unwrap();
        rig.client(0).commit(&[put(0, "a", "kept")]).unwrap();
        fails.store(true, SeqCst);
        assert_eq!(rig.client(1).commit(&[doomed]), Err(No::Closed));
        assert_eq!(rig.client(2).commit(&[put(0, "c", "")]), Err(No::Closed));
        let failures = rig.failures();
        assert!(failures.len() == 2 && failures.iter().all(|it| it.contains("worn out")));
        assert_eq!(rig.killed().client(0).get(0, "a").unwrap(), b"kept");
    }
}

struct Process(Child);

impl Process {
    fn start(root: &Path) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lostwax-tables"));
        command.args(["--folder", "f", "--quota", "64M", "--listen", "socket"]);
        let mut process = Self(
            command
                .current_dir(root)
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        let log = BufReader::new(process.0.stderr.as_mut().unwrap());
        let line = log.lines().next().unwrap().unwrap();
        assert!(line.contains("listening"), "{line}");
        process
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn kills_under_load_lose_nothing_and_repeat_nothing() {
    let root = tempdir().unwrap();
    let connect = |lane| {
        let mut client = Client::new(UnixStream::connect(root.path().join("socket")).unwrap());
        client.hello(CLAIM, true).unwrap();
        Client { lane, ..client }
    };
    let row = |serial: u64| noise(serial, serial as usize % 7 * 9000);
    // Each lane's first serial that has not been answered.
    let mut serials = [1u64; 4];
    for round in 0..8 {
        let process = Process::start(root.path());
        let (answered, answers) = mpsc::channel();
        thread::scope(|scope| {
            for (lane, serial) in (0..).zip(&mut serials) {
                let (mut client, answered) = (connect(lane), answered.clone());
                scope.spawn(move || {
                    loop {
                        let (space, key) = (u64::from(lane), serial.to_be_bytes());
                        let pair = [insert(space, key, row(*serial)), insert(space + 4, key, "")];
                        match client.commit_as(*serial, &pair) {
                            Ok(()) => *serial += 1,
                            Err(why) => return assert_eq!(why, No::Closed),
                        }
                        answered.send(()).unwrap();
                    }
                });
            }
            drop(answered);
            assert!(answers.iter().nth(10 + 13 * round).is_some());
            drop(process);
        });
    }
    let _process = Process::start(root.path());
    let mut client = connect(0);
    for (space, unanswered) in (0..).zip(serials) {
        let rows = client.all(space);
        assert!((unanswered - 1..=unanswered).contains(&(rows.len() as u64)));
        assert_eq!(client.all(space + 4).len(), rows.len());
        let is_right =
            |(serial, found): (u64, _)| found == (serial.to_be_bytes().into(), row(serial));
        assert!((1..).zip(rows).all(is_right));
    }
}
