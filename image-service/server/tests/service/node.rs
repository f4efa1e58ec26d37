//! A node: the hypervisor's own protocol client on a socket.

use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use lostwax_wire::{
    Brief, CHUNK_BYTES, Client, Credentials, DiskIdentity, Event, Key, Link, MAX_DATAGRAM_BYTES,
    MIN_DATAGRAM_BYTES, MacAddress, Object, Orders, Plan, Rejection, Reply, Request, Slot, Status,
    knock,
};

use crate::disks::MIB;
use crate::harness::{DEADLINE, Service, wait_for};

pub const DISK_BYTES: u64 = 16 * MIB + 512;

pub fn disk() -> DiskIdentity {
    DiskIdentity {
        serial: "S1".into(),
        model: "Test disk".into(),
        wwn: Some(0x5000_C500_0000_0001),
        bytes: DISK_BYTES,
        sector_bytes: 512,
        path: "pci-0000:00:1f.2-ata-1".into(),
        ..DiskIdentity::default()
    }
}

pub fn bind_to(disk: DiskIdentity) -> Request {
    let machine = MacAddress([0x52, 0x54, 0, 0, 0, 1]);
    Request::Bind { machine, disk }
}

pub fn fresh_bytes() -> [u8; 32] {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).unwrap();
    bytes
}

pub struct Node {
    pub service: SocketAddr,
    /// Loses every so-manieth datagram that arrives.
    pub lose_every: Option<u32>,
    client: Client,
    socket: UdpSocket,
    boot: Instant,
    received: u32,
}

impl Node {
    pub fn boot(service: &Service, credentials: &Credentials) -> Self {
        Self::boot_with(service, credentials, 1472)
    }

    pub fn boot_with(service: &Service, credentials: &Credentials, datagram_bytes: usize) -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket
            .set_read_timeout(Some(Duration::from_millis(5)))
            .unwrap();
        let link = Link {
            datagram_bytes,
            max_fetches: 1,
        };
        Self {
            service: service.wire,
            lose_every: None,
            client: Client::new(credentials.clone(), link, Key::new(fresh_bytes())),
            socket,
            boot: Instant::now(),
            received: 0,
        }
    }

    /// Runs the client until `done` has a result.
    fn run<T>(&mut self, mut done: impl FnMut(&Client, Option<Event>) -> Option<T>) -> T {
        let start = Instant::now();
        let (mut outgoing, mut incoming) = ([0; MIN_DATAGRAM_BYTES], [0; MAX_DATAGRAM_BYTES]);
        loop {
            assert!(start.elapsed() < DEADLINE, "the service does not answer");
            while let Some(datagram) = self.client.transmit(self.boot.elapsed(), &mut outgoing) {
                self.socket.send_to(datagram, self.service).unwrap();
            }
            let length = match self.socket.recv_from(&mut incoming) {
                Ok((length, from)) if from == self.service => length,
                _ => match done(&self.client, None) {
                    Some(result) => return result,
                    None => continue,
                },
            };
            self.received += 1;
            if self
                .lose_every
                .is_some_and(|n| self.received.is_multiple_of(n))
            {
                continue;
            }
            let event = self
                .client
                .receive(self.boot.elapsed(), &mut incoming[..length]);
            if let Some(result) = done(&self.client, event) {
                return result;
            }
        }
    }

    pub fn call(&mut self, request: Request) -> Reply {
        let asked = self.client.call(request);
        self.run(|_, event| match event? {
            Event::Reply(tag, reply) if tag == asked => Some(reply),
            _ => None,
        })
    }

    #[track_caller]
    pub fn tell(&mut self, request: Request) {
        assert_eq!(self.call(request), Reply::Done);
    }

    #[track_caller]
    pub fn is_refused(&mut self, request: Request, words: &str) -> String {
        match self.call(request) {
            Reply::Refused(reason) if reason.contains(words) => reason,
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub fn describe(&mut self) -> Brief {
        match self.call(Request::Describe) {
            Reply::Brief(brief) => brief,
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub fn bind(&mut self) -> Plan {
        match self.call(bind_to(disk())) {
            Reply::Plan(plan) => plan,
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub fn report(&mut self, status: Status) -> Orders {
        match self.call(Request::Report(status)) {
            Reply::Orders(orders) => orders,
            other => panic!("{other:?}"),
        }
    }

    /// `None` if no orders come in this time. The report is then still being repeated.
    pub fn try_report(&mut self, patience: Duration) -> Option<Orders> {
        let (asked, start) = (
            self.client.call(Request::Report(Status::default())),
            Instant::now(),
        );
        self.run(|_, event| match event {
            Some(Event::Reply(tag, Reply::Orders(orders))) if tag == asked => Some(Some(orders)),
            _ => (start.elapsed() > patience).then_some(None),
        })
    }

    /// Waits as a resident hypervisor does, until the service wakes it.
    pub fn sleep(&self) {
        wait_for("a knock", || {
            let mut incoming = [0; MAX_DATAGRAM_BYTES];
            let length = self.socket.recv(&mut incoming).ok()?;
            (incoming[..length] == knock()).then_some(())
        });
    }

    pub fn rejection(&mut self) -> Rejection {
        self.client.call(Request::Describe);
        self.run(|client, _| client.rejection())
    }

    /// After a refusal the client goes on asking, and [`Self::fetched`] waits for it.
    pub fn fetch(&mut self, object: Object) -> Result<Vec<u8>, String> {
        self.client.fetch(object, true);
        self.fetched(object)
    }

    pub fn fetched(&mut self, object: Object) -> Result<Vec<u8>, String> {
        self.run(|_, event| match event? {
            Event::Fetched(it, blob) if it == object => {
                let mut plain = [0; CHUNK_BYTES];
                blob.decode(&mut plain).unwrap();
                Some(Ok(plain.into()))
            }
            Event::FetchRefused(it, reason) if it == object => Some(Err(reason)),
            _ => None,
        })
    }

    /// Fills a blank disk, skipping the holes.
    pub fn copy(&mut self, plan: &Plan) -> Vec<u8> {
        let holes = self.fetch(Object::Holes { page: 0 }).unwrap();
        let mut disk = vec![0; DISK_BYTES as usize + CHUNK_BYTES];
        for slot in (0..plan.slots()).filter(|it| holes[*it as usize / 8] >> (it % 8) & 1 == 0) {
            let chunk = plan.chunk_of(Slot(slot)).unwrap();
            let plain = self.fetch(Object::Chunk(chunk)).unwrap();
            disk[chunk.offset() as usize..][..CHUNK_BYTES].copy_from_slice(&plain);
        }
        disk.truncate(DISK_BYTES as usize);
        disk
    }
}
