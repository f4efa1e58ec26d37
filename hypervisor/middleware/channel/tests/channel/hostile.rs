//! A guest that breaks the rules loses a connection or its device, and no more.

use std::io::{ErrorKind, Read};

use lostwax_channel::packet::{FULL_PAYLOAD_BYTES, Header, Operation, Ports};
use lostwax_channel::{Doors, Exchange, WINDOW_BYTES};

use crate::rig::{PORT, both_ways};

const UNKNOWN: Ports = Ports {
    guest: 5,
    host: PORT,
};

#[test]
fn a_packet_for_no_stream_is_reset_unless_it_is_forged_or_a_reset() {
    both_ways(|mut rig| {
        let request = Header::to_host(UNKNOWN, Operation::Request);
        let changed = |change: fn(&mut Header)| {
            let mut header = request;
            change(&mut header);
            header
        };
        let unanswered = [
            changed(|it| it.source_cid.set(4)),
            changed(|it| it.operation.set(Operation::Reset as u16)),
        ];
        for header in unanswered {
            rig.guest.queues.send(&header, &[]).unwrap();
        }
        for header in [
            changed(|it| it.destination_cid.set(7)),
            changed(|it| it.kind.set(2)),
            changed(|it| it.operation.set(Operation::Data as u16)),
            changed(|it| it.operation.set(99)),
        ] {
            rig.guest.queues.send(&header, &[]).unwrap();
            let answer = rig.guest.queues.receive().unwrap();
            assert_eq!(answer, (header.answer(Operation::Reset), vec![]));
        }
        rig.await_status(|it| (it.connections, it.faults) == (0, 1));
    });
}

#[test]
fn a_packet_out_of_turn_or_shorter_than_it_says_ends_its_connection() {
    both_ways(|mut rig| {
        let wrongs = [
            (Operation::Request, 0),
            (Operation::Response, 0),
            (Operation::Data, 5),
            (Operation::Data, u32::MAX),
        ];
        for (operation, length) in wrongs {
            let (stream, mut module) = rig.connect();
            let mut header = Header::to_host(stream, operation);
            header.length.set(length);
            rig.guest.queues.send(&header, b"four").unwrap();
            let error = rig.guest.receive(stream, 1).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
            assert_eq!(module.read(&mut [0]).unwrap(), 0);
        }
        rig.await_status(|it| (it.connections, it.faults) == (0, 4));
    });
}

#[test]
fn bytes_beyond_the_credit_end_the_connection() {
    both_ways(|mut rig| {
        let ((stream, _deaf), payload) = (rig.connect(), vec![0; FULL_PAYLOAD_BYTES]);
        let mut header = Header::to_host(stream, Operation::Data);
        header.length.set(FULL_PAYLOAD_BYTES as u32);
        // The module's socket takes some too, as the system is set up.
        for _ in 0..16 * WINDOW_BYTES / FULL_PAYLOAD_BYTES {
            rig.guest.queues.send(&header, &payload).unwrap();
        }
        let error = rig.guest.receive(stream, 1).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        rig.assert_alive();
    });
}

#[test]
fn half_a_header_breaks_the_device_until_a_reset() {
    both_ways(|mut rig| {
        let (stream, _module) = rig.connect();
        rig.guest.queues.send_bytes(&[0; 22]).unwrap();
        let error = rig.guest.receive(stream, 1).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        rig.await_status(|it| it.faults == 1);
        rig.guest.reset().unwrap();
        rig.assert_alive();
    });
}

#[test]
fn a_guest_that_takes_no_answers_is_not_heard_until_it_does() {
    let mut exchange = Exchange::new(Doors::default()).unwrap();
    let request = Header::to_host(UNKNOWN, Operation::Request);
    let is_deafened = (0..10_000).any(|_| {
        exchange.hear_guest(&request, &[]);
        !exchange.is_listening()
    });
    assert!(is_deafened);
    exchange.tell(1, |_, _| ()).unwrap();
    assert!(exchange.is_listening());
}
