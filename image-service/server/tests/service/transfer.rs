//! A transfer, as its operator and its nodes handle it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::task::Poll;

use lostwax_hal::{Closed, Pipe};
use lostwax_migrate::{Link, LinkError, Record};
use lostwax_wire::{
    Credentials, DiskIdentity, Errand, MacAddress, Progress, Reply, Request, Stage, Step,
    TransferId, Verdict,
};
use serde_json::Value;

use crate::harness::{DEADLINE, Deployed, Service, wait_for};
use crate::node::{Node, disk, fresh_bytes};
use crate::residents::at;

pub struct Transfer {
    pub id: TransferId,
    pub path: String,
    pub created: Value,
}

impl Transfer {
    #[track_caller]
    pub fn create(service: &Service, request: &Value) -> Self {
        let created = service.post("/v1/transfers", request).json(201);
        let id = created["id"].as_str().unwrap().parse().unwrap();
        let path = format!("/v1/transfers/{id}");
        Self { id, path, created }
    }

    /// The deployment that the transfer has made as its `side`.
    pub fn end(&self, service: &Service, side: &str) -> Deployed {
        let id = self.created[side].as_str().unwrap();
        let path = format!("/v1/deployments/{id}");
        let recalled = service.send("POST", &format!("{path}/key"), b"").json(200);
        let credentials = Credentials {
            deployment: id.parse().unwrap(),
            key: recalled["key"].as_str().unwrap().parse().unwrap(),
        };
        Deployed { path, credentials }
    }

    /// Boots a node with that.
    pub fn boot(&self, service: &Service, side: &str) -> (Deployed, Node, Errand) {
        let deployed = self.end(service, side);
        let mut node = Node::boot(service, &deployed.credentials);
        match node.call(Request::Describe) {
            Reply::Errand(errand) => (deployed, node, errand),
            other => panic!("{other:?}"),
        }
    }

    pub fn cancel(&self, service: &Service) -> Value {
        let path = format!("{}/cancel", self.path);
        service.send("POST", &path, b"").json(200)
    }

    pub fn await_end(&self, service: &Service) -> Value {
        let is_over = |it: &Value| it["state"] != "waiting" && it["state"] != "running";
        wait_for("its end", || Some(service.get(&self.path)).filter(is_over))
    }

    #[track_caller]
    pub fn fails(&self, service: &Service, words: &str) {
        let ended = self.await_end(service);
        assert_eq!(ended["state"], "failed");
        assert!(ended["error"].as_str().unwrap().contains(words), "{ended}");
    }

    pub fn progress(&self, step: Step, rounds: u32) -> Request {
        let progress = Progress {
            step,
            rounds,
            ..Progress::default()
        };
        let transfer = self.id;
        Request::Progress { transfer, progress }
    }

    pub fn hand_over(&self) -> Request {
        Request::HandOver {
            transfer: self.id,
            machine: MacAddress([0x52, 0x54, 0, 0, 0, 2]),
            disk: other_disk(),
        }
    }

    pub fn abort(&self) -> Request {
        let (transfer, cause) = (self.id, "it has heard nothing".into());
        Request::Abort { transfer, cause }
    }
}

pub fn other_disk() -> DiskIdentity {
    let serial = "S2".into();
    DiskIdentity { serial, ..disk() }
}

impl Node {
    #[track_caller]
    pub fn verdict(&mut self, request: Request) -> Verdict {
        match self.call(request) {
            Reply::Verdict(verdict) => verdict,
            other => panic!("{other:?}"),
        }
    }

    /// Reports as a resident until it is given one.
    pub fn errand(&mut self) -> Errand {
        wait_for("an errand", || {
            match self.call(Request::Report(at(Stage::Resident))) {
                Reply::Errand(errand) => Some(errand),
                _ => None,
            }
        })
    }
}

/// A socket that waits, and keeps all that it has sent.
pub struct Socket {
    pub stream: TcpStream,
    pub sent: Vec<u8>,
}

impl Pipe for Socket {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Closed> {
        self.sent.extend_from_slice(bytes);
        self.stream.write_all(bytes).map_err(|_| Closed)?;
        Ok(bytes.len())
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Closed> {
        let count = self.stream.read(into).ok();
        count.filter(|&count| count > 0).ok_or(Closed)
    }
}

/// A node's connection to the service.
pub struct Call {
    link: Link,
    pub socket: Socket,
}

fn finished<T>(poll: Poll<T>) -> T {
    match poll {
        Poll::Ready(result) => result,
        Poll::Pending => unreachable!("the socket waits"),
    }
}

impl Call {
    pub fn place(service: &Service, errand: &Errand) -> Result<Self, LinkError> {
        let stream = TcpStream::connect(service.wire).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        let nonce = *fresh_bytes().first_chunk().unwrap();
        let mut link = Link::call(errand.transfer, &errand.key, nonce);
        let sent = Vec::new();
        let mut socket = Socket { stream, sent };
        finished(link.shake(&mut socket, |_| Some(errand.key.clone())))?;
        Ok(Self { link, socket })
    }

    pub fn send(&mut self, record: &Record) {
        self.link.push(record).unwrap();
        finished(self.link.flush(&mut self.socket)).unwrap();
    }

    pub fn receive(&mut self) -> Result<Record<'_>, LinkError> {
        finished(self.link.pull(&mut self.socket))
    }

    #[track_caller]
    pub fn exchange(&mut self, record: &Record, answer: &Record) {
        self.send(record);
        assert_eq!(self.receive().as_ref(), Ok(answer));
    }
}
