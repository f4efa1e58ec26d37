//! The checks that come before the first write, and then the copy.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use lostwax_hal::Disk;
use lostwax_link::{Link, Stopwatch};
use lostwax_store::Size;
use lostwax_stream::{Engine, Service, StartError, Startup, Turn};
use lostwax_wire::{Brief, DiskIdentity, Profile, Rejection, Request, Stage, Stall, State, Status};

use super::{FileDisk, FinishError, Source};
use crate::cli::Bar;
use crate::fleet::DOUBT;
use crate::node_log::sanitize;

/// A hypervisor reports several times a second, and finds a restarted service within three.
const SILENCE_OF_THE_DEAD: Duration = Duration::from_secs(5);

/// How long one replica may take to hear of a hypervisor that has just come to another.
const NEWS_DELAY: Duration = Duration::from_millis(2500);

/// How often a rescue looks for a hypervisor.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

pub struct Rescue<'a> {
    source: &'a Source,
    path: &'a Path,
    disk: FileDisk,
    timeout: Duration,
    service: Service<Link>,
    clock: Stopwatch,
}

impl<'a> Rescue<'a> {
    pub fn new(
        source: &'a Source,
        path: &'a Path,
        disk: FileDisk,
        timeout: Duration,
    ) -> Result<Self, FinishError> {
        let service = lostwax_link::connect(
            &source.services,
            source.payload_bytes,
            source.credentials.clone(),
        );
        let mut service = service.map_err(|cause| FinishError::Network(source.place(), cause))?;
        service.give_up_after(timeout);
        let clock = Stopwatch(Instant::now());
        Ok(Self {
            source,
            path,
            disk,
            timeout,
            service,
            clock,
        })
    }

    /// Returns how many bytes it filled, or `None` if the deployment was complete.
    pub fn run(mut self) -> Result<Option<u64>, FinishError> {
        let Some(brief) = self.check()? else {
            return Ok(None);
        };
        let last_report = self.source.last_report_of_another();
        let disk = brief.bound.clone().ok_or(FinishError::NotStarted)?;
        let mut engine = self.resume(&brief, &disk)?;

        // As at a boot, this clears the error of the hypervisor that failed.
        let machine = self.source.machine;
        self.step(|startup, _| startup.ask(Request::Bind { machine, disk }))?;
        let line = format!(
            "lostwax-images finish is completing {}",
            self.path.display()
        );
        self.service.log(line);

        let filled = self.copy(&mut engine, last_report)?;
        // No hypervisor will run again, so the driver's release may revoke the key. The disk is
        // whole whether or not the service hears this.
        let status = Status {
            stage: Stage::Left,
            ..*engine.status()
        };
        let _ = self.step(|startup, _| startup.ask(Request::Farewell(status)));
        Ok(Some(filled))
    }

    /// The brief of a deployment that is streaming, and that nobody else runs.
    fn check(&mut self) -> Result<Option<Brief>, FinishError> {
        let mut first_asked = None;
        loop {
            let brief = self.step(|startup, _| startup.describe())?;
            let bound = match (brief.state, &brief.bound) {
                (State::Revoked, _) => return Err(FinishError::Revoked),
                (State::New, _) | (_, None) => return Err(FinishError::NotStarted),
                (State::Streaming | State::Complete, Some(bound)) => bound,
            };
            self.check_size(bound)?;
            if brief.state == State::Complete {
                return self.check_whole(bound).map(|()| None);
            }
            let age = brief.report_age_ms;
            let age = age.map_or(Duration::MAX, Duration::from_millis);
            let waited = first_asked.get_or_insert_with(Instant::now).elapsed();
            if age >= SILENCE_OF_THE_DEAD && waited >= NEWS_DELAY {
                return Ok(Some(brief));
            }
            // Even in doubt the age would have grown more, so somebody has reported meanwhile.
            if age.saturating_add(LOOK_INTERVAL) < waited / DOUBT {
                return Err(FinishError::StillRunning);
            }
            thread::sleep(LOOK_INTERVAL);
        }
    }

    fn check_size(&self, bound: &DiskIdentity) -> Result<(), FinishError> {
        match self.disk.info().bytes {
            bytes if bytes == bound.bytes => Ok(()),
            bytes => Err(FinishError::Size {
                path: self.path.into(),
                size: Size(bytes),
                disk: name(bound),
                expected: Size(bound.bytes),
            }),
        }
    }

    fn check_whole(&self, bound: &DiskIdentity) -> Result<(), FinishError> {
        match self.disk.has_partition_table(bound.sector_bytes) {
            Ok(true) => Ok(()),
            Ok(false) => Err(FinishError::CompletedElsewhere(self.path.into())),
            Err(cause) => Err(FinishError::Disk(self.path.into(), cause)),
        }
    }

    /// The engine writes nothing until it has found this deployment's map on the disk.
    fn resume(&mut self, brief: &Brief, bound: &DiskIdentity) -> Result<Engine, FinishError> {
        let brief = Brief {
            profile: Profile::None,
            ..brief.clone()
        };
        let binding = self.step(|startup, _| startup.locate(&brief))?;
        match self.step(|startup, disk| startup.open(binding, disk)) {
            Err(FinishError::Engine(StartError::MapLost(cause))) => Err(FinishError::NoMap {
                path: self.path.into(),
                cause: cause.to_string(),
                disk: name(bound),
            }),
            other => other,
        }
    }

    /// Stops at a report after `last_report`: a hypervisor that had no service may find one.
    fn copy(
        &mut self,
        engine: &mut Engine,
        last_report: Option<SystemTime>,
    ) -> Result<u64, FinishError> {
        engine.rush();
        let (before, total) = (engine.status().filled_bytes, engine.status().total_bytes);
        let mut bar = Bar::default();
        let (mut filled, mut flowed_at) = (before, Instant::now());
        let mut looked_at = Instant::now();
        while !engine.is_complete() {
            if looked_at.elapsed() >= LOOK_INTERVAL {
                if self.source.last_report_of_another() > last_report {
                    return Err(FinishError::StillRunning);
                }
                looked_at = Instant::now();
            }
            engine.poll(&mut self.disk, &mut self.service, &self.clock, Turn::Idle);
            // The engine would try again. But after a failed fdatasync Linux drops the data, and
            // lets the next one succeed.
            if let Some(cause) = self.disk.take_failure() {
                return Err(FinishError::Disk(self.path.into(), cause));
            }
            let orders = self.service.orders();
            if orders.is_some_and(|orders| orders.state == State::Revoked) {
                return Err(FinishError::Revoked);
            }
            let status = *engine.status();
            if status.filled_bytes != filled || status.stall != Some(Stall::Service) {
                (filled, flowed_at) = (status.filled_bytes, Instant::now());
            } else if flowed_at.elapsed() >= self.timeout {
                return Err(FinishError::Stalled(
                    self.source.place(),
                    self.timeout.as_secs(),
                ));
            }
            bar.show(
                "Filling",
                filled.saturating_sub(before),
                Some(total - before),
            );
        }
        Ok(total - before)
    }

    /// Runs one of the engine's steps that wait, and words its failure for this command.
    fn step<T>(
        &mut self,
        step: impl FnOnce(&mut Startup<'_, Link, Stopwatch>, &mut FileDisk) -> Result<T, StartError>,
    ) -> Result<T, FinishError> {
        let (service, clock) = (&mut self.service, &self.clock);
        let outcome = step(&mut Startup { service, clock }, &mut self.disk);
        let failure = self.disk.take_failure();
        let address = self.source.place();
        let rejected = |why| FinishError::Rejected(address.clone(), why);
        outcome.map_err(|error| match (error, failure) {
            (StartError::Disk(_), Some(cause)) => FinishError::Disk(self.path.into(), cause),
            (
                StartError::UnknownDeployment
                | StartError::Unreachable(Some(Rejection::UnknownDeployment)),
                _,
            ) => rejected(
                "does not know this deployment; take LOSTWAX.CFG from the node's latest media",
            ),
            (StartError::Unreachable(Some(Rejection::WrongKey)), _) => {
                rejected("refuses the key; copy LOSTWAX.CFG from the node's media again")
            }
            (StartError::Unreachable(Some(Rejection::Version)), _) => {
                rejected("speaks another protocol version; use the lostwax-images of its release")
            }
            (StartError::Unreachable(_), _) => {
                FinishError::Unreachable(address.clone(), self.timeout.as_secs())
            }
            (other, _) => FinishError::Engine(other),
        })
    }
}

fn name(disk: &DiskIdentity) -> String {
    sanitize(&format!(
        "{} with serial {}, last at {}",
        disk.model, disk.serial, disk.path
    ))
}
