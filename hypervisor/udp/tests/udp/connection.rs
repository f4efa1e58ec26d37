//! Two nodes on one cable, with a TCP connection between them.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::rc::Rc;
use std::time::Duration;

use lostwax_hal::{Closed, Datagrams, Nic, Pipe};
use lostwax_udp::Udp;
use lostwax_wire::Addressing;

const CALLED: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 2), 7470);
const TRANSMIT_RING: usize = 20;

type Frames = Rc<RefCell<VecDeque<Vec<u8>>>>;

struct Card {
    number: u8,
    incoming: Frames,
    outgoing: Frames,
    sent: usize,
    /// It loses one in this many frames.
    loses: Rc<Cell<usize>>,
}

impl Nic for Card {
    fn mac(&self) -> [u8; 6] {
        [2, 0, 0, 0, 0, self.number]
    }

    fn mtu(&self) -> usize {
        1500
    }

    fn backlog(&self) -> usize {
        1000
    }

    fn has_room(&mut self) -> bool {
        self.outgoing.borrow().len() < TRANSMIT_RING
    }

    fn transmit(&mut self, frame: &[u8]) {
        self.sent += 1;
        if self.has_room() && !self.sent.is_multiple_of(self.loses.get()) {
            self.outgoing.borrow_mut().push_back(frame.into());
        }
    }

    fn receive(&mut self, into: &mut [u8]) -> Option<usize> {
        let frame = self.incoming.borrow_mut().pop_front()?;
        into[..frame.len()].copy_from_slice(&frame);
        Some(frame.len())
    }

    fn stop(&mut self) {}
}

struct Pair {
    nodes: [Udp; 2],
    loses: Rc<Cell<usize>>,
    now: Duration,
}

impl Pair {
    fn connected() -> Self {
        let (cables, loses) = (
            [Frames::default(), Frames::default()],
            Rc::new(Cell::new(usize::MAX)),
        );
        let mut nodes = [1, 2].map(|number: u8| {
            let card = Card {
                number,
                incoming: cables[usize::from(number % 2)].clone(),
                outgoing: cables[usize::from(number - 1)].clone(),
                sent: 0,
                loses: loses.clone(),
            };
            let addressing = Addressing::Static {
                address: Ipv4Addr::new(192, 0, 2, number),
                prefix: 24,
                gateway: None,
            };
            Udp::new(Box::new(card), addressing, CALLED, number.into())
        });
        let now = Duration::ZERO;
        nodes[1].accept(now, CALLED.port());
        nodes[0].connect(now, CALLED, 5);
        Self { nodes, loses, now }
    }

    fn tick(&mut self) {
        self.now += Duration::from_millis(1);
        for node in &mut self.nodes {
            assert_eq!(node.receive(self.now, &mut [0; 1500]), None);
        }
    }

    fn carry(&mut self, bytes: usize) {
        let data: Vec<_> = (0..bytes).map(|at| (at % 251) as u8).collect();
        let (mut sent, mut received, mut arrived) = (0, 0, vec![0; bytes]);
        while received < bytes {
            sent += self.nodes[0].write(&data[sent..]).unwrap();
            self.tick();
            received += self.nodes[1].read(&mut arrived[received..]).unwrap();
        }
        assert!(arrived == data);
    }

    /// How long the called end takes to notice.
    fn await_loss(&mut self) -> Duration {
        let since = self.now;
        while self.nodes[1].read(&mut [0]) != Err(Closed) {
            assert!(self.now < since + Duration::from_secs(60));
            self.tick();
        }
        self.now - since
    }
}

#[test]
fn a_full_transmit_ring_loses_nothing_and_so_costs_no_timeout() {
    let mut pair = Pair::connected();
    pair.carry(2 << 20);
    assert!(pair.now < Duration::from_secs(1), "{:?}", pair.now);
}

#[test]
fn lost_frames_are_sent_again() {
    let mut pair = Pair::connected();
    pair.loses.set(50);
    pair.carry(300 << 10);
}

#[test]
fn hanging_up_is_heard_at_once() {
    let mut pair = Pair::connected();
    pair.carry(1);
    pair.nodes[0].hang_up(pair.now);
    assert_eq!(pair.nodes[0].write(&[0]), Err(Closed));
    assert!(pair.await_loss() < Duration::from_millis(10));
}

#[test]
fn a_quiet_connection_lasts_and_a_cut_one_does_not() {
    let mut pair = Pair::connected();
    pair.carry(1);
    (0..50_000).for_each(|_| pair.tick());
    pair.carry(1);
    pair.loses.set(1);
    assert!(pair.await_loss() > Duration::from_secs(10));
}
