//! A switch with multicast, and the service's real scheduler behind it.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::rc::Rc;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use fastrand::Rng;
use lostwax_wire::multicast::{Ask, Asker, Batch, BatchKey, Census, Scheduler, Sharing};
use lostwax_wire::{Blob, ChunkIndex, DeploymentId, SessionId, Tag};

use crate::cable::BACKLOG;

const GROUP: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(239, 0, 0, 1), 7472);

/// What a member makes of a batch that it was told of. That reaches the others first.
pub type Forger = fn(&Batch, &[&Blob]) -> Vec<Vec<u8>>;

pub struct Rack {
    /// The chunks that all views have from the image.
    pub image: Arc<BTreeMap<u64, Blob>>,
    pub ports: Vec<Port>,
    pub forger: Option<Forger>,
    /// Each chunk that was sent to the group.
    pub sent: Vec<u64>,
    scheduler: Scheduler<Question>,
    answers: Arc<Mutex<Vec<(usize, Mail)>>>,
    now: Duration,
    random: Rng,
}

/// One node's, with the faults of what it asks of the scheduler and gets from it.
#[derive(Default)]
pub struct Port {
    pub drops_multicast: bool,
    pub loss_percent: u8,
    /// How many earlier datagrams one may overtake.
    pub disorder: usize,
    pub group: Option<SocketAddrV4>,
    /// How many of the group's datagrams were sent its way.
    pub offered: usize,
    ring: VecDeque<Mail>,
}

pub(crate) enum Mail {
    Answer(SessionId, Tag, Sharing),
    Datagram(Vec<u8>),
}

impl Rack {
    pub fn new(image: BTreeMap<u64, Blob>, seed: u64) -> Rc<RefCell<Self>> {
        Rc::new(RefCell::new(Self {
            image: Arc::new(image),
            ports: Vec::new(),
            forger: None,
            sent: Vec::new(),
            scheduler: Scheduler::new([GROUP]),
            answers: Arc::default(),
            now: Duration::ZERO,
            random: Rng::with_seed(seed),
        }))
    }

    pub fn census(&self) -> Census {
        self.scheduler.census()
    }

    pub(crate) fn ask(&mut self, port: usize, request: (SessionId, Tag), ask: &Ask) {
        if self.random.u8(..100) >= self.ports[port].loss_percent {
            let question = Question {
                port,
                request,
                image: self.image.clone(),
                answer: OnceLock::new(),
                answers: self.answers.clone(),
            };
            self.scheduler.ask(self.now, Arc::new(question), ask);
        }
    }

    /// Each node has a clock of its own, and the rack follows the latest.
    pub(crate) fn receive(&mut self, now: Duration, port: usize) -> Option<Mail> {
        self.now = self.now.max(now);
        let image = self.image.clone();
        for order in self.scheduler.poll(self.now) {
            let blobs: Vec<_> = order.chunks.iter().map(|it| &image[&it.0]).collect();
            let key = BatchKey(std::array::from_fn(|_| self.random.u8(..)));
            let sending = order.announce(self.random.u32(..), key, blobs.clone());
            self.sent.extend(order.chunks.iter().map(|chunk| chunk.0));
            self.deliver_answers();
            if let (Some(forge), Some(Sharing::Batch(batch))) =
                (self.forger, order.askers[0].answer.get())
            {
                forge(batch, &blobs).iter().for_each(|it| self.flood(it));
            }
            let Ok(()) = sending.send(|datagram| {
                self.flood(datagram);
                Ok::<_, Infallible>(())
            });
        }
        self.deliver_answers();
        self.ports[port].ring.pop_front()
    }

    fn deliver_answers(&mut self) {
        let answers = std::mem::take(&mut *self.answers.lock().unwrap());
        for (port, mail) in answers {
            self.ports[port].deliver(mail, &mut self.random);
        }
    }

    /// Sends to the group, as anyone may.
    pub fn flood(&mut self, datagram: &[u8]) {
        for port in self.ports.iter_mut().filter(|it| it.group == Some(GROUP)) {
            port.offered += 1;
            if !port.drops_multicast {
                port.deliver(Mail::Datagram(datagram.into()), &mut self.random);
            }
        }
    }
}

impl Port {
    fn deliver(&mut self, mail: Mail, random: &mut Rng) {
        if random.u8(..100) >= self.loss_percent && self.ring.len() < BACKLOG {
            let overtaken = random.usize(..=self.disorder.min(self.ring.len()));
            self.ring.insert(self.ring.len() - overtaken, mail);
        }
    }
}

struct Question {
    port: usize,
    request: (SessionId, Tag),
    image: Arc<BTreeMap<u64, Blob>>,
    answer: OnceLock<Sharing>,
    answers: Arc<Mutex<Vec<(usize, Mail)>>>,
}

impl Asker for Question {
    fn deployment(&self) -> DeploymentId {
        DeploymentId([self.port as u8; 16])
    }

    fn image(&self) -> [u8; 32] {
        [0; 32]
    }

    fn request(&self) -> (SessionId, Tag) {
        self.request
    }

    fn shares(&self, chunk: ChunkIndex) -> bool {
        self.image.contains_key(&chunk.0)
    }

    fn answer(&self, answer: Sharing) {
        self.answer.set(answer).expect("one answer to a request");
        self.repeat_answer();
    }

    fn repeat_answer(&self) {
        let (session, tag) = self.request;
        let mail = |answer: &Sharing| (self.port, Mail::Answer(session, tag, answer.clone()));
        let mut answers = self.answers.lock().unwrap();
        answers.extend(self.answer.get().map(mail));
    }
}
