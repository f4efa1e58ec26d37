//! The jobs of one deployment.

use std::collections::VecDeque;
use std::time::Instant;

use super::{Job, RequestId, Urgency};

/// Why a job, the new one or an older one, will not be served.
#[derive(Clone, Copy)]
pub enum Loss {
    Repeat,
    Full,
}

pub struct Lane<T> {
    /// The most urgent first, and else the oldest, each with when it was last asked for.
    waiting: VecDeque<(T, Instant)>,
    running: Vec<Option<RequestId>>,
}

impl<T: Job> Lane<T> {
    pub fn new() -> Self {
        Self {
            waiting: VecDeque::new(),
            running: Vec::new(),
        }
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn next_urgency(&self) -> Option<Urgency> {
        self.waiting.front().map(|(job, _)| job.urgency())
    }

    /// With `room` jobs waiting, the last in line is lost.
    pub fn add(&mut self, mut job: T, now: Instant, room: usize) -> Option<Loss> {
        if job.request().is_some() && self.running.contains(&job.request()) {
            return Some(Loss::Repeat);
        }
        let urgency = job.urgency();
        let older = self.waiting.iter().position(|(it, _)| job.replaces(it));
        let mut place = None;
        if let Some((older_job, _)) = older.and_then(|at| self.waiting.remove(at)) {
            place = older.filter(|_| older_job.urgency() == urgency);
            job.inherit(older_job);
        }
        let behind_equals = || self.waiting.partition_point(|it| it.0.urgency() >= urgency);
        let place = place.unwrap_or_else(behind_equals);
        self.waiting.insert(place, (job, now));
        if older.is_some() {
            return Some(Loss::Repeat);
        }
        let overflow = self.waiting.len() > room && self.waiting.pop_back().is_some();
        overflow.then_some(Loss::Full)
    }

    /// Drops the jobs that were last asked for before `horizon`, and counts them.
    pub fn expire(&mut self, horizon: Instant) -> usize {
        let before = self.waiting.len();
        self.waiting.retain(|&(_, asked)| asked >= horizon);
        before - self.waiting.len()
    }

    pub fn start(&mut self) -> Option<T> {
        let (job, _) = self.waiting.pop_front()?;
        self.running.push(job.request());
        if self.waiting.is_empty() {
            self.waiting.shrink_to(8);
        }
        Some(job)
    }

    pub fn finish(&mut self, request: Option<RequestId>) {
        if let Some(at) = self.running.iter().position(|&it| it == request) {
            self.running.swap_remove(at);
        }
    }
}
