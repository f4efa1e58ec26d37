//! A deployment's state machine. Every step may be repeated, and none goes back.

use std::net::SocketAddr;

use lostwax_wire::{Edition, Finding, Milestone, Misfit, Orders, State, TransferId, Verdict};
use serde::{Deserialize, Serialize};

use crate::check::CheckReport;
use crate::policy::GivenModeration;
use crate::transfer::Ties;
use crate::{Binding, Policy, PolicyChange, Tie};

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
    #[error("the node has booted with the policy vanish; deploy again to make it resident")]
    TooLateToReside,
    #[error("the deployment is a check, and has no image; boot its node with `mode = check`")]
    Check,
    #[error("the deployment has an image, and takes no report; create a check for `mode = check`")]
    NoCheck,
    #[error("the report is empty, too long or has a gap; boot the node again")]
    Report,
    #[error("the deployment has no such part in this transfer")]
    Stranger,
    #[error("the transfer is no dry run")]
    NoDryRun,
    #[error("the node has sent its disk, and has nothing more to do; power it off")]
    Delivered,
    #[error(
        "the record of the deployment's open transfer is lost, so it is not known which node has \
         the instance; find that out, and revoke the deployments of both"
    )]
    InDoubt,
    #[error("a transfer of the deployment has just begun; try again")]
    InTransfer,
    #[error("the deployment has no fence, and cannot be given one; deploy again with one")]
    NoFence,
    #[error("the deployment is fenced, so its hypervisor cannot leave; revoke it, or deploy again")]
    Fenced,
    #[error(
        "the deployment is fenced, and only a hypervisor that keeps its fence may have it; boot \
         media that say `fence = yes`, with a lostwax.efi that knows that setting"
    )]
    Unguarded,
}

/// What a deployment's error is due to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ErrorKind {
    /// The hardware was refused before the deployment had started, so its disks are as they were.
    Unsupported,
    /// No disk suits the image and the hints.
    Disk,
    #[default]
    Fault,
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
    #[serde(default)]
    policy: Policy,
    #[serde(default)]
    creator: Option<String>,
    #[serde(default)]
    error_kind: ErrorKind,
    #[serde(default)]
    residence: Option<SocketAddr>,
    #[serde(default)]
    check: Option<CheckReport>,
    #[serde(default)]
    pub(crate) ties: Ties,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) fence: Option<Edition>,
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
            policy: Policy::default(),
            creator: None,
            error_kind: ErrorKind::default(),
            residence: None,
            check: None,
            ties: Ties::default(),
            fence: None,
        };
        new.apply(policy);
        new
    }

    pub(crate) fn of_check(creator: Option<String>) -> Self {
        Self {
            creator,
            check: Some(CheckReport::default()),
            ..Self::new(&PolicyChange::default())
        }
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

    pub fn error_kind(&self) -> Option<ErrorKind> {
        self.error.as_ref().map(|_| self.error_kind)
    }

    pub fn policy(&self) -> Policy {
        self.policy
    }

    pub fn fence(&self) -> Option<&Edition> {
        self.fence.as_ref()
    }

    /// Who looks after it, in their own words.
    pub fn creator(&self) -> Option<&str> {
        self.creator.as_deref()
    }

    /// Where a sleeping hypervisor is woken, until it says farewell.
    pub fn residence(&self) -> Option<SocketAddr> {
        self.residence
    }

    pub fn is_check(&self) -> bool {
        self.check.is_some()
    }

    /// A check's report, once it is whole.
    pub fn findings(&self) -> Option<&[Finding]> {
        self.check.as_ref()?.whole()
    }

    pub fn latest_tie(&self) -> Option<&Tie> {
        self.ties.latest()
    }

    pub fn open_tie(&self) -> Option<&Tie> {
        self.latest_tie().filter(|tie| tie.verdict == Verdict::Open)
    }

    /// Its part in this transfer, unless that is long ago.
    pub fn tie(&self, transfer: TransferId) -> Option<&Tie> {
        self.ties.find(transfer)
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
        // A node repeats the refusal of its `Bind` as the reason why it has stopped.
        if self.error() != Some(cause) {
            (self.error, self.error_kind) = (Some(cause.into()), ErrorKind::Fault);
        }
        Ok(())
    }

    /// Fails, and blames the machine. Once its disk is in use, a change in it is a fault.
    pub fn decline(&mut self, misfit: Misfit, cause: &str) -> Result<(), OutOfOrder> {
        self.fail(cause)?;
        self.error_kind = match (self.state, misfit) {
            (State::New, Misfit::Hardware) => ErrorKind::Unsupported,
            (State::New, Misfit::Disk) => ErrorKind::Disk,
            _ => ErrorKind::Fault,
        };
        Ok(())
    }

    /// Notes where this boot's hypervisor sleeps, and clears the error of an earlier one.
    pub fn reside(&mut self, address: SocketAddr) {
        if self.state == State::Complete && !self.left {
            (self.residence, self.error) = (Some(address), None);
        }
    }

    /// Takes over an instance whose disk is whole, and whose hypervisor runs.
    pub(crate) fn arrive(&mut self, binding: &Binding, residence: SocketAddr) {
        if self.bind(binding).is_ok() {
            (self.state, self.completed) = (State::Complete, true);
            self.reside(residence);
        }
    }

    pub fn find(&mut self, index: u8, finding: &Finding) -> Result<(), OutOfOrder> {
        self.ensure_alive()?;
        let report = self.check.as_mut().ok_or(OutOfOrder::NoCheck)?;
        report.add(index.into(), finding)
    }

    /// A check's key has no further use.
    pub fn end_check(&mut self) -> Result<(), OutOfOrder> {
        if self.findings().is_none() {
            self.ensure_alive()?;
            self.check.as_mut().ok_or(OutOfOrder::NoCheck)?.end()?;
            self.revoke();
        }
        Ok(())
    }

    pub fn adjust(&mut self, change: &PolicyChange) -> Result<(), OutOfOrder> {
        self.ensure_alive()?;
        // A hypervisor asks at its start, and only a resident one prepares for boots with no service.
        let is_to_reside = change.policy == Some(Policy::Resident) && self.policy == Policy::Vanish;
        if is_to_reside && self.binding.is_some() {
            return Err(OutOfOrder::TooLateToReside);
        }
        match &self.fence {
            None if change.fence.is_some() => return Err(OutOfOrder::NoFence),
            Some(_) if change.policy == Some(Policy::Vanish) => return Err(OutOfOrder::Fenced),
            _ => {}
        }
        self.apply(change);
        Ok(())
    }

    /// Also ends a residence.
    pub fn release(&mut self) -> Result<(), OutOfOrder> {
        if self.fence.is_some() {
            return Err(OutOfOrder::Fenced);
        }
        if !self.completed {
            self.ensure_alive()?;
            return Err(OutOfOrder::Incomplete);
        }
        (self.released, self.policy) = (true, Policy::Vanish);
        self.retire_if_done();
        Ok(())
    }

    pub fn farewell(&mut self) -> Result<(), OutOfOrder> {
        match self.state {
            State::New | State::Streaming => return Err(OutOfOrder::Incomplete),
            // It is to be back at the next boot.
            State::Complete if self.policy == Policy::Resident => {}
            State::Complete => self.left = true,
            State::Revoked => {}
        }
        self.residence = None;
        self.retire_if_done();
        Ok(())
    }

    pub fn revoke(&mut self) {
        self.state = State::Revoked;
    }

    fn apply(&mut self, change: &PolicyChange) {
        self.creator = change.creator.clone().or(self.creator.take());
        self.policy = change.policy.unwrap_or(self.policy);
        self.background_copy = change.background_copy.unwrap_or(self.background_copy);
        self.boot_profile = change.boot_profile.unwrap_or(self.boot_profile);
        self.moderation.apply(&change.moderation);
        if let Some(rules) = &change.fence {
            (self.fence, self.policy) = (Some(rules.after(self.fence())), Policy::Resident);
        }
    }

    fn retire_if_done(&mut self) {
        if self.released && self.left {
            self.revoke();
        }
    }
}
