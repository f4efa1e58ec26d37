//! A base server in a folder of its own.

mod board;
mod nbd;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use lostwax_board::confined::{Answer, Confined};
use lostwax_board_sim::Card;
use lostwax_cell::wait::Signal;
use reqwest::blocking::{Client, RequestBuilder};
use rustix::process::{self, Pid};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::guest::Guest;
use board::{Board, Socketed};
pub use nbd::Nbd;

pub const DEADLINE: Duration = Duration::from_secs(120);
pub const PASSWORD: &str = "0123456789abcdef";
pub const VOLUME_BYTES: u64 = 16 << 20;
pub const VOLUMES: &str = "/redfish/v1/Storage/pool/Volumes";
pub const FLASH_BYTES: usize = 4096;

#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(start.elapsed() < DEADLINE, "it never happened");
        thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn until(mut condition: impl FnMut() -> bool) {
    eventually(|| condition().then_some(()));
}

/// A helper program, which ends with the test.
pub struct Helper(pub Child);

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn signal(id: u32, signal: process::Signal) {
    process::kill_process(Pid::from_raw(id.cast_signed()).unwrap(), signal).unwrap();
}

pub fn openssl(folder: &Path, line: &str) {
    let done = Command::new("openssl")
        .args(line.split(' '))
        .current_dir(folder)
        .output();
    assert!(done.unwrap().status.success(), "{line}");
}

pub fn mac(slot: usize) -> [u8; 6] {
    [0x52, 0x54, 0, 0, 0, slot as u8]
}

pub fn system(slot: usize) -> String {
    format!("/redfish/v1/Systems/b{slot}")
}

/// `more` goes into the table `pool`, and may begin others.
pub fn configuration(slots: usize, more: &str) -> String {
    let folder = if more.contains("folder") {
        ""
    } else {
        "folder = 'pool'"
    };
    let mut text = format!(
        "name = 'base'\nlisten = '127.0.0.1:0'\ntls_cert = 'cert'\ntls_key = 'key'\n\
         state = 'state'\nruntime = 'run'\nbackend = 'backend'\nfirmware_keys = ['vendor.pub']\n\
         programs = '.'\n[pool]\n{folder}\n{more}\n"
    );
    for role in ["Administrator", "Operator", "ReadOnly"] {
        text +=
            &format!("[[account]]\nname = '{role}'\nrole = '{role}'\npassword_file = '{role}'\n");
    }
    for slot in 0..slots {
        text += &format!(
            "[[slot]]\nname = 'b{slot}'\nmac = '52:54:00:00:00:{slot:02x}'\nvolume_size = '16M'\n\
             card = 'card{slot}'\nvhost_user = 'switch{slot}'\n"
        );
    }
    text
}

/// With every file that a configuration names.
pub fn furnished() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for line in [
        "req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=base \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        "genpkey -algorithm ed25519 -out vendor",
        "pkey -in vendor -pubout -out vendor.pub",
    ] {
        openssl(folder.path(), line);
    }
    for role in ["Administrator", "Operator", "ReadOnly"] {
        fs::write(folder.path().join(role), format!("\u{FEFF}{PASSWORD}\r\n")).unwrap();
    }
    let backend = env!("CARGO_BIN_EXE_lostwax-backend");
    std::os::unix::fs::symlink(backend, folder.path().join("backend")).unwrap();
    for name in ["channel", "tables"] {
        let link = folder.path().join(format!("lostwax-{name}"));
        std::os::unix::fs::symlink(program(name), link).unwrap();
    }
    folder
}

pub fn program(name: &str) -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_lostwax-board")).with_file_name(format!("lostwax-{name}"))
}

fn end<S: Answer>(place: &Path) {
    if let Ok(Some(process)) = Confined::<S>::find(place) {
        let _ = process.end();
    }
}

/// Ends what a supervisor has left running.
pub fn end_middleware(runtime: &Path) {
    end::<lostwax_channel::protocol::Status>(&runtime.join("channel"));
    end::<lostwax_module::protocol::Status>(&runtime.join("tables"));
}

pub fn command(folder: &Path, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lostwax-board"));
    command.args(line.split(' ')).current_dir(folder);
    command
}

pub struct Server {
    pub daemon: Option<Helper>,
    pub boards: Vec<Arc<Mutex<Board>>>,
    cards: Vec<JoinHandle<()>>,
    removal: Arc<Signal>,
    url: String,
    client: Client,
    pub folder: TempDir,
}

impl Server {
    pub fn new(slots: usize, more: &str) -> Self {
        let folder = furnished();
        fs::write(folder.path().join("board.toml"), configuration(slots, more)).unwrap();
        #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
        let _first = rustls::crypto::ring::default_provider().install_default();
        let root = reqwest::Certificate::from_pem(&fs::read(folder.path().join("cert")).unwrap());
        let client = Client::builder()
            .no_proxy()
            .timeout(DEADLINE)
            .tls_certs_only([root.unwrap()]);
        let mut server = Self {
            daemon: None,
            boards: (0..slots).map(|_| Arc::default()).collect(),
            cards: Vec::new(),
            removal: Arc::new(Signal::new().unwrap()),
            url: String::new(),
            client: client.build().unwrap(),
            folder,
        };
        server.insert_cards();
        server.start();
        server
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn insert_cards(&mut self) {
        self.removal = Arc::new(Signal::new().unwrap());
        for (slot, board) in self.boards.iter().enumerate() {
            let card = Card::new(&self.path(&format!("card{slot}")), Socketed(board.clone()));
            let (card, removal) = (card.unwrap(), self.removal.clone());
            self.cards
                .push(thread::spawn(move || card.run(&removal).unwrap()));
        }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    /// Kills the daemon if it runs.
    pub fn start(&mut self) {
        self.daemon = None;
        let (before, log) = (
            self.log().len(),
            File::options()
                .create(true)
                .append(true)
                .open(self.path("log")),
        );
        let daemon = command(self.folder.path(), "serve --config board.toml")
            .stderr(log.unwrap())
            .spawn();
        let mut daemon = Helper(daemon.unwrap());
        self.url = eventually(|| {
            assert_eq!(daemon.0.try_wait().unwrap(), None);
            Some(
                self.log()[before..]
                    .split_once("serving ")?
                    .1
                    .split_once('\n')?
                    .0
                    .into(),
            )
        });
        self.daemon = Some(daemon);
    }

    /// Ends all of it at once.
    fn cut_power(&mut self) {
        self.daemon = None;
        for slot in 0..self.boards.len() {
            let runtime = self.path(&format!("run/slots/b{slot}"));
            end::<lostwax_backend::protocol::Status>(&runtime.join("backend"));
            end_middleware(&runtime);
        }
        self.remove_cards();
    }

    pub fn remove_cards(&mut self) {
        self.removal.raise();
        self.cards.drain(..).for_each(|card| drop(card.join()));
    }

    pub fn reboot(&mut self) {
        self.cut_power();
        fs::remove_dir_all(self.path("run")).unwrap();
        self.insert_cards();
        self.start();
    }

    pub fn anonymous(&self, method: &str, path: &str) -> RequestBuilder {
        self.client
            .request(method.parse().unwrap(), format!("{}{path}", self.url))
    }

    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        self.anonymous(method, path)
            .basic_auth("Administrator", Some(PASSWORD))
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Value, status: u16) -> Value {
        answer(with_json(self.request(method, path), body), status)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        answer(self.request("GET", path), 200)
    }

    #[track_caller]
    pub fn reset(&self, slot: usize, kind: &str) {
        let path = system(slot) + "/Actions/ComputerSystem.Reset";
        self.call("POST", &path, json!({"ResetType": kind}), 204);
    }

    #[track_caller]
    pub fn replace_backend(&self, slot: usize, status: u16) -> Value {
        self.call(
            "POST",
            &(system(slot) + "/Actions/Oem/Lostwax.ReplaceBackend"),
            json!({}),
            status,
        )
    }

    /// Returns once its successor runs.
    pub fn kill_backend(&self, slot: usize) {
        let id = || self.metrics(slot)["ProcessId"].as_u64();
        let victim = eventually(id);
        signal(victim as u32, process::Signal::KILL);
        until(|| id().is_some_and(|id| id != victim));
    }

    #[track_caller]
    pub fn set(&self, slot: usize, settings: Value, status: u16) -> Value {
        self.call(
            "PATCH",
            &system(slot),
            json!({"Oem": {"Lostwax": settings}}),
            status,
        )
    }

    pub fn metrics(&self, slot: usize) -> Value {
        self.get(&(system(slot) + "/Oem/Lostwax/Metrics"))["Backend"].take()
    }

    pub fn trouble(&self, slot: usize) -> String {
        let status = &self.get(&system(slot))["Status"];
        status["Conditions"][0]["Message"]
            .as_str()
            .unwrap_or_default()
            .into()
    }

    #[track_caller]
    pub fn create(&self, slot: usize, mut more: Value, status: u16) -> Value {
        more["System"] = json!({"@odata.id": system(slot)});
        self.call("POST", VOLUMES, json!({"Oem": {"Lostwax": more}}), status)
    }

    /// Returns its path in the service.
    pub fn volume(&self, slot: usize) -> String {
        self.create(slot, json!({}), 201)["@odata.id"]
            .as_str()
            .unwrap()
            .into()
    }

    pub fn guest(&self, slot: usize) -> Guest {
        Guest::new(eventually(|| {
            self.boards[slot].lock().unwrap().wires.take()
        }))
    }

    pub fn power_on(&self, slot: usize) -> Guest {
        self.reset(slot, "On");
        self.guest(slot)
    }

    /// With a new, empty volume.
    pub fn launch(&self, slot: usize) -> Guest {
        self.volume(slot);
        self.power_on(slot)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.cut_power();
        if thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}

pub fn with_json(request: RequestBuilder, body: Value) -> RequestBuilder {
    request
        .header("content-type", "application/json")
        .body(body.to_string())
}

#[track_caller]
pub fn answer(request: RequestBuilder, status: u16) -> Value {
    let response = request.send().unwrap();
    let (actual, text) = (response.status(), response.text().unwrap());
    assert_eq!(actual, status, "{text}");
    serde_json::from_str(&text).unwrap_or_default()
}

#[track_caller]
pub fn says(answer: Value, words: &str) {
    assert!(
        answer["error"]["message"].as_str().unwrap().contains(words),
        "{answer}"
    );
}
