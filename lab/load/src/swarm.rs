//! Many nodes on one thread.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use lostwax_wire::{Client, Credentials, Event};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::{Error, Inbox, Network, Node};

/// How often a node that hears nothing looks at its timers.
const TICK: Duration = Duration::from_millis(10);

/// The least time between two polls, in which a few answers gather if none is waiting.
const ROUND: Duration = Duration::from_micros(200);

/// Linux gives a disk command this long.
const PATIENCE: Duration = Duration::from_secs(30);

/// What a node does. Times count from the swarm's creation.
pub trait Task {
    /// Queues what there is to ask now.
    fn ask(&mut self, client: &mut Client, now: Duration);
    fn hear(&mut self, event: Event, now: Duration) -> Result<(), Error>;
    fn is_done(&self) -> bool;
}

pub struct Swarm {
    nodes: Vec<Node>,
    /// A node that has failed takes no further part.
    failures: Vec<Option<Error>>,
    poll: Poll,
    polls: bool,
    inbox: Inbox,
    events: Vec<Event>,
    epoch: Instant,
}

impl Swarm {
    pub fn new(network: Network, roster: Vec<Credentials>) -> Result<Self, Error> {
        // Each node has a socket, and the usual soft limit is 1024 files.
        getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard))
            .map_err(io::Error::from)?;
        let nodes = roster.into_iter().map(|it| Node::new(network, it));
        let nodes = nodes.collect::<Result<Vec<_>, _>>()?;
        let poll = Poll::new()?;
        for (index, node) in nodes.iter().enumerate() {
            let source = &mut SourceFd(&node.socket.as_raw_fd());
            let registry = poll.registry();
            registry.register(source, Token(index), Interest::READABLE)?;
        }
        Ok(Self {
            failures: nodes.iter().map(|_| None).collect(),
            nodes,
            poll,
            polls: network.poll,
            inbox: Inbox::default(),
            events: Vec::new(),
            epoch: Instant::now(),
        })
    }

    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    pub fn now(&self) -> Duration {
        self.epoch.elapsed()
    }

    pub fn failures(&self) -> impl Iterator<Item = &Error> {
        self.failures.iter().flatten()
    }

    /// Runs one task on each node, until all are done or have failed.
    pub fn run(&mut self, tasks: &mut [impl Task]) -> Result<(), Error> {
        assert_eq!(tasks.len(), self.size());
        let mut readiness = Events::with_capacity(self.size());
        let mut turns = Turns::new(self.size());
        let mut busy = self.size();
        let mut finished = vec![false; self.size()];
        let (mut tick, mut round) = (Duration::ZERO, Duration::ZERO);
        while busy > 0 {
            while self.polls && turns.is_empty() && self.now() < round + ROUND {
                std::hint::spin_loop();
            }
            round = self.now();
            let may_sleep = turns.is_empty() && !self.polls;
            let patience = if may_sleep { TICK } else { Duration::ZERO };
            match self.poll.poll(&mut readiness, Some(patience)) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error)?,
                _ => readiness
                    .iter()
                    .for_each(|it| turns.add(it.token().0, true)),
            }
            if self.now() >= tick {
                tick = self.now() + TICK;
                (0..self.size()).for_each(|index| turns.add(index, false));
            }
            for _ in 0..turns.len() {
                let (index, readable) = turns.take();
                if finished[index] {
                    continue;
                }
                if self.failures[index].is_none() {
                    match self.turn(index, &mut tasks[index], readable) {
                        Ok(true) => turns.add(index, true),
                        Ok(false) => {}
                        Err(error) => self.failures[index] = Some(error),
                    }
                }
                finished[index] = self.failures[index].is_some() || tasks[index].is_done();
                busy -= usize::from(finished[index]);
            }
        }
        Ok(())
    }

    /// Says whether more datagrams may be waiting.
    fn turn(&mut self, index: usize, task: &mut impl Task, readable: bool) -> Result<bool, Error> {
        let now = self.now();
        let node = &mut self.nodes[index];
        let more = readable && node.receive(&mut self.inbox, now, &mut self.events);
        let mut events = self.events.drain(..);
        events.try_for_each(|event| task.hear(event, now))?;
        if node.client.silence(now) >= PATIENCE {
            return Err(match node.client.rejection() {
                Some(rejection) => Error::Refused(format!("{rejection:?}")),
                None => Error::Silence(PATIENCE),
            });
        }
        task.ask(&mut node.client, now);
        node.transmit(now);
        Ok(more)
    }
}

/// The nodes that are to have a turn, each once, and whether each has something to read.
struct Turns {
    order: VecDeque<usize>,
    readable: Vec<Option<bool>>,
}

impl Turns {
    fn new(nodes: usize) -> Self {
        // Readiness is told once, and an earlier run may have heard it.
        Self {
            order: (0..nodes).collect(),
            readable: vec![Some(true); nodes],
        }
    }

    fn len(&self) -> usize {
        self.order.len()
    }

    fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    fn add(&mut self, index: usize, readable: bool) {
        *self.readable[index].get_or_insert_with(|| {
            self.order.push_back(index);
            false
        }) |= readable;
    }

    fn take(&mut self) -> (usize, bool) {
        let index = self.order.pop_front().expect("a turn is waiting");
        (index, self.readable[index].take() == Some(true))
    }
}
