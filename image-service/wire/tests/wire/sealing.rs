use lostwax_wire::{
    Brief, ChunkIndex, DiskIdentity, Error, MAX_DISK_TEXT_BYTES, MAX_TEXT_BYTES, MAX_TRACE_CHUNKS,
    MIN_DATAGRAM_BYTES, Message, Object, Profile, Reply, Request, Response, Session, State, Tag,
};

use crate::sim::{HEADER_BYTES, handshake, key, mutilations, open, seal, sessions};

fn numbered(node: &mut Session, count: u64) -> Vec<Vec<u8>> {
    (0..count).map(|n| seal(node, Tag(n), ())).collect()
}

fn tag_of(service: &mut Session, datagram: &[u8]) -> Result<Tag, Error> {
    open::<()>(service, &mut datagram.to_vec()).map(|message| message.tag)
}

#[test]
fn no_altered_packet_opens_or_spoils_the_true_one() {
    let (mut node, mut service) = sessions();
    let datagram = seal(&mut node, Tag(9), ());
    let opens = |altered: Vec<u8>| tag_of(&mut service, &altered).is_ok();
    assert_eq!(mutilations(&datagram).position(opens), None);
    assert_eq!(tag_of(&mut service, &datagram), Ok(Tag(9)));
}

#[test]
fn a_packet_sent_back_to_its_sender_does_not_open() {
    let (mut node, _) = sessions();
    let datagram = seal(&mut node, Tag(1), ());
    assert_eq!(tag_of(&mut node, &datagram), Err(Error::Forged));
}

#[test]
fn packets_open_in_any_order_but_only_once() {
    let (mut node, mut service) = sessions();
    let mut datagrams = numbered(&mut node, 100);
    fastrand::Rng::with_seed(1).shuffle(&mut datagrams);
    for datagram in &datagrams {
        tag_of(&mut service, datagram).unwrap();
    }
    for datagram in &datagrams {
        assert_eq!(tag_of(&mut service, datagram), Err(Error::Replayed));
    }
}

#[test]
fn a_packet_that_128_others_overtook_counts_as_replayed() {
    let (mut node, mut service) = sessions();
    let datagrams = numbered(&mut node, 201);
    let mut open = |n: usize| tag_of(&mut service, &datagrams[n]);
    assert_eq!(open(0), Ok(Tag(0)));
    assert_eq!(open(200), Ok(Tag(200)));
    assert_eq!(open(200 - 127), Ok(Tag(200 - 127)));
    assert_eq!(open(200 - 128), Err(Error::Replayed));
    assert_eq!(open(0), Err(Error::Replayed));
}

#[test]
fn neither_the_key_nor_a_message_travels_in_clear() {
    let (hello, welcome, _) = handshake();
    let (mut node, _) = sessions();
    let secret = "the tenant's password";
    let [first, second] = [(); 2].map(|()| seal(&mut node, Tag(1), secret));
    for datagram in [hello.datagram(), welcome.datagram(), &first, &second] {
        for private in [&secret.as_bytes()[..6], &key().expose()[..6]] {
            assert!(!datagram.windows(6).any(|window| window == private));
        }
    }
    let text = HEADER_BYTES..HEADER_BYTES + secret.len();
    assert_ne!(
        first[text.clone()],
        second[text],
        "a repeat is recognizable"
    );
}

#[test]
fn a_message_is_sealed_only_into_a_buffer_that_holds_it() {
    let (mut node, _) = sessions();
    let message = Message {
        tag: Tag(1),
        body: Object::Chunk(ChunkIndex(1 << 40)),
    };
    let needed = seal(&mut node, message.tag, message.body).len();
    for room in 0..needed {
        let refusal = node.seal(&message, &mut vec![0; room]).err();
        assert_eq!(refusal, Some(Error::TooLong));
    }
    assert!(node.seal(&message, &mut vec![0; needed]).is_ok());
}

#[test]
fn the_longest_messages_fit_the_smallest_datagram() {
    let (mut node, mut service) = sessions();
    let (text, name) = ("x".repeat(MAX_TEXT_BYTES), "x".repeat(MAX_DISK_TEXT_BYTES));
    let log = Request::Log {
        boot: u64::MAX,
        line: u64::MAX,
        text: text.clone(),
    };
    let trace = Request::Trace {
        start: u32::MAX,
        chunks: vec![u32::MAX; MAX_TRACE_CHUNKS],
        last: true,
    };
    for request in [log, trace] {
        assert!(seal(&mut node, Tag(u64::MAX), request).len() <= MIN_DATAGRAM_BYTES);
    }

    let brief = Brief {
        state: State::Revoked,
        required_bytes: u64::MAX,
        sector_bytes: u32::MAX,
        profile: Profile::Fetch,
        report_age_ms: Some(u64::MAX),
        bound: Some(DiskIdentity {
            serial: name.clone(),
            model: name.clone(),
            path: name,
            anonymous: true,
            wwn: Some(u128::MAX),
            namespace: Some(u32::MAX),
            bytes: u64::MAX,
            sector_bytes: u32::MAX,
        }),
    };
    for reply in [Reply::Refused(text), Reply::Brief(brief)] {
        let datagram = seal(&mut service, Tag(u64::MAX), Response::Reply(reply));
        assert!(datagram.len() <= MIN_DATAGRAM_BYTES);
    }
}
