//! The multicast scheduler, against members that keep to no rule.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lostwax_wire::multicast::{Ask, Asker, Scheduler, Shape, Sharing};
use lostwax_wire::{ChunkIndex, DeploymentId, SessionId, Tag};

const MS: Duration = Duration::from_millis(1);
const GROUP: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(239, 0, 0, 1), 7472);
const SHAPE: Shape = Shape {
    fragment_bytes: 1420,
    chunks: 8,
};

/// Nodes 0 to 9 deploy one image, and 10 to 19 another. Each view has its own chunk `1000 + node`.
struct Question {
    node: u8,
    tag: Tag,
    answers: Mutex<Vec<Sharing>>,
}

impl Asker for Question {
    fn deployment(&self) -> DeploymentId {
        DeploymentId([self.node; 16])
    }

    fn image(&self) -> [u8; 32] {
        [self.node / 10; 32]
    }

    fn request(&self) -> (SessionId, Tag) {
        (SessionId(0), self.tag)
    }

    fn shares(&self, chunk: ChunkIndex) -> bool {
        chunk.0 != 1000 + u64::from(self.node)
    }

    fn answer(&self, answer: Sharing) {
        self.answers.lock().unwrap().push(answer);
    }

    fn repeat_answer(&self) {
        self.answers.lock().unwrap().extend_from_within(..);
    }
}

impl Question {
    fn answers(&self) -> Vec<Sharing> {
        self.answers.lock().unwrap().clone()
    }
}

struct Service {
    scheduler: Scheduler<Question>,
    now: Duration,
    tag: u64,
}

impl Service {
    fn new() -> Self {
        Self {
            scheduler: Scheduler::new([GROUP]),
            now: Duration::ZERO,
            tag: 0,
        }
    }

    fn ask_as(&mut self, node: u8, shape: Shape, wants: &[u64]) -> Arc<Question> {
        self.tag += 1;
        let (tag, answers) = (Tag(self.tag), Mutex::default());
        let question = Arc::new(Question { node, tag, answers });
        let ask = Ask {
            shape,
            group: Some(GROUP),
            wants: wants.iter().copied().map(ChunkIndex).collect(),
            taken: 0,
        };
        self.scheduler.ask(self.now, question.clone(), &ask);
        question
    }

    fn ask(&mut self, node: u8, wants: &[u64]) -> Arc<Question> {
        self.ask_as(node, SHAPE, wants)
    }

    /// The nodes and chunks of the batch that is due a millisecond later.
    fn batch(&mut self) -> Option<(Vec<u8>, Vec<u64>)> {
        self.now += MS;
        let order = self.scheduler.poll(self.now).pop()?;
        let nodes = order.askers.iter().map(|it| it.node).collect();
        Some((nodes, order.chunks.iter().map(|it| it.0).collect()))
    }
}

#[test]
fn a_batch_has_only_chunks_that_two_want_and_that_every_view_has_from_the_image() {
    let mut service = Service::new();
    service.ask(0, &[1, 1, 2, 3, 1000, 1002]);
    service.ask(1, &[2, 4, 1000, 1002]);
    service.ask(2, &[3]);
    assert_eq!(service.batch(), Some((vec![0, 1, 2], vec![2, 3])));
}

#[test]
fn another_image_or_shape_is_no_company_and_needs_an_address_of_its_own() {
    let mut service = Service::new();
    let shape = |fragment_bytes, chunks| Shape {
        fragment_bytes,
        chunks,
    };
    let unsound = [shape(0, 8), shape(9000, 8), shape(1420, 0), shape(1420, 9)];
    for shapes in unsound
        .map(|it| [it; 2])
        .into_iter()
        .chain([[SHAPE, shape(1420, 1)]])
    {
        let questions = [0, 1].map(|n| service.ask_as(n, shapes[usize::from(n)], &[1]));
        let stranger = service.ask(10, &[1]);
        assert_eq!(service.batch(), None);
        assert_eq!(stranger.answers(), [Sharing::Alone]);
        assert!(questions.iter().all(|it| it.answers() == [Sharing::Alone]));
    }

    let questions = [0, 1, 10, 11].map(|node| service.ask(node, &[1]));
    assert_eq!(service.batch(), Some((vec![0, 1], vec![1])));
    assert_eq!(questions[3].answers(), [Sharing::Alone]);
    service.ask(0, &[]);
    _ = [10, 11].map(|node| service.ask(node, &[1]));
    assert_eq!(service.batch(), Some((vec![10, 11], vec![1])));
}

#[test]
fn a_repeated_request_gets_its_answer_again_and_an_overtaken_one_nothing() {
    let mut service = Service::new();
    service.tag = 5;
    let first = service.ask(0, &[1]);
    service.batch();
    for tag in [5, 4] {
        service.tag = tag;
        let again = service.ask(0, &[1]);
        service.batch();
        assert_eq!((first.answers().len(), again.answers().len()), (2, 0));
    }
}

/// The share of a minute that node 0 spends waiting as a member, if each node asks this many
/// milliseconds after its last answer.
fn share_of_waiting(delays: &[u32]) -> f64 {
    let mut service = Service::new();
    let mut due = vec![Duration::ZERO; delays.len()];
    let mut questions: Vec<Option<Arc<Question>>> = vec![None; delays.len()];
    let (mut is_member, mut waited) = (false, 0);
    for _ in 0..60_000 {
        for (node, question) in questions.iter_mut().enumerate() {
            if question.is_none() && service.now >= due[node] {
                *question = Some(service.ask(node as u8, &[1, 2, 3, 4, 5, 6, 7, 8]));
            }
        }
        let (served, _) = service.batch().unwrap_or_default();
        waited += u32::from(is_member && questions[0].is_some());
        for (node, question) in questions.iter_mut().enumerate() {
            let is_served = served.contains(&(node as u8));
            if question
                .take_if(|it| is_served || !it.answers().is_empty())
                .is_some()
            {
                due[node] = service.now + MS * if is_served { delays[node] } else { 250 };
                is_member = if node == 0 { is_served } else { is_member };
            }
        }
    }
    f64::from(waited) / 60_000.0
}

#[test]
fn members_that_dawdle_cannot_keep_another_waiting_for_long_however_many_they_are() {
    for dawdle in [50, 200, 450, 900] {
        let few = share_of_waiting(&[20, 20, 20, dawdle]);
        let most = share_of_waiting(&[20, dawdle, dawdle, dawdle]);
        assert!(few < 0.6 && most < 0.6, "{dawdle}: {few}, {most}");
    }
    assert!(share_of_waiting(&[20, 20, 20, 450]) < 0.15);
}

#[test]
fn a_member_that_hurries_gets_nobody_left_behind() {
    let mut service = Service::new();
    for _ in 0..50 {
        _ = [0, 1, 2].map(|node| service.ask(node, &[1]));
        assert!(service.batch().is_some_and(|(nodes, _)| nodes.len() == 3));
        service.ask(0, &[1]);
        assert!((0..100).all(|_| service.batch().is_none()));
    }
    assert_eq!(service.scheduler.census().stragglers, 0);
}
