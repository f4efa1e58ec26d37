//! Nodes that do not. They speak through a bare session, since the client would not say such things.

use std::net::UdpSocket;
use std::time::Instant;

use lostwax_wire::{
    ChunkIndex, Credentials, DiskIdentity, Fetch, Hello, MAX_DATAGRAM_BYTES, MAX_TEXT_BYTES,
    Message, Object, Packet, Rejection, Reply, Request, Response, Session, Stage, Status, Tag,
};

use crate::caller::metric;
use crate::disks::noise;
use crate::harness::{DEADLINE, Deployed, Service};
use crate::node::{Node, bind_to, disk, fresh_bytes};

struct Socket(UdpSocket);

impl Socket {
    fn to(service: &Service) -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.connect(service.wire).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        Self(socket)
    }

    fn send(&self, datagram: &[u8]) {
        self.0.send(datagram).unwrap();
    }

    /// Sends a datagram, and returns the next that arrives.
    fn ask(&self, datagram: &[u8]) -> Vec<u8> {
        self.send(datagram);
        let mut buffer = [0; MAX_DATAGRAM_BYTES];
        let length = self.0.recv(&mut buffer).unwrap();
        buffer[..length].into()
    }
}

pub struct Rogue {
    socket: Socket,
    hello: Hello,
    session: Session,
}

impl Rogue {
    pub fn greet(service: &Service, credentials: &Credentials) -> Self {
        let (socket, hello) = (Socket::to(service), Hello::new(credentials, fresh_bytes()));
        let mut answer = socket.ask(hello.datagram());
        let Ok(Packet::Welcome(welcome)) = Packet::parse(&mut answer) else {
            panic!("no welcome")
        };
        let session = welcome.accept(&credentials.key, &hello).unwrap();
        Self {
            socket,
            hello,
            session,
        }
    }

    fn seal(&mut self, tag: u64, body: Request) -> Vec<u8> {
        let (tag, buffer) = (Tag(tag), &mut [0; MAX_DATAGRAM_BYTES]);
        let sealed = self.session.seal(&Message { tag, body }, buffer);
        sealed.unwrap().into()
    }

    /// Waits for no answer.
    pub fn post(&mut self, tag: u64, body: Request) {
        let datagram = self.seal(tag, body);
        self.socket.send(&datagram);
    }

    /// The next datagram to arrive must be the reply.
    #[track_caller]
    pub fn call(&mut self, tag: u64, body: Request) -> Reply {
        let datagram = self.seal(tag, body);
        let mut answer = self.socket.ask(&datagram);
        let sealed = match Packet::parse(&mut answer) {
            Ok(Packet::Sealed(sealed)) => sealed,
            other => panic!("{other:?}"),
        };
        match self.session.open(sealed).unwrap() {
            Message {
                tag: answered,
                body: Response::Reply(reply),
            } if answered == Tag(tag) => reply,
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    fn is_served(&mut self) {
        assert!(matches!(
            self.call(1000, Request::Describe),
            Reply::Brief(_)
        ));
    }

    #[track_caller]
    fn is_forgotten(&mut self) {
        let datagram = self.seal(1000, Request::Describe);
        assert_eq!(
            self.socket.ask(&datagram),
            Rejection::UnknownSession.datagram()
        );
    }
}

fn greeted() -> (Service, Deployed, Rogue) {
    let service = Service::with_image();
    let deployed = service.deploy("node");
    let rogue = Rogue::greet(&service, &deployed.credentials);
    (service, deployed, rogue)
}

#[test]
fn replayed_hellos_harm_neither_a_session_nor_a_handshake() {
    let (service, deployed, mut live) = greeted();
    live.is_served();
    let mut starting = Rogue::greet(&service, &deployed.credentials);
    for hello in [&live.hello, &starting.hello] {
        for _ in 0..100 {
            Socket::to(&service).ask(hello.datagram());
        }
    }
    live.socket.ask(live.hello.datagram());
    live.is_served();
    starting.is_served();
}

#[test]
fn a_deployment_has_few_sessions_and_cannot_displace_those_of_another() {
    let (service, _, mut neighbour) = greeted();
    let credentials = service.deploy("rogue").credentials;
    let greet = |_| Rogue::greet(&service, &credentials);
    let mut unproven: Vec<_> = (0..50).map(greet).collect();
    unproven[0].is_forgotten();
    let proven = &mut unproven[40..];
    proven.iter_mut().for_each(Rogue::is_served);
    proven[0].is_forgotten();
    neighbour.is_served();
}

#[test]
fn a_session_is_answered_only_where_its_welcome_went() {
    let (service, _, mut rogue) = greeted();
    let datagram = rogue.seal(1, Request::Describe);
    let answer = Socket::to(&service).ask(&datagram);
    assert_eq!(answer, Rejection::UnknownSession.datagram());
    rogue.is_served();
}

#[test]
fn datagrams_that_prove_nothing_get_few_answers() {
    const SENT: u32 = 2000;
    let (service, _, mut node) = greeted();
    let (stranger, datagram) = (Socket::to(&service), node.seal(1, Request::Describe));
    let start = Instant::now();
    for count in 1..=SENT {
        stranger.send(&datagram);
        // Which also keeps the receive buffer from overflowing.
        if count % 50 == 0 {
            node.is_served();
        }
    }
    let answered = f64::from(SENT) - metric(&service, "lostwax_udp_withheld_rejections_total");
    let most = 128.0 * (start.elapsed().as_secs_f64() + 1.0) + 1.0;
    assert!((1.0..=most).contains(&answered), "{answered} of {most}");
}

#[test]
fn noise_forgeries_and_replays_get_no_answer() {
    let (_service, _, mut rogue) = greeted();
    let genuine = rogue.seal(1, Request::Describe);
    rogue.socket.ask(&genuine);
    let fresh = rogue.seal(2, Request::Describe);
    let mut bad = vec![genuine, Rejection::WrongKey.datagram().into()];
    bad.extend([0, 1, 15, 16, 96, 1200, 9000].map(|length| noise("junk", length)));
    bad.extend((0..fresh.len()).map(|length| fresh[..length].into()));
    bad.extend((8..fresh.len()).map(|at| {
        let mut forged = fresh.clone();
        forged[at] ^= 1;
        forged
    }));
    for datagram in bad {
        rogue.socket.send(&datagram);
        rogue.is_served();
    }
    let mut future = fresh;
    future[2] += 1;
    assert_eq!(rogue.socket.ask(&future), Rejection::Version.datagram());
}

#[test]
fn fetches_outside_the_view_or_of_absurd_fragments_are_refused() {
    let (_service, _, mut rogue) = greeted();
    assert!(matches!(rogue.call(0, bind_to(disk())), Reply::Plan(_)));
    let first = Object::Chunk(ChunkIndex(0));
    let absurd = [
        (Object::Chunk(ChunkIndex(u64::MAX)), 1400),
        (Object::Holes { page: u32::MAX }, 1400),
        (first, 0),
        (first, 1),
        (first, u16::MAX),
    ];
    for (tag, (object, fragment_bytes)) in (1..).zip(absurd) {
        let fetch = Request::Fetch(Fetch {
            object,
            wanted: u64::MAX,
            fragment_bytes,
            urgent: true,
        });
        assert!(matches!(rogue.call(tag, fetch), Reply::Refused(_)));
    }
}

#[test]
fn an_overtaken_report_is_not_kept_and_absurd_numbers_are_shown_safely() {
    let (service, deployed, mut rogue) = greeted();
    let later = Status {
        stage: Stage::Os,
        filled_bytes: u64::MAX,
        total_bytes: u64::MAX - 1,
        ..Status::default()
    };
    rogue.call(2, Request::Report(later));
    rogue.call(1, Request::Report(Status::default()));
    let shown = &service.get(&deployed.path)["hypervisor"];
    assert!(
        shown["stage"] == "os" && shown["percent"] == 100.0,
        "{shown}"
    );
}

#[test]
fn a_late_repeat_neither_clears_an_error_nor_brings_one_back() {
    let (service, deployed, mut rogue) = greeted();
    let error = || service.get(&deployed.path)["error"].take();
    let fail = || Request::Fail {
        cause: "stopped".into(),
    };
    rogue.call(1, bind_to(disk()));
    rogue.call(2, fail());
    rogue.call(1, bind_to(disk()));
    assert_eq!(error(), "stopped");
    rogue.call(3, bind_to(disk()));
    rogue.call(2, fail());
    assert!(error().is_null());
}

#[test]
fn text_from_a_node_is_bounded_and_stays_text() {
    let (service, deployed, mut rogue) = greeted();
    let nasty = format!("\x1b[2J\nforged line\0{}", "x".repeat(MAX_TEXT_BYTES + 100));
    for line in 0..300 {
        let text = format!("{line} {nasty}");
        rogue.call(
            line,
            Request::Log {
                boot: 1,
                line,
                text,
            },
        );
    }
    let model = nasty[..100].into();
    rogue.call(300, bind_to(DiskIdentity { model, ..disk() }));
    rogue.call(301, Request::Fail { cause: nasty });

    let shown = service.get(&deployed.path);
    let log = service.get(&format!("{}/log", deployed.path));
    let lines = log["lines"].as_array().unwrap();
    assert_eq!(lines.len(), 256);
    assert!(lines[255].as_str().unwrap().starts_with("299 "));
    for text in lines
        .iter()
        .chain([&shown["error"], &shown["disk"]["model"]])
    {
        let text = text.as_str().unwrap();
        assert!(text.contains(r"\u{1b}[2J\nforged line\0"), "{text}");
        assert!(text.len() <= MAX_TEXT_BYTES);
    }
    assert!(service.log().contains(r"\nforged line"));
    assert!(!service.log().contains(['\x1b', '\0']));
}

#[test]
fn a_flood_of_fetches_does_not_keep_another_node_from_its_disk() {
    let (service, _, mut rogue) = greeted();
    rogue.call(0, bind_to(disk()));
    let mut node = Node::boot(&service, &service.deploy("other").credentials);
    let plan = node.bind();
    let calm = node.copy(&plan);
    let fetch = Fetch {
        object: Object::Chunk(ChunkIndex(16)),
        wanted: u64::MAX,
        fragment_bytes: 1024,
        urgent: true,
    };
    std::thread::scope(|scope| {
        let copying = scope.spawn(|| node.copy(&plan));
        for tag in (1..5000).take_while(|_| !copying.is_finished()) {
            rogue.post(tag, Request::Fetch(fetch));
        }
        assert!(copying.join().unwrap() == calm);
    });
}
