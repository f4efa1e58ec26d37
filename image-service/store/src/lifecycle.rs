//! A deployment's state machine. Every step may be repeated, and none goes back.

use lostwax_wire::{Milestone, Orders, State};
use serde::{Deserialize, Serialize};

use crate::policy::GivenModeration;
use crate::{Binding, PolicyChange};

/// A step that the deployment's state does not allow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum OutOfOrder {
    #[error("the deployment is revoked; create a new one")]
    Revoked,
    #[error("the deployment is not bound to a disk yet; boot its node first")]
    Unbound,
    #[error("the deployment has not started streaming; boot its node first")]
    NotStreaming,
    #[error("the deployment is not complete; wait until its disk is filled")]
    Incomplete,
}

/// All that can change about a deployment and must survive a crash.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lifecycle {
    state: State,
    binding: Option<Binding>,
    completed: bool,
    released: bool,
    left: bool,
    error: Option<String>,
    background_copy: bool,
    #[serde(default)]
    boot_profile: bool,
    #[serde(default)]
    moderation: GivenModeration,
}

impl Lifecycle {
    pub(crate) fn new(policy: &PolicyChange) -> Self {
        let mut new = Self {
            state: State::New,
            binding: None,
            completed: false,
            released: false,
            left: false,
            error: None,
            background_copy: true,
            boot_profile: true,
            moderation: GivenModeration::default(),
        };
        new.apply(policy);
        new
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn binding(&self) -> Option<&Binding> {
        self.binding.as_ref()
    }

    /// Whether the disk was filled, be the deployment revoked since or not.
    pub fn completed(&self) -> bool {
        self.completed
    }

    /// Whether the disk has become the node's boot device.
    pub fn released(&self) -> bool {
        self.released
    }

    /// Whether the hypervisor has said farewell.
    pub fn left(&self) -> bool {
        self.left
    }

    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    /// Whether a boot uses its image's profile, or records one.
    pub fn boot_profile(&self) -> bool {
        self.boot_profile
    }

    pub fn orders(&self) -> Orders {
        Orders {
            state: self.state,
            background_copy: self.background_copy,
            leave: self.released,
            moderation: self.moderation.with_defaults(),
        }
    }

    pub fn ensure_alive(&self) -> Result<(), OutOfOrder> {
        match self.state {
            State::Revoked => Err(OutOfOrder::Revoked),
            _ => Ok(()),
        }
    }

    /// Notes the binding of the deployment's view, and clears the error of an earlier boot.
    pub fn bind(&mut self, binding: &Binding) -> Result<(), OutOfOrder> {
        self.ensure_alive()?;
        self.binding.get_or_insert_with(|| binding.clone());
        self.error = None;
        Ok(())
    }

    pub fn reach(&mut self, milestone: Milestone) -> Result<(), OutOfOrder> {
        self.ensure_alive()?;
        match (milestone, self.state) {
            _ if self.binding.is_none() => return Err(OutOfOrder::Unbound),
            (Milestone::Streaming, state) => self.state = state.max(State::Streaming),
            (Milestone::Complete, State::New) => return Err(OutOfOrder::NotStreaming),
            (Milestone::Complete, _) => (self.state, self.completed) = (State::Complete, true),
        }
        Ok(())
    }

    pub fn fail(&mut self, cause: &str) -> Result<(), OutOfOrder> {
        self.ensure_alive()?;
        self.error = Some(cause.into());
        Ok(())
    }

    pub fn adjust(&mut self, change: &PolicyChange) -> Result<(), OutOfOrder> {
        self.ensure_alive()?;
        self.apply(change);
        Ok(())
    }

    pub fn release(&mut self) -> Result<(), OutOfOrder> {
        if !self.completed {
            self.ensure_alive()?;
            return Err(OutOfOrder::Incomplete);
        }
        self.released = true;
        self.retire_if_done();
        Ok(())
    }

    pub fn farewell(&mut self) -> Result<(), OutOfOrder> {
        match self.state {
            State::New | State::Streaming => return Err(OutOfOrder::Incomplete),
            State::Complete => self.left = true,
            State::Revoked => {}
        }
        self.retire_if_done();
        Ok(())
    }

    pub fn revoke(&mut self) {
        self.state = State::Revoked;
    }

    fn apply(&mut self, change: &PolicyChange) {
        self.background_copy = change.background_copy.unwrap_or(self.background_copy);
        self.boot_profile = change.boot_profile.unwrap_or(self.boot_profile);
        self.moderation.apply(&change.moderation);
    }

    fn retire_if_done(&mut self) {
        if self.released && self.left {
            self.revoke();
        }
    }
}
