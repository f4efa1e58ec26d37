use lostwax_wire::{Error, Hello, Key, Packet, Rejection, Request, SessionId, Tag, VERSION};

use crate::sim::{credentials, handshake, key, mutilations, open, seal, sessions};

const REJECTIONS: [Rejection; 4] = [
    Rejection::UnknownDeployment,
    Rejection::WrongKey,
    Rejection::UnknownSession,
    Rejection::Version,
];

const VERSION_AT: usize = 2;

#[test]
fn both_ends_agree_on_the_deployment_and_the_session() {
    let (node, service) = sessions();
    assert_eq!(handshake().0.deployment(), credentials().deployment);
    assert_eq!((node.id(), service.id()), (SessionId(7), SessionId(7)));
}

#[test]
fn neither_end_accepts_another_key() {
    let (hello, welcome, _) = handshake();
    let other = Key::new([0xEE; 32]);
    let by_service = hello.accept(&other, SessionId(1), [0; 32]);
    assert_eq!(by_service.err(), Some(Error::Forged));
    assert_eq!(welcome.accept(&other, &hello).err(), Some(Error::Forged));
}

#[test]
fn no_altered_hello_is_accepted() {
    let accepted = |mut datagram: Vec<u8>| match Packet::parse(&mut datagram) {
        Ok(Packet::Hello(hello)) => hello.accept(&key(), SessionId(1), [0; 32]).is_ok(),
        _ => false,
    };
    let (hello, ..) = handshake();
    assert!(accepted(hello.datagram().to_vec()));
    assert_eq!(mutilations(hello.datagram()).position(accepted), None);
}

#[test]
fn no_altered_welcome_is_accepted() {
    let (hello, welcome, _) = handshake();
    let accepted = |mut datagram: Vec<u8>| match Packet::parse(&mut datagram) {
        Ok(Packet::Welcome(welcome)) => welcome.accept(&key(), &hello).is_ok(),
        _ => false,
    };
    assert!(accepted(welcome.datagram().to_vec()));
    assert_eq!(mutilations(welcome.datagram()).position(accepted), None);
}

#[test]
fn a_replayed_hello_makes_a_session_that_opens_no_recorded_packet() {
    let mut recorded = seal(&mut sessions().0, Tag(1), Request::Describe);
    let (hello, ..) = handshake();
    let (_, mut again) = hello.accept(&key(), SessionId(7), [0x23; 32]).unwrap();
    assert_eq!(
        open::<Request>(&mut again, &mut recorded),
        Err(Error::Forged)
    );
}

#[test]
fn a_replayed_welcome_answers_no_later_hello() {
    let (_, recorded, _) = handshake();
    let later = Hello::new(&credentials(), [0x12; 32]);
    assert_eq!(recorded.accept(&key(), &later).err(), Some(Error::Forged));
}

#[test]
fn a_packet_of_another_version_is_named_as_such() {
    let (hello, welcome, mut service) = handshake();
    let sealed = seal(&mut service, Tag(1), ());
    for datagram in [hello.datagram(), welcome.datagram(), &sealed] {
        let mut datagram = datagram.to_vec();
        datagram[VERSION_AT] = VERSION + 1;
        let error = Packet::parse(&mut datagram).unwrap_err();
        assert_eq!(error, Error::Version(VERSION + 1));
    }
}

#[test]
fn a_rejection_is_understood_from_any_version() {
    for rejection in REJECTIONS {
        for version in [VERSION, VERSION + 1] {
            let mut datagram = rejection.datagram();
            datagram[VERSION_AT] = version;
            let packet = Packet::parse(&mut datagram);
            assert!(matches!(packet, Ok(Packet::Rejection(read)) if read == rejection));
        }
    }
}

#[test]
fn a_stranger_never_gets_more_bytes_than_it_sent() {
    let (hello, welcome, _) = handshake();
    assert!(welcome.datagram().len() <= hello.datagram().len());

    let mut short = hello.datagram()[..Rejection::Version.datagram().len() - 1].to_vec();
    short[VERSION_AT] = VERSION + 1;
    assert_eq!(Packet::parse(&mut short).err(), Some(Error::Malformed));
}
