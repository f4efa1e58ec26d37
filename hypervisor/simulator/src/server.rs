//! An image service with one deployment, speaking the real protocol.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use lostwax_wire::multicast::Sharing;
use lostwax_wire::{
    Blob, Brief, Candidate, ChunkIndex, Credentials, DeploymentId, DiskIdentity, Edition,
    FenceStatus, Fetch, Finding, Key, Milestone, Misfit, Moderation, Object, Orders, Plan, Profile,
    Rejection, Reply, Request, Response, State, Status, encode_profile,
};

use crate::{Act, Trace, View};

pub const DEPLOYMENT: DeploymentId = DeploymentId([0xD1; 16]);

pub fn credentials() -> Credentials {
    Credentials {
        deployment: DEPLOYMENT,
        key: Key::new([0x4B; 32]),
    }
}

#[derive(Clone)]
pub struct Server {
    pub state: State,
    pub plan: Plan,
    pub hints: fn(&Candidate) -> bool,
    pub bound: Option<DiskIdentity>,
    pub background_copy: bool,
    pub moderation: Moderation,
    pub released: bool,
    pub resident: bool,
    pub fence: Option<Edition>,
    pub patrol: Option<FenceStatus>,
    /// The answer to the latest fetch of the rules.
    rules: Option<Blob>,
    pub profile: Profile,
    pub profile_object: Option<Blob>,
    /// The node's recording, and whether it has ended.
    pub recording: (Vec<u32>, bool),
    pub hole_pages: Vec<Blob>,
    /// A chunk that is not here is refused.
    pub store: BTreeMap<u64, Blob>,
    /// During this time every datagram is dropped, or answered with the rejection.
    pub outage: Option<(Range<Duration>, Option<Rejection>)>,
    /// How many of a hundred answers are lost.
    pub loss_percent: u8,
    /// Requests that get no answer.
    pub ignores: fn(&Request) -> bool,
    /// The chunk of each fetch.
    pub fetched: Vec<u64>,
    /// Those of them that were urgent.
    pub demanded: Vec<u64>,
    pub status: Status,
    pub log: Vec<String>,
    pub error: Option<String>,
    pub misfit: Option<Misfit>,
    pub findings: Vec<Finding>,
    pub trace: Trace,
    view: &'static View,
}

impl Server {
    pub fn new(view: &'static View, trace: Trace) -> Self {
        Self {
            state: State::New,
            plan: view.plan.clone(),
            hints: |_| true,
            bound: None,
            background_copy: false,
            moderation: Moderation::default(),
            released: false,
            resident: false,
            fence: None,
            patrol: None,
            rules: None,
            profile: Profile::None,
            profile_object: None,
            recording: (Vec::new(), false),
            hole_pages: view.hole_pages.clone(),
            loss_percent: 0,
            demanded: Vec::new(),
            store: view.data.clone(),
            outage: None,
            ignores: |_| false,
            fetched: Vec::new(),
            status: Status::default(),
            log: Vec::new(),
            error: None,
            misfit: None,
            findings: Vec::new(),
            trace,
            view,
        }
    }

    pub fn offer_profile(&mut self, chunks: &[u32]) {
        self.profile = Profile::Fetch;
        self.profile_object = Some(Blob::encode(&encode_profile(chunks)));
    }

    fn fetch(&mut self, fetch: Fetch) -> Vec<Response<'_>> {
        let blob = match fetch.object {
            Object::Holes { page } => self.hole_pages.get(page as usize),
            Object::Profile => self.profile_object.as_ref(),
            Object::Rules { epoch } => {
                let edition = self.fence.as_ref().filter(|it| it.epoch == epoch);
                self.rules = edition.map(|it| Blob::encode(&it.encode().unwrap()));
                self.rules.as_ref()
            }
            Object::Chunk(ChunkIndex(chunk)) => {
                let is_data = self.view.data.contains_key(&chunk);
                assert!(
                    is_data || self.store.contains_key(&chunk),
                    "{chunk} is no data"
                );
                self.fetched.push(chunk);
                self.demanded.extend(fetch.urgent.then_some(chunk));
                self.store.get(&chunk)
            }
        };
        let Some(blob) = blob else {
            return vec![Response::Reply(Reply::Refused("store damaged".into()))];
        };
        let fragments = fetch.fragments(blob.encoding, &blob.bytes).unwrap();
        fragments.map(Response::Fragment).collect()
    }

    pub(crate) fn respond(&mut self, request: Request) -> Vec<Response<'_>> {
        let mut reply = Reply::Done;
        match request {
            _ if (self.ignores)(&request) => return Vec::new(),
            Request::Fetch(fetch) => return self.fetch(fetch),
            Request::Patrol(status) => {
                self.patrol = Some(status);
                let current = self.fence.as_ref().filter(|_| self.state != State::Revoked);
                reply = Reply::Epoch(current.map(|it| it.epoch));
            }
            Request::Describe | Request::DescribeFenced => {
                let kind = if self.resident {
                    Reply::ResidentBrief
                } else {
                    Reply::Brief
                };
                reply = kind(Brief {
                    state: self.state,
                    required_bytes: self.view.disk_bytes,
                    sector_bytes: self.view.sector_bytes,
                    profile: self.profile,
                    report_age_ms: None,
                    bound: self.bound.clone(),
                });
            }
            Request::Bind { disk, .. } if disk.bytes < self.view.disk_bytes => {
                reply = Reply::Refused(format!("{} is too small", disk.serial));
            }
            Request::Bind { disk, .. } => {
                self.bound = Some(disk);
                reply = Reply::Plan(self.plan.clone());
            }
            Request::Record(_) if self.state == State::Revoked => {
                reply = Reply::Refused("revoked".into());
            }
            Request::Record(milestone) => {
                self.trace.borrow_mut().push(Act::Record(milestone));
                self.state = self.state.max(match milestone {
                    Milestone::Streaming => State::Streaming,
                    Milestone::Complete => State::Complete,
                });
            }
            Request::Report(status) => {
                self.status = status;
                reply = Reply::Orders(Orders {
                    state: self.state,
                    background_copy: self.background_copy,
                    leave: self.released && self.state == State::Complete,
                    moderation: self.moderation,
                });
            }
            Request::Offer(candidate) => reply = Reply::Matches((self.hints)(&candidate)),
            Request::Share(_) => reply = Reply::Sharing(Sharing::Off),
            Request::Locate => reply = Reply::Plan(self.plan.clone()),
            Request::Trace {
                start,
                chunks,
                last,
            } => {
                if start as usize == self.recording.0.len() {
                    self.recording.0.extend(chunks);
                    self.recording.1 |= last;
                }
            }
            Request::Farewell(status) => self.status = status,
            Request::Log { text, .. } => self.log.push(text),
            Request::Fail { cause } => self.error = Some(cause),
            Request::Decline { misfit, cause } => {
                (self.error, self.misfit) = (Some(cause), Some(misfit))
            }
            Request::Found { index, finding } => {
                self.findings.truncate(index.into());
                self.findings.push(finding);
            }
            Request::Checked => self.state = State::Revoked,
            Request::Progress { .. }
            | Request::HandOver { .. }
            | Request::Abort { .. }
            | Request::Fit { .. } => reply = Reply::Refused("there is no such transfer".into()),
        }
        vec![Response::Reply(reply)]
    }
}
