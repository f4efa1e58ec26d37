//! How seldom a guest has to kick.

use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::thread;
use std::time::{Duration, Instant};

use lostwax_backend::transport::Transport;
use lostwax_backend::worker::Device;
use lostwax_cell::wait::Waits;
use lostwax_channel::packet::FULL_PAYLOAD_BYTES;
use lostwax_channel::protocol::Status;
use lostwax_channel::{Vsock, WINDOW_BYTES};
use lostwax_virtq::{Area, Rings};

use crate::rig::{Rig, Way};

/// To this device each packet has only just come, however long the machine keeps a test waiting.
struct Patient(Vsock);

impl Device for Patient {
    type Order = Infallible;
    type Status = Status;

    fn obey(&mut self, order: Infallible) -> io::Result<()> {
        self.0.obey(order)
    }

    fn start(&mut self, queue: usize, rings: Rings, features: u64, journal: Area, to: &Transport) {
        self.0.start(queue, rings, features, journal, to);
    }

    fn stop(&mut self, queue: usize, transport: &mut Transport) -> io::Result<()> {
        self.0.stop(queue, transport)
    }

    fn step(&mut self, transport: &mut Transport, now: Instant) -> io::Result<bool> {
        self.0.step(transport, now + Duration::from_secs(3600))
    }

    fn doze<'a>(&'a self, waits: &mut Waits<'a>) {
        self.0.doze(waits);
    }

    fn wake(&self) {
        self.0.wake();
    }

    fn status(&mut self, transport: &Transport) -> Status {
        self.0.status(transport)
    }
}

#[test]
fn a_slow_guests_long_request_and_the_credit_for_its_reply_take_one_kick() {
    let mut rig = Rig::with(Way::Direct, Patient);
    rig.guest.window = WINDOW_BYTES as u32;
    let ((stream, mut module), mut packet) = (rig.connect(), vec![0; FULL_PAYLOAD_BYTES]);
    for _ in 0..5 {
        let before = rig.guest.queues.kicks();
        for _ in 0..8 {
            rig.guest.send(stream, &packet).unwrap();
            module.read_exact(&mut packet).unwrap();
            // It is the guest's slowness, and nothing is waited for.
            thread::sleep(Duration::from_millis(1));
        }
        module.write_all(b"ok").unwrap();
        assert_eq!(rig.guest.receive(stream, 2).unwrap(), b"ok");
        assert!(rig.guest.queues.kicks() - before <= 1);
    }
}

#[test]
fn every_kick_is_counted_also_across_a_reset() {
    let mut rig = Rig::new(Way::Direct);
    for _ in 0..2 {
        let before = rig.guest.queues.kicks();
        while rig.guest.queues.kicks() < before + 3 {
            rig.assert_alive();
        }
        let kicks = rig.guest.queues.kicks();
        rig.await_status(|it| it.notifications == kicks);
        rig.guest.reset().unwrap();
    }
}
