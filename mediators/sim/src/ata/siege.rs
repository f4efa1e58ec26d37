//! A guest that does anything at all, while an engine goes on using the disk.

use std::task::Poll;
use std::time::Duration;

use lostwax_hal::{Access, DiskOp, Span, Verdict};
use lostwax_mediators::storage::Mediator;

use super::*;
use crate::clock::FakeClock;
use crate::gate::{Event, ScriptedGate};
use crate::medium::Medium;
use crate::script::Script;

/// Where the engine writes.
const OURS: Span = Span {
    offset: (SECTORS - 0x1234) * 512,
    length: 512,
};
const OUR_DATA: [u8; 512] = [0x5A; 512];

impl Script<'_> {
    /// Mostly a small command with one of the `likely` opcodes.
    pub fn fis(&mut self, likely: &[u8]) -> Fis {
        match self.below(8) {
            0 => Fis([(); 20].map(|()| self.number(1) as u8)),
            1 => Fis::control(self.below(2) == 0),
            2 | 3 => Fis::command(self.number(1) as u8, self.number(6), self.number(2) as u16)
                .features(self.number(2) as u16),
            _ => Fis::command(
                self.pick(likely),
                self.below(64) as u64,
                self.below(32) as u16,
            )
            .features(self.pick(&[0, 1, 1, 2, 3, 0x82])),
        }
    }
}

/// The engine's side: a gate that decides at random, and a write that is made again and again.
pub struct Siege {
    pub gate: ScriptedGate,
    medium: Medium,
    clock: FakeClock,
    step: Box<dyn Fn()>,
    working: bool,
}

impl Siege {
    pub fn new(
        mediator: &mut dyn Mediator,
        medium: Medium,
        clock: FakeClock,
        step: impl Fn() + 'static,
    ) -> Self {
        mediator.buffer()[..512].copy_from_slice(&OUR_DATA);
        Self {
            gate: ScriptedGate::default(),
            medium,
            clock,
            step: Box::new(step),
            working: false,
        }
    }

    /// Does something that is the same on every controller.
    pub fn act(&mut self, mediator: &mut dyn Mediator, script: &mut Script) {
        match script.below(16) {
            0 => _ = mediator.guest_configures(script.below(5) > 0),
            1 => self
                .clock
                .advance(Duration::from_secs(script.below(40) as u64)),
            2..8 => {
                let verdict = script.pick(&[Verdict::Pass, Verdict::Served, Verdict::Fail]);
                let bytes = script.pick(&[0, 1, 2, 8]);
                let at = script.number(bytes);
                self.gate
                    .on(script.pick(&[0, 0, 0, 1, 2, 3]), move |payload| {
                        let mut bytes = [0; 512];
                        let copy = payload.read(at, &mut bytes).and(payload.write(0, &bytes));
                        copy.map_or(Verdict::Fail, |()| verdict)
                    });
                mediator.release(&mut self.gate);
            }
            8..12 => self.work(mediator),
            _ => (self.step)(),
        }
    }

    /// Takes our own write a little further. If it says that it is done, it must be.
    pub fn work(&mut self, mediator: &mut dyn Mediator) {
        if !self.working {
            self.medium.zero(OURS, false).expect("a sound medium");
            mediator.start(DiskOp::Write(OURS));
        }
        (self.step)();
        let result = mediator.poll();
        self.working = result.is_pending();
        if result == Poll::Ready(Ok(())) {
            assert_eq!(self.medium.peek(OURS), OUR_DATA);
        }
    }

    /// Checks that the gate was asked about every write of the guest's that the disk has run.
    pub fn assert_gated(&self, drive: &Drive) {
        for fis in drive.log.iter().filter(|fis| fis.is_write()) {
            let written = Span::new(fis.lba() * 512, fis.sectors() * 512);
            let asked = |event: &Event| matches!(event, Event::Asked(_, Access::Write { span, .. }) if *span == written);
            assert!(
                written == OURS || self.gate.events.iter().any(asked),
                "{fis:x?} went round the gate"
            );
        }
    }

    /// Turns the controller back on, as soon as the mediator lets the guest do so.
    pub fn relent(&mut self, mediator: &mut dyn Mediator) {
        for _ in 0..200 {
            if mediator.guest_configures(true).is_ok() {
                return;
            }
            self.work(mediator);
            self.clock.advance(Duration::from_secs(1));
        }
        panic!("the controller never came back");
    }

    /// Once the guest has reset the controller, nothing of what went before may be left.
    pub fn assert_lifted(&mut self, mediator: &mut dyn Mediator) {
        mediator.release(&mut self.gate);
        assert!(self.gate.held.is_empty(), "a ticket outlived the reset");
        self.gate = ScriptedGate::default();
        self.work(mediator);
        for _ in 0..20 {
            if self.working {
                self.clock.advance(Duration::from_secs(1));
                self.work(mediator);
            }
        }
        assert!(!self.working, "our write never ended");
        assert_eq!(self.medium.peek(OURS), OUR_DATA);
        assert_eq!(mediator.buffer()[..512], OUR_DATA);
        assert!(mediator.is_transparent());
    }
}
