use std::time::Duration;

use lostwax_backend::port::{Change, Offer, Port};
use lostwax_backend::protocol::socket::{self, SocketType};
use lostwax_cell::wait::Waits;
use lostwax_virtq::{Chain, Queue, RING_FEATURES};
use serde_json::json;

use crate::disks::noise;
use crate::guest::{DATA, Guest, SIZE};
use crate::server::{Server, eventually, mac, system, until};

const HEADER: usize = 12;
const BUFFER: usize = 1536;

/// The far end of a vhost-user port.
struct Switch {
    port: Port,
    queues: Vec<Queue>,
}

impl Switch {
    fn connect(server: &Server) -> Self {
        let socket =
            eventually(|| socket::connect(&server.path("switch0"), SocketType::STREAM).ok());
        let offer = Offer {
            features: RING_FEATURES,
            configuration: None,
            queues: 2,
        };
        let (mut port, mut queues) = (Port::new(socket, offer).unwrap(), Vec::new());
        until(|| {
            if let Some(Change::Start(start)) = port.next_change().unwrap() {
                queues.push(Queue::new(start.rings.unwrap(), start.features));
            }
            queues.len() == 2
        });
        until(|| link(server) == "LinkUp");
        Self { port, queues }
    }

    fn exchange<T>(&mut self, number: usize, work: impl FnOnce(&Chain, &Port) -> (T, usize)) -> T {
        let (queue, mut chain) = (&mut self.queues[number], Chain::default());
        while !queue.take(self.port.memory(), &mut chain).unwrap() {
            let mut waits = Waits::default();
            self.port.watch(&mut waits);
            waits.at_most(Duration::from_secs(120));
            assert!(
                queue.ask_for_kicks() || waits.sleep().unwrap(),
                "no kick came"
            );
        }
        let (result, written) = work(&chain, &self.port);
        queue.give_back(chain.head, written as u32);
        if queue.publish() == Some(true) {
            self.port.interrupt(number);
        }
        result
    }

    fn send(&mut self, frame: &[u8]) {
        self.exchange(0, |chain, port| {
            chain
                .writable
                .write(port.memory(), HEADER as u64, frame)
                .unwrap();
            ((), HEADER + frame.len())
        });
    }

    fn receive(&mut self) -> Vec<u8> {
        self.exchange(1, |chain, port| {
            let mut frame = vec![0; chain.readable.len() as usize - HEADER];
            chain
                .readable
                .read(port.memory(), HEADER as u64, &mut frame)
                .unwrap();
            (frame, 0)
        })
    }
}

fn link(server: &Server) -> serde_json::Value {
    server.get(&(system(0) + "/EthernetInterfaces/nic"))["LinkStatus"].take()
}

fn frame(source: [u8; 6], length: usize) -> Vec<u8> {
    [
        &[0xff; 6],
        &source[..],
        &noise(&length.to_string(), length - 12),
    ]
    .concat()
}

impl Guest {
    fn send(&mut self, frame: &[u8]) {
        self.net
            .offer(1, 0, DATA, &[&[0; HEADER], frame].concat(), 0);
        self.net.used(1);
    }

    fn give_buffer(&mut self, head: u16) {
        self.net.offer(
            0,
            head,
            2 * DATA + u64::from(head) * BUFFER as u64,
            &[],
            BUFFER,
        );
    }

    fn receive(&mut self) -> Vec<u8> {
        let (mut bytes, mut buffers) = (Vec::new(), 0);
        while buffers == 0 || buffers < bytes[10] {
            let used = self.net.used(0);
            bytes.extend(self.net.get(
                2 * DATA + u64::from(used.head) * BUFFER as u64,
                used.written as usize,
            ));
            self.give_buffer(used.head as u16);
            buffers += 1;
        }
        bytes.split_off(HEADER)
    }
}

fn cabled() -> (Server, Guest, Switch) {
    let server = Server::new(1, "");
    let (mut guest, switch) = (server.launch(0), Switch::connect(&server));
    (0..SIZE).for_each(|head| guest.give_buffer(head));
    (server, guest, switch)
}

#[track_caller]
fn cross(guest: &mut Guest, switch: &mut Switch, length: usize) {
    let frame = frame(mac(0), length);
    guest.send(&frame);
    assert_eq!(switch.receive(), frame);
    switch.send(&frame);
    assert_eq!(guest.receive(), frame);
}

#[test]
fn frames_of_every_size_cross_both_ways_in_order() {
    let (_server, mut guest, mut switch) = cabled();
    for length in (14..9216).step_by(13).chain([BUFFER - HEADER, 9216]) {
        cross(&mut guest, &mut switch, length);
    }
    // More than the guest has buffers for.
    let frames: Vec<_> = (60..400).map(|length| frame(mac(9), length)).collect();
    frames.iter().for_each(|frame| switch.send(frame));
    frames
        .iter()
        .for_each(|frame| assert_eq!(guest.receive(), *frame));
}

#[test]
fn a_frame_from_another_mac_or_of_a_wrong_size_goes_nowhere() {
    let (server, mut guest, mut switch) = cabled();
    for frame in [
        frame(mac(1), 60),
        frame([0; 6], 60),
        frame(mac(0), 13),
        frame(mac(0), 9217),
    ] {
        guest.send(&frame);
    }
    cross(&mut guest, &mut switch, 61);
    until(|| {
        let metrics = server.metrics(0);
        metrics["FramesForged"] == 2 && metrics["FramesDropped"] == 2
    });
}

#[test]
fn the_switch_notices_neither_a_new_back_end_nor_a_new_daemon() {
    let (mut server, mut guest, mut switch) = cabled();
    for round in 0..3 {
        cross(&mut guest, &mut switch, 100 + round);
        server.start();
        server.replace_backend(0, 204);
    }
    cross(&mut guest, &mut switch, 200);
    assert!(switch.port.next_change().unwrap().is_none());
}

#[test]
fn a_switch_can_restart() {
    let (server, mut guest, switch) = cabled();
    drop(switch);
    until(|| link(&server) == "NoLink");
    guest.send(&frame(mac(0), 60));
    cross(&mut guest, &mut Switch::connect(&server), 61);
}

#[test]
fn a_mac_moves_only_between_slots_that_are_off() {
    let (server, nic) = (Server::new(2, ""), system(1) + "/EthernetInterfaces/nic");
    let set = |mac: &str, status| server.call("PATCH", &nic, json!({"MACAddress": mac}), status);
    let _first = server.launch(0);
    set("01:00:5e:00:00:01", 400);
    set("52:54:00:00:00:00", 200);
    let on = json!({"ResetType": "On"});
    let refusal = server.call(
        "POST",
        &(system(1) + "/Actions/ComputerSystem.Reset"),
        on,
        409,
    );
    crate::server::says(refusal, "b0 is on with the same MAC");
    server.reset(0, "ForceOff");
    let _second = server.power_on(1);
    set("52:54:00:00:00:01", 409);
}
