//! A resident hypervisor's side of the conversation, once the disk needs it no more.

use core::time::Duration;

use lostwax_hal::Datagrams;
use lostwax_wire::{Milestone, Rejection, Request, Stage, State, Status, Tag};

use crate::Service;
use crate::finish::Phase;
use crate::patrol::Patrol;

/// Shorter than the silence at which the service knocks, so that each knock is answered.
const REPORT_INTERVAL: Duration = Duration::from_secs(3);

/// A service that has owed an answer for this long may never knock, and another must be looked for.
const DOUBT: Duration = Duration::from_secs(2);

/// Any frame wakes the host. More of them than this in a second cost the guest more than polling.
const MAX_ALARMS: u32 = 100;
const ALARM_WINDOW: Duration = Duration::from_secs(1);
const FLOOD_PAUSE: Duration = Duration::from_secs(10);

/// Answers for the hypervisor's status, and waits for the order to leave. It has no disk.
///
/// The host polls it now and then, or only when a frame arrives if it [may sleep](Self::may_sleep).
pub struct Vigil {
    status: Status,
    phase: Phase,
    recording: Option<Tag>,
    /// When the current window began, and the alarms in it.
    alarms: (Duration, u32),
    flooded_until: Duration,
}

impl Vigil {
    pub fn new(status: Status) -> Self {
        Self {
            status: Status {
                stall: None,
                ..status
            },
            phase: Phase::Complete,
            recording: None,
            alarms: (Duration::ZERO, 0),
            flooded_until: Duration::ZERO,
        }
    }

    /// What it reports. The host fills in the stage up to [`Stage::Os`], CPUs, memory and exits.
    pub fn status(&mut self) -> &mut Status {
        &mut self.status
    }

    /// Whether we were told to leave.
    pub fn is_released(&self) -> bool {
        self.phase.is_released()
    }

    /// As [`Engine::bid_farewell`](crate::Engine::bid_farewell).
    pub fn bid_farewell(&mut self, stage: Stage) {
        self.phase.bid_farewell(stage);
    }

    pub fn is_dismissed(&self) -> bool {
        matches!(self.phase, Phase::Dismissed)
    }

    /// Counts a frame that has woken the host.
    pub fn woken(&mut self, now: Duration) {
        self.alarms = match self.alarms {
            (since, count) if now < since + ALARM_WINDOW => (since, count + 1),
            _ => (now, 1),
        };
        if self.alarms.1 > MAX_ALARMS {
            self.flooded_until = now + FLOOD_PAUSE;
        }
    }

    /// Does a bounded slice of work.
    pub fn poll(&mut self, service: &mut Service<impl Datagrams>, now: Duration) {
        if self.status.stage == Stage::Os {
            self.status.stage = Stage::Resident;
            service.hasten_report();
        }
        service.receive(now);
        if let Some(orders) = service.orders() {
            // The power failed just before the copy's last word, and this boot had no service.
            if orders.state == State::Streaming && self.recording.is_none() {
                self.recording = Some(service.call(Request::Record(Milestone::Complete)));
            }
            // Leaving would lift the fence.
            let is_told = (orders.leave || orders.state == State::Revoked) && !service.is_fenced();
            if is_told && !self.is_released() {
                self.phase = Phase::Released;
            }
        }
        self.phase.advance_with_service(now, service, self.status);
        if !self.phase.is_farewell_sent() {
            service.report_every(REPORT_INTERVAL, now, self.status);
        }
        service.transmit(now);
    }

    /// Whether it needs no poll before the next frame: the service knows that it must knock, or
    /// has forgotten us. That is no order to leave, since anyone can say it, and so does a service
    /// that was started on the wrong store.
    pub fn may_sleep(&self, service: &Service<impl Datagrams>, now: Duration) -> bool {
        let will_knock = service.knows_us_resident()
            && service.silence() < DOUBT
            && !service.patrol.as_ref().is_some_and(Patrol::is_busy);
        let is_forgotten = service.rejection() == Some(Rejection::UnknownDeployment);
        !self.is_released()
            && (will_knock || is_forgotten)
            && !service.has_backlog()
            && now >= self.flooded_until
    }
}
