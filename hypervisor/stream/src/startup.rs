//! From power-on to a running engine. No guest runs yet, so these steps simply wait.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use lostwax_hal::{Clock, Datagrams, Disk, DiskError};
use lostwax_wire::{
    Brief, CHUNK_BYTES, DeploymentId, DiskIdentity, Errand, Finding, MAX_FINDINGS, MacAddress,
    Memo, Milestone, Misfit, Object, Profile, Rejection, Reply, Request, SLOTS_PER_HOLE_PAGE,
    Stage, State, Status, VERSION, decode_profile,
};

use crate::bitmap::Bitmap;
use crate::layout::{CHUNK, Layout};
use crate::map::{self, FillMap, PageError};
use crate::prefetch::Prefetch;
use crate::record::Recorder;
use crate::{Engine, Found, Service, is_whole, prepare, root_disk};

/// How long the service may be silent before the console says so.
const PATIENCE: Duration = Duration::from_secs(10);

/// How long a service gets to show that it knows a request which older ones do not.
const NOVELTY_PATIENCE: Duration = Duration::from_secs(5);

/// Why a deployment cannot run on this machine.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum StartError {
    #[error("the image service does not know this deployment, so these boot media are stale")]
    UnknownDeployment,
    #[error("the image service does not answer; check that it runs, and its address")]
    Unreachable(Option<Rejection>),
    #[error(
        "the deployment is over or unknown, and a fenced instance never boots without its fence; \
         deploy again, or eject these boot media"
    )]
    FenceOver,
    #[error("{0}")]
    Refused(String),
    #[error("the image service's answer makes no sense; check that it is of the same release")]
    Nonsense,
    #[error("no disk matches the root device hints; the disks are: {found}")]
    NoDiskMatches { found: String },
    #[error("this deployment's disk, {disk}, is gone; the disks are: {found}")]
    DiskGone { disk: String, found: String },
    #[error(
        "the fill map cannot be used, because {0}. Starting again would overwrite what the \
         instance wrote: rebuild it to do that on purpose"
    )]
    MapLost(PageError),
    #[error(transparent)]
    Disk(#[from] DiskError),
}

/// A deployment that is bound to a disk, to which nothing has been written yet.
pub struct Binding {
    /// Which of the disks it is.
    pub disk: usize,
    pub identity: DiskIdentity,
    layout: Layout,
    state: State,
    profile: Profile,
}

impl Binding {
    /// The heap that the engine's four bitmaps, a commit's snapshot and a boot profile take.
    pub fn bitmap_bytes(&self) -> usize {
        5 * map::pages_for(self.layout.slots()) * map::PAGE_BYTES + 3 * CHUNK_BYTES
    }

    /// What a resident hypervisor keeps once it has [opened](Startup::open) this.
    pub fn memo(&self, deployment: DeploymentId) -> Memo {
        Memo {
            deployment,
            disk: self.identity.clone(),
            plan: Some(self.layout.plan().clone()),
        }
    }
}

/// What a node was booted for.
pub enum Summons {
    Deployment(Brief),
    Transfer(Errand),
}

/// The steps, in order: [`describe`](Self::describe), [`bind`](Self::bind), [`open`](Self::open).
pub struct Startup<'a, T, C> {
    pub service: &'a mut Service<T>,
    pub clock: &'a C,
}

impl<T: Datagrams, C: Clock> Startup<'_, T, C> {
    pub fn describe(&mut self) -> Result<Brief, StartError> {
        match self.summons()? {
            Summons::Deployment(brief) => Ok(brief),
            Summons::Transfer(_) => Err(StartError::Nonsense),
        }
    }

    /// The same, for a node that may have been booted for a transfer.
    pub fn summons(&mut self) -> Result<Summons, StartError> {
        if !self.service.is_fenced() {
            return self.summons_by(Request::Describe);
        }
        let summons = self.summons_by(Request::DescribeFenced)?;
        match &summons {
            Summons::Deployment(brief) if brief.state == State::Revoked => {
                Err(StartError::FenceOver)
            }
            Summons::Deployment(_) if !self.service.is_resident => Err(StartError::Nonsense),
            _ => self.await_rules().map(|()| summons),
        }
    }

    fn await_rules(&mut self) -> Result<(), StartError> {
        self.wait(|service| match &service.patrol {
            Some(patrol) if patrol.is_over() => Some(Err(StartError::FenceOver)),
            Some(patrol) if !patrol.has_rules() => None,
            _ => Some(Ok(())),
        })?
    }

    fn summons_by(&mut self, request: Request) -> Result<Summons, StartError> {
        let (brief, is_resident) = match self.ask(request)? {
            Reply::Errand(errand) => {
                self.service.errands.offer(Some(errand));
                let errand = self.service.take_errand().ok_or(StartError::Nonsense)?;
                return Ok(Summons::Transfer(errand));
            }
            Reply::Brief(brief) => (brief, false),
            Reply::ResidentBrief(brief) => (brief, true),
            _ => return Err(StartError::Nonsense),
        };
        self.service.is_resident = is_resident;
        Ok(Summons::Deployment(brief))
    }

    /// Takes steps that end with [`StartError::Unreachable`] if the service is silent for this long.
    pub fn within<R>(&mut self, silence: Duration, steps: impl FnOnce(&mut Self) -> R) -> R {
        let before = self.service.time_limit.replace(silence);
        let result = steps(self);
        self.service.time_limit = before;
        result
    }

    /// Records the end of a copy that the service has missed, and corrects `brief`.
    ///
    /// A node with a memo may have booted its whole disk meanwhile. The map partition has then been
    /// the guest's, so [`open`](Self::open) must neither rely on it nor write to it.
    pub fn catch_up(
        &mut self,
        brief: &mut Brief,
        memo: &Memo,
        disk: &mut dyn Disk,
    ) -> Result<(), StartError> {
        if brief.state == State::Streaming && is_whole(disk, memo) == Ok(true) {
            self.ask(Request::Record(Milestone::Complete))?;
            brief.state = State::Complete;
        }
        Ok(())
    }

    /// Picks the root disk and has the service fit the view to it.
    pub fn bind(
        &mut self,
        brief: &Brief,
        machine: MacAddress,
        disks: &[Found],
    ) -> Result<Binding, StartError> {
        let offer = |candidate| match self.ask(Request::Offer(candidate))? {
            Reply::Matches(matches) => Ok(matches),
            _ => Err(StartError::Nonsense),
        };
        let (index, disk) = root_disk::choose(disks, brief, offer)?;
        let identity = disk.clone();
        self.lay_out(Request::Bind { machine, disk }, brief, index, identity)
    }

    /// In place of [`bind`](Self::bind), where there is nothing to choose: this is disk 0.
    pub fn bind_only(
        &mut self,
        brief: &Brief,
        machine: MacAddress,
        disk: DiskIdentity,
    ) -> Result<Binding, StartError> {
        let identity = disk.clone();
        self.lay_out(Request::Bind { machine, disk }, brief, 0, identity)
    }

    /// In place of [`bind`](Self::bind), for a rescue: the binding of an earlier boot, as disk 0.
    pub fn locate(&mut self, brief: &Brief) -> Result<Binding, StartError> {
        let bound = brief.bound.as_ref().ok_or(StartError::Nonsense)?;
        self.lay_out(Request::Locate, brief, 0, bound.clone())
    }

    fn lay_out(
        &mut self,
        request: Request,
        brief: &Brief,
        disk: usize,
        identity: DiskIdentity,
    ) -> Result<Binding, StartError> {
        let Reply::Plan(plan) = self.ask(request)? else {
            return Err(StartError::Nonsense);
        };
        Ok(Binding {
            disk,
            layout: Layout::new(plan, identity.bytes).ok_or(StartError::Nonsense)?,
            identity,
            state: brief.state,
            profile: brief.profile,
        })
    }

    /// Starts the deployment on the disk, or resumes it. This is the first step that writes.
    pub fn open(&mut self, binding: Binding, disk: &mut dyn Disk) -> Result<Engine, StartError> {
        let Binding {
            layout,
            state,
            profile,
            ..
        } = binding;
        let holes = self.fetch_holes(layout.slots())?;
        let mut map = FillMap::new(self.service.deployment(), layout.slots(), holes);
        match state {
            State::New => {
                prepare::begin(&mut map, &layout, disk)?;
                self.ask(Request::Record(Milestone::Streaming))?;
            }
            State::Streaming => {
                prepare::resume(&mut map, &layout, disk)?;
                let mib = (map.filled_slots() * CHUNK) >> 20;
                log::info!("resuming with {mib} MiB already on the disk");
            }
            State::Complete | State::Revoked => return Err(StartError::Nonsense),
        }
        let mut engine = Engine::new(layout, map);
        match profile {
            Profile::Record if state == State::New => {
                engine.recorder = Some(Recorder::new(&engine.layout));
            }
            Profile::Fetch => engine.prefetch = self.fetch_profile(&engine.layout)?,
            Profile::Record | Profile::None => {}
        }
        Ok(engine)
    }

    /// Tells the service why the hypervisor has stopped.
    pub fn fail(&mut self, cause: String) -> Result<(), StartError> {
        self.wait(|service| service.is_log_sent().then_some(()))?;
        self.ask(Request::Fail { cause }).map(drop)
    }

    /// The same, when the machine is to blame.
    pub fn decline(&mut self, misfit: Misfit, cause: String) -> Result<(), StartError> {
        self.wait(|service| service.is_log_sent().then_some(()))?;
        let request = Request::Decline {
            misfit,
            cause: cause.clone(),
        };
        match self.within(NOVELTY_PATIENCE, |startup| startup.ask(request)) {
            Err(StartError::Unreachable(_)) => self.fail(cause),
            other => other.map(drop),
        }
    }

    /// Hands in a check's report. Of one that is too long, the fatal findings are kept.
    pub fn hand_in(&mut self, mut findings: Vec<Finding>) -> Result<(), StartError> {
        if findings.len() > MAX_FINDINGS {
            findings.sort_by_key(|finding| !finding.is_fatal());
        }
        for (index, finding) in (0..MAX_FINDINGS as u8).zip(findings) {
            self.ask(Request::Found { index, finding })?;
        }
        self.ask(Request::Checked).map(drop)
    }

    /// Tells the service that a complete deployment boots without the hypervisor.
    pub fn farewell(&mut self) -> Result<(), StartError> {
        self.wait(|service| service.is_log_sent().then_some(()))?;
        let status = Status {
            stage: Stage::Left,
            ..Status::default()
        };
        self.ask(Request::Farewell(status)).map(drop)
    }

    fn fetch_holes(&mut self, slots: u64) -> Result<Bitmap, StartError> {
        let mut holes = Bitmap::new(slots);
        let pages = holes.words.chunks_mut((SLOTS_PER_HOLE_PAGE / 64) as usize);
        for (page, words) in (0..).zip(pages) {
            let bytes = self.fetch(Object::Holes { page })?;
            let bytes = bytes.ok_or(StartError::Nonsense)?;
            for (word, bytes) in words.iter_mut().zip(bytes.as_chunks().0) {
                *word = u64::from_le_bytes(*bytes);
            }
        }
        Ok(holes)
    }

    /// A profile affects nothing but speed, so one that does not decode is as good as none.
    fn fetch_profile(&mut self, layout: &Layout) -> Result<Prefetch, StartError> {
        let bytes = self.fetch(Object::Profile)?;
        let prefetch = bytes.map(|bytes| Prefetch::new(decode_profile(&bytes), layout));
        Ok(prefetch.unwrap_or_default())
    }

    /// Yields `None` for an object that does not decode.
    fn fetch(&mut self, object: Object) -> Result<Option<Box<[u8; CHUNK_BYTES]>>, StartError> {
        self.service.fetch(object, true);
        let (_, blob) = self.wait(Service::take_fetched)?;
        let mut bytes: Box<[u8; CHUNK_BYTES]> = vec![0; CHUNK_BYTES].try_into().expect("its size");
        Ok(blob.decode(&mut bytes).is_ok().then_some(bytes))
    }

    /// Makes a request, and waits for its reply.
    pub fn ask(&mut self, request: Request) -> Result<Reply, StartError> {
        let tag = self.service.call(request);
        match self.wait(|service| service.take_reply(tag))? {
            Reply::Refused(reason) => Err(StartError::Refused(reason)),
            reply => Ok(reply),
        }
    }

    /// Waits through any outage, since a node that gave up would need an operator to restart it.
    fn wait<R>(
        &mut self,
        mut ready: impl FnMut(&mut Service<T>) -> Option<R>,
    ) -> Result<R, StartError> {
        let mut told = None;
        loop {
            let now = self.clock.now();
            self.service.receive(now);
            self.service.transmit(now);
            if let Some(result) = ready(self.service) {
                return Ok(result);
            }
            let rejection = self.service.rejection();
            let silence = self.service.silence();
            if self
                .service
                .time_limit
                .is_some_and(|limit| silence >= limit)
            {
                return Err(StartError::Unreachable(rejection));
            }
            // A rejection that has just been cured leaves an old request, and that is no news.
            let known = told.is_some() && (rejection.is_none() || told == Some(rejection));
            if silence < PATIENCE || known {
                continue;
            }
            told = Some(rejection);
            match rejection {
                Some(Rejection::UnknownDeployment) if self.service.is_fenced() => {
                    return Err(StartError::FenceOver);
                }
                Some(Rejection::UnknownDeployment) => return Err(StartError::UnknownDeployment),
                Some(Rejection::WrongKey) => log::error!(
                    "the image service refused the key on the boot media; deploy again to make \
                     new media"
                ),
                Some(Rejection::Version) => log::error!(
                    "the image service does not speak protocol version {VERSION}; upgrade it"
                ),
                Some(Rejection::UnknownSession) | None => log::error!(
                    "cannot reach the image service; check that it runs, and the management \
                     network's link and addresses. Still trying"
                ),
            }
        }
    }
}
