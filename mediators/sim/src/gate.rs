//! A gate that says what it is told to, and holds every other command.

use std::collections::{BTreeMap, BTreeSet};

use lostwax_hal::{Access, Gate, Payload, Ticket, Verdict};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    Asked(Ticket, Access),
    Cancelled(Ticket),
}

type Script = Box<dyn FnOnce(&dyn Payload) -> Verdict>;

#[derive(Default)]
pub struct ScriptedGate {
    pub events: Vec<Event>,
    /// The tickets that have had neither a verdict nor a cancellation.
    pub held: BTreeSet<u32>,
    scripts: BTreeMap<u32, Script>,
}

impl ScriptedGate {
    /// Runs `script` when next asked about `slot`.
    pub fn on(&mut self, slot: u8, script: impl FnOnce(&dyn Payload) -> Verdict + 'static) {
        self.scripts.insert(slot.into(), Box::new(script));
    }
}

impl Gate for ScriptedGate {
    fn admit(&mut self, ticket: Ticket, access: Access, payload: &dyn Payload) -> Verdict {
        let event = Event::Asked(ticket, access);
        if self.held.remove(&ticket.0) {
            let about_it = |e: &&Event| matches!(e, Event::Asked(t, _) if *t == ticket);
            let before = self.events.iter().rfind(about_it);
            assert_eq!(before, Some(&event), "a held ticket changed its access");
        }
        self.events.push(event);
        let script = self.scripts.remove(&ticket.0);
        let verdict = script.map_or(Verdict::Hold, |script| script(payload));
        if verdict == Verdict::Hold {
            self.held.insert(ticket.0);
        }
        verdict
    }

    fn cancel(&mut self, ticket: Ticket) {
        self.events.push(Event::Cancelled(ticket));
        self.held.remove(&ticket.0);
    }
}
