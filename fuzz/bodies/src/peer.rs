//! An end of the wire that has the right key, and no scruples.

use std::sync::LazyLock;

use lostwax_wire::{
    Blob, Brief, CHUNK_BYTES, ChunkIndex, ChunkRange, Credentials, DeploymentId, Fetch, Key,
    MAX_DATAGRAM_BYTES, Message, Milestone, Moderation, Object, Orders, Packet, Plan, Profile,
    Reply, Request, Response, Session, SessionId, State, Tag,
};
use serde::ser::SerializeTuple;
use serde::{Serialize, Serializer};

pub const DISK_CHUNKS: u64 = 24;
pub const MAP_CHUNK: u64 = 7;

/// Every chunk of the view. It takes a few fragments.
pub static CHUNK: LazyLock<Blob> = LazyLock::new(|| {
    let byte = |n: usize| {
        if n < 2500 {
            (n * n * n / 1001) as u8
        } else {
            0
        }
    };
    Blob::encode(&std::array::from_fn(byte))
});
static ZEROS: LazyLock<Blob> = LazyLock::new(|| Blob::encode(&[0; CHUNK_BYTES]));

pub fn credentials() -> Credentials {
    Credentials {
        deployment: DeploymentId([0xD1; 16]),
        key: Key::new([0x4B; 32]),
    }
}

pub fn plain(body: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(body).expect("a message of the protocol")
}

/// Bytes that stand where a message's body would.
struct Raw<'a>(&'a [u8]);

impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = serializer.serialize_tuple(self.0.len())?;
        self.0
            .iter()
            .try_for_each(|byte| bytes.serialize_element(byte))?;
        bytes.end()
    }
}

pub fn seal(session: &mut Session, tag: Tag, body: &[u8]) -> Vec<u8> {
    let (body, buffer) = (Raw(body), &mut [0; 2 * MAX_DATAGRAM_BYTES]);
    let datagram = session.seal(&Message { tag, body }, buffer);
    datagram.expect("room for any body").to_vec()
}

/// The service of a small deployment.
pub struct Peer {
    pub state: State,
    session: Option<Session>,
}

impl Peer {
    pub fn new(state: State) -> Self {
        let session = None;
        Self { state, session }
    }

    /// The answers to a node's datagram. Their bodies go through `tamper` before they are sealed.
    pub fn answer(
        &mut self,
        datagram: &[u8],
        mut tamper: impl FnMut(Vec<u8>) -> Vec<u8>,
    ) -> Vec<Vec<u8>> {
        let mut datagram = datagram.to_vec();
        let sealed = match Packet::parse(&mut datagram).expect("a node's packet") {
            Packet::Sealed(sealed) => sealed,
            Packet::Hello(hello) => {
                let accepted = hello.accept(&credentials().key, SessionId(1), [0x22; 32]);
                let (welcome, session) = accepted.expect("a node's proof");
                self.session = Some(session);
                return vec![welcome.datagram().to_vec()];
            }
            other => panic!("a node sent {other:?}"),
        };
        let session = self.session.as_mut().expect("a welcome");
        // The node may have missed the latest welcome.
        let Ok(Message { tag, body }) = session.open(sealed) else {
            return Vec::new();
        };
        let bodies = match body {
            Request::Fetch(fetch) => fragments(fetch),
            request => vec![plain(&Response::Reply(reply(&mut self.state, &request)))],
        };
        let sealed = bodies
            .into_iter()
            .map(|body| seal(session, tag, &tamper(body)));
        sealed.collect()
    }
}

fn fragments(fetch: Fetch) -> Vec<Vec<u8>> {
    let blob = match fetch.object {
        Object::Chunk(_) => &*CHUNK,
        Object::Holes { .. } | Object::Profile | Object::Rules { .. } => &*ZEROS,
    };
    let fragments = fetch.fragments(blob.encoding, &blob.bytes);
    let fragments = fragments.expect("a node's fragment size");
    fragments.map(|it| plain(&Response::Fragment(it))).collect()
}

fn reply(state: &mut State, request: &Request) -> Reply {
    let range = |first, count| ChunkRange {
        first: ChunkIndex(first),
        count,
    };
    match request {
        Request::Describe => Reply::Brief(Brief {
            state: *state,
            required_bytes: DISK_CHUNKS * CHUNK_BYTES as u64,
            sector_bytes: 512,
            bound: None,
            profile: Profile::Fetch,
            report_age_ms: None,
        }),
        Request::Offer(_) => Reply::Matches(true),
        Request::Bind { .. } => Reply::Plan(Plan {
            content: vec![range(0, 5), range(DISK_CHUNKS - 1, 1)],
            tables: [0, DISK_CHUNKS - 1].map(ChunkIndex).into(),
            map: range(MAP_CHUNK, 16),
        }),
        Request::Report(_) => Reply::Orders(Orders {
            state: *state,
            background_copy: true,
            leave: false,
            moderation: Moderation::default(),
        }),
        Request::Record(milestone) => {
            *state = match milestone {
                Milestone::Streaming => State::Streaming,
                Milestone::Complete => State::Complete,
            };
            Reply::Done
        }
        _ => Reply::Done,
    }
}
