//! Which of its image services a node talks to, and when it tries the next.

use core::time::Duration;

use crate::{DeploymentId, Rejection};

/// How many replicas of the image service a node can know.
pub const MAX_SERVICES: usize = 4;

/// How long a service may say nothing authentic. That leaves time for two ARP requests.
const SILENCE: Duration = Duration::from_secs(2);

/// The same for one that rejects the handshake. It is not zero, because anyone can forge that.
const SILENCE_AFTER_REJECTION: Duration = Duration::from_millis(500);

/// How long a service that does talk may refuse or ignore a request. It doubles with each service
/// that has done so: if all are merely slow, a node that kept moving would never get its answer.
const NEGLECT: Duration = Duration::from_secs(4);
const MAX_DOUBLINGS: u32 = 3;

/// The most that the time between two polls counts for. A node that rarely polls has rarely asked.
const LONGEST_STEP: Duration = Duration::from_millis(500);

/// How long one request has gone without a part of its answer.
#[derive(Default)]
pub(crate) struct Wait {
    here: Duration,
    neglected_by: u32,
}

impl Wait {
    pub fn lengthen(&mut self, step: Duration) {
        self.here += step;
    }

    pub fn is_too_long(&self) -> bool {
        self.here >= NEGLECT * (1 << self.neglected_by.min(MAX_DOUBLINGS))
    }

    pub fn restart(&mut self) {
        self.here = Duration::ZERO;
    }

    pub fn move_on(&mut self, fault: Fault) {
        self.restart();
        if fault == Fault::Neglect {
            self.neglected_by = self.neglected_by.saturating_add(1);
        }
    }
}

/// Why a service is left.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    Silence,
    Neglect,
}

pub(crate) struct Failover {
    services: usize,
    current: usize,
    polled: Duration,
    unheard: Duration,
    /// The current service's last rejection, since the node turned to it or heard from it.
    rejection: Option<Rejection>,
    /// What each service said when it was last asked. An authentic answer overrules them all.
    verdicts: [Option<Rejection>; MAX_SERVICES],
    /// The last service that was heard, and why it was left.
    last_heard: Option<(usize, Option<Fault>)>,
}

impl Failover {
    /// Ids are random, so they spread the nodes evenly.
    pub fn new(services: usize, DeploymentId([.., a, b, c, d]): DeploymentId) -> Self {
        let services = services.clamp(1, MAX_SERVICES);
        Self {
            services,
            current: u32::from_be_bytes([a, b, c, d]) as usize % services,
            polled: Duration::ZERO,
            unheard: Duration::ZERO,
            rejection: None,
            verdicts: [None; MAX_SERVICES],
            last_heard: None,
        }
    }

    pub fn current(&self) -> usize {
        self.current
    }

    pub fn start_at(&mut self, service: usize) {
        self.current = service % self.services;
    }

    /// Returns how much time counts as having passed since the last poll.
    pub fn poll(&mut self, now: Duration, was_waiting: bool) -> Duration {
        let step = now.saturating_sub(self.polled).min(LONGEST_STEP);
        self.polled = now;
        if was_waiting {
            self.unheard += step;
        }
        step
    }

    /// Turns to the next service, if there is a reason to.
    pub fn move_on(&mut self, is_neglected: bool) -> Option<Fault> {
        let limit = match self.rejection {
            None | Some(Rejection::UnknownSession) => SILENCE,
            Some(_) => SILENCE_AFTER_REJECTION,
        };
        let fault = match () {
            () if self.services == 1 => return None,
            () if self.unheard >= limit => Fault::Silence,
            () if is_neglected => Fault::Neglect,
            () => return None,
        };
        if let Some((_, why)) = &mut self.last_heard {
            why.get_or_insert(fault);
        }
        self.verdicts[self.current] = self.rejection.take();
        self.current = (self.current + 1) % self.services;
        self.unheard = Duration::ZERO;
        Some(fault)
    }

    /// The current service has said something authentic.
    pub fn heard(&mut self) {
        (self.unheard, self.rejection) = (Duration::ZERO, None);
        self.verdicts = [None; MAX_SERVICES];
        if let Some((before, Some(fault))) = self.last_heard.replace((self.current, None))
            && before != self.current
        {
            let what = match fault {
                Fault::Silence => "has stopped answering",
                Fault::Neglect => "does not serve what it is asked for",
            };
            let (before, now, all) = (before + 1, self.current + 1, self.services);
            log::warn!("image service {before} of {all} {what}; going on with service {now}");
        }
    }

    pub fn rejected(&mut self, rejection: Rejection) {
        self.rejection = Some(rejection);
        self.verdicts[self.current] = Some(rejection);
    }

    pub fn is_rejected(&self) -> bool {
        self.rejection.is_some()
    }

    /// "Unknown deployment" ends a boot, so it takes the word of every service.
    pub fn verdict(&self) -> Option<Rejection> {
        let unknown = Some(Rejection::UnknownDeployment);
        let verdicts = self.verdicts[..self.services].iter().copied();
        let mut others = verdicts.filter(|&verdict| verdict != unknown).peekable();
        match others.peek() {
            None => unknown,
            Some(_) => others.flatten().next(),
        }
    }
}
