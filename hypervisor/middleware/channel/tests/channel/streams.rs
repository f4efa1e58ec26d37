//! What a guest that keeps the rules gets.

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::thread;

use lostwax_channel::packet::{Header, Operation, WILL_NOT_RECEIVE, WILL_NOT_SEND};
use lostwax_channel::protocol::Mailbox;
use lostwax_channel::{MAX_CONNECTIONS, WINDOW_BYTES};

use crate::rig::{PORT, Rig, Slot, Way, both_ways, pattern};

fn all_from(mut module: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    module.read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn many_windows_of_bytes_cross_each_way_whatever_the_guests_window() {
    both_ways(|mut rig| {
        for (window, length) in [(100, 3000), (256 << 10, 3 << 20), (4 << 20, 5 << 20)] {
            rig.guest.window = window;
            let ((stream, mut module), bytes) = (rig.connect(), pattern(length));
            let mirror = thread::spawn(move || {
                let all = all_from(&module);
                module.write_all(&all)
            });
            rig.guest.send(stream, &bytes).unwrap();
            rig.guest.shut_down(stream, WILL_NOT_SEND).unwrap();
            assert!(rig.guest.receive(stream, length + 1).unwrap() == bytes);
            mirror.join().unwrap().unwrap();
            rig.guest.close(stream).unwrap();
        }
        rig.await_status(|it| (it.connections, it.faults) == (0, 0));
    });
}

#[test]
fn a_port_without_a_live_door_refuses_and_old_connections_outlast_theirs() {
    both_ways(|mut rig| {
        let (old, refused) = (rig.echo(), ErrorKind::ConnectionRefused);
        assert_eq!(rig.guest.connect(PORT + 1).unwrap_err().kind(), refused);
        let (theirs, ours) = Mailbox::pair().unwrap();
        rig.door = theirs;
        assert_eq!(rig.guest.connect(PORT).unwrap_err().kind(), refused);
        rig.doors.set(PORT, Some(ours));
        rig.assert_alive();
        rig.doors.set(PORT, None);
        assert_eq!(rig.guest.connect(PORT).unwrap_err().kind(), refused);
        rig.guest.send(old, b"still").unwrap();
        assert_eq!(rig.guest.receive(old, 5).unwrap(), b"still");
    });
}

#[test]
fn what_was_sent_before_a_close_reaches_a_slow_module() {
    both_ways(|mut rig| {
        rig.guest.window = WINDOW_BYTES as u32;
        let ((stream, module), bytes) = (rig.connect(), pattern(WINDOW_BYTES));
        rig.guest.send(stream, &bytes).unwrap();
        let flags = WILL_NOT_SEND | WILL_NOT_RECEIVE;
        rig.guest.shut_down(stream, flags).unwrap();
        // The device has now heard all of that, and holds up no other connection for it.
        rig.assert_alive();
        assert!(all_from(module) == bytes);
        rig.await_status(|it| it.connections == 0);
    });
}

#[test]
fn a_module_that_has_finished_talking_still_listens() {
    both_ways(|mut rig| {
        let (stream, mut module) = rig.connect();
        module.write_all(b"last").unwrap();
        module.shutdown(Shutdown::Write).unwrap();
        assert_eq!(rig.guest.receive(stream, 9).unwrap(), b"last");
        rig.guest.send(stream, b"more").unwrap();
        rig.guest.close(stream).unwrap();
        assert_eq!(all_from(module), b"more");
    });
}

#[test]
fn a_dead_modules_last_words_arrive_and_then_its_end() {
    both_ways(|mut rig| {
        let (stream, mut module) = rig.connect();
        rig.guest.send(stream, b"never read").unwrap();
        module.write_all(b"last").unwrap();
        drop(module);
        assert_eq!(rig.guest.receive(stream, 9).unwrap(), b"last");
        let sent = rig.guest.send(stream, &pattern(WINDOW_BYTES));
        assert_eq!(sent.unwrap_err().kind(), ErrorKind::BrokenPipe);
    });
}

#[test]
fn a_flood_on_one_connection_does_not_keep_another_waiting() {
    both_ways(|mut rig| {
        rig.guest.window = 1 << 30;
        let ((_, mut flood), (quiet, mut module)) = (rig.connect(), rig.connect());
        thread::spawn(move || while flood.write_all(&[0; 1 << 16]).is_ok() {});
        rig.guest.queues.receive().unwrap();
        module.write_all(b"hello").unwrap();
        let ports = (0..1000).map(|_| rig.guest.queues.receive().unwrap().0.destination_port);
        assert!(ports.into_iter().any(|port| port == quiet.guest));
    });
}

#[test]
fn connections_are_limited_and_a_reboot_closes_them_all() {
    both_ways(|mut rig| {
        let (first, module) = rig.connect();
        // A connection whose module has gone counts until the guest closes it.
        (1..MAX_CONNECTIONS).for_each(|_| drop(rig.connect()));
        assert!(rig.guest.connect(PORT).is_err());
        rig.guest.close(first).unwrap();
        assert_eq!(all_from(module), b"");
        let (_, module) = rig.connect();
        rig.guest.reset().unwrap();
        assert_eq!(all_from(module), b"");
        rig.await_status(|it| it.connections == 0);
        rig.assert_alive();
    });
}

#[test]
fn a_new_channel_resets_a_boards_connections_unasked() {
    let mut rig = Rig::new(Way::Bridged);
    for _ in 0..2 {
        let open = [rig.connect(), rig.connect()];
        rig = rig.with_a_new_channel();
        for (stream, _module) in open {
            let error = rig.guest.receive(stream, 1).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
        rig.assert_alive();
    }
}

#[test]
fn a_board_has_no_channel_unless_it_is_offered() {
    assert!(Slot::new().power_on().channel.is_none());
}

#[test]
fn a_long_request_is_answered_by_one_packet_and_credit_comes_when_asked_for() {
    both_ways(|mut rig| {
        rig.guest.window = WINDOW_BYTES as u32;
        let ((stream, mut module), length) = (rig.connect(), 513 << 10);
        rig.guest.send(stream, &pattern(length)).unwrap();
        module.read_exact(&mut vec![0; length]).unwrap();
        module.write_all(b"ok").unwrap();
        let (header, payload) = rig.guest.queues.receive().unwrap();
        assert_eq!(payload, b"ok");
        assert_eq!(header.forwarded, length as u32);
        let request = Header::to_host(stream, Operation::CreditRequest);
        rig.guest.queues.send(&request, &[]).unwrap();
        let (header, _) = rig.guest.queues.receive().unwrap();
        assert_eq!(header.operation(), Some(Operation::CreditUpdate));
    });
}
