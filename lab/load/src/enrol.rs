//! What a hypervisor says before its first fetch.

use std::time::Duration;

use lostwax_wire::{Client, DiskIdentity, Event, MacAddress, Milestone, Plan, Reply, Request};

use crate::{Error, Task};

/// Binds a deployment to an imaginary disk, the same one each time, and starts it.
pub struct Enrolment {
    next: Option<Request>,
    /// Known once the task is done.
    pub plan: Option<Plan>,
    done: bool,
}

impl Default for Enrolment {
    fn default() -> Self {
        Self {
            next: Some(Request::Describe),
            plan: None,
            done: false,
        }
    }
}

impl Task for Enrolment {
    fn ask(&mut self, client: &mut Client, _: Duration) {
        if let Some(request) = self.next.take() {
            client.call(request);
        }
    }

    fn hear(&mut self, event: Event, _: Duration) -> Result<(), Error> {
        match event {
            Event::Reply(_, Reply::Brief(brief)) => {
                let disk = DiskIdentity {
                    serial: "load".into(),
                    bytes: 2 * brief.required_bytes,
                    sector_bytes: brief.sector_bytes,
                    ..DiskIdentity::default()
                };
                let machine = MacAddress([0x52, 0x54, 0, 0, 0, 1]);
                self.next = Some(Request::Bind { machine, disk });
            }
            Event::Reply(_, Reply::Plan(plan)) => {
                self.plan = Some(plan);
                self.next = Some(Request::Record(Milestone::Streaming));
            }
            Event::Reply(_, Reply::Done) => self.done = true,
            Event::Reply(_, Reply::Refused(reason)) => return Err(Error::Refused(reason)),
            _ => {}
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.done
    }
}
