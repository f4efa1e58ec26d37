//! Both ends of multicast: a group's datagrams into a node, and any requests into the scheduler.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arbitrary::{Result, Unstructured};
use lostwax_wire::multicast::{
    Ask, Asker, Batch, BatchKey, Listener, Listing, Piece, Scheduler, Shape, Sharing,
};
use lostwax_wire::{
    ChunkIndex, Client, DeploymentId, Fetch, Key, Link, MIN_DATAGRAM_BYTES, Object, Reply,
    Response, SessionId, State, Tag,
};

use crate::damage::damage;
use crate::peer::{CHUNK, Peer, credentials, plain, seal};

const GROUP: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(239, 0, 0, 1), 7472);
const CHUNKS: u64 = 12;

const FETCH: Fetch = Fetch {
    object: Object::Profile,
    wanted: u64::MAX,
    fragment_bytes: 1148,
    urgent: false,
};

/// An honest service, and a member that has the key. No chunk may come out but the service's.
pub fn group(input: &mut Unstructured<'_>) -> Result<()> {
    let link = Link {
        datagram_bytes: MIN_DATAGRAM_BYTES,
        max_fetches: input.int_in_range(1..=9)?,
    };
    let mut client = Client::new(credentials(), link, Key::new([0x5E; 32]));
    let (mut listener, mut peer) = (Listener::default(), Peer::new(State::Streaming));
    let (mut now, batch) = (Duration::ZERO, batch(input)?);
    let fragments = FETCH.fragments(CHUNK.encoding, &CHUNK.bytes);
    let pieces = fragments.expect("a sound size").map(Piece::Fragment);
    let pieces: Vec<_> = pieces.chain([Piece::End]).map(|it| plain(&it)).collect();
    let mut session = batch.session();

    while !input.is_empty() {
        now += Duration::from_millis(input.arbitrary::<u8>()?.into());
        for _ in 0..input.int_in_range(0..=8)? {
            let piece = input.choose(&pieces)?.clone();
            let tag = Tag(input.int_in_range(0..=3)?);
            listener.receive(&seal(&mut session, tag, &damage(input, piece)?));
        }
        let answer = match (listener.group(), input.ratio(15, 16)?) {
            (None, _) => Sharing::Join(GROUP),
            (Some(_), true) => Sharing::Batch(batch.clone()),
            (Some(_), false) => Sharing::Alone,
        };
        let [done, answer] =
            [Reply::Done, Reply::Sharing(answer)].map(|it| plain(&Response::Reply(it)));
        let room = input.ratio(7, 8)?.then_some(16);
        listener.poll(now, &mut client, room, |it| (it.0..CHUNKS).map(ChunkIndex));
        while let Some(datagram) = client.transmit(now, &mut [0; MIN_DATAGRAM_BYTES]) {
            let share = |body| if body == done { answer.clone() } else { body };
            for mut datagram in peer.answer(datagram, share) {
                let event = client.receive(now, &mut datagram);
                assert_eq!(event.and_then(|event| listener.claim(event)), None);
            }
        }
        while let Some((_, blob)) = listener.take() {
            assert!(blob == *CHUNK, "a forged chunk was taken");
        }
    }
    Ok(())
}

fn batch(input: &mut Unstructured<'_>) -> Result<Batch> {
    let listing = |chunk| Listing {
        chunk: ChunkIndex(chunk),
        encoding: CHUNK.encoding,
        bytes: CHUNK.bytes.len() as u32,
        hash: blake3::hash(&CHUNK.bytes).into(),
    };
    Ok(Batch {
        id: 1,
        key: BatchKey([0xBA; 32]),
        chunks: (0..input.int_in_range(0..=9)?).map(listing).collect(),
        next: ChunkIndex(input.int_in_range(0..=CHUNKS)?),
    })
}

struct Question {
    node: u8,
    tag: Tag,
    answered: AtomicBool,
}

impl Asker for Question {
    fn deployment(&self) -> DeploymentId {
        DeploymentId([self.node; 16])
    }

    fn image(&self) -> [u8; 32] {
        [self.node / 4; 32]
    }

    fn request(&self) -> (SessionId, Tag) {
        (SessionId(0), self.tag)
    }

    fn shares(&self, chunk: ChunkIndex) -> bool {
        chunk.0 < CHUNKS && chunk.0 != u64::from(self.node)
    }

    fn answer(&self, _: Sharing) {
        assert!(!self.answered.swap(true, Ordering::Relaxed), "two answers");
    }

    fn repeat_answer(&self) {}
}

/// Members that ask anything. No batch may hold what one of its members must not read.
pub fn scheduler(input: &mut Unstructured<'_>) -> Result<()> {
    let (mut scheduler, mut now) = (Scheduler::new([GROUP]), Duration::ZERO);
    for tag in 0.. {
        let sound = Ask {
            shape: Shape {
                fragment_bytes: FETCH.fragment_bytes,
                chunks: 8,
            },
            group: Some(GROUP),
            wants: (input.int_in_range(0..=CHUNKS)?..CHUNKS)
                .map(ChunkIndex)
                .collect(),
            taken: 0,
        };
        let question = Question {
            node: input.int_in_range(0..=5)?,
            tag: Tag(tag ^ input.int_in_range(0..=3)?),
            answered: AtomicBool::new(false),
        };
        if let Ok(ask) = postcard::from_bytes(&damage(input, plain(&sound))?) {
            scheduler.ask(now, Arc::new(question), &ask);
        }
        now += Duration::from_millis(input.arbitrary::<u8>()?.into());
        for order in scheduler.poll(now) {
            for asker in &order.askers {
                assert_eq!(asker.image(), order.askers[0].image());
                assert!(order.chunks.iter().all(|&chunk| asker.shares(chunk)));
            }
            let blobs = vec![&*CHUNK; order.chunks.len()];
            let sending = order.announce(1, BatchKey([0xBA; 32]), blobs);
            assert_eq!(sending.send(|_| Ok::<_, ()>(())), Ok(()));
        }
        if input.is_empty() {
            break;
        }
    }
    scheduler.poll(now + Duration::from_secs(1));
    assert!(!scheduler.is_holding(), "a request is held for ever");
    Ok(())
}
