//! A machine from power-on, whose parts take their steps in a random order.

use std::cell::RefCell;
use std::mem;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use lostwax_sim::clock::FakeClock;
use lostwax_sim::medium::{Medium, Survivors};
use lostwax_sim::rig::Rig;
use lostwax_simulator::{Cable, Server, credentials};
use lostwax_stream::{Engine, Found, Service, Startup, Turn};
use lostwax_wire::{Key, MacAddress, Stage};

use crate::Violation;
use crate::cut::Cut;
use crate::guest::Guest;
use crate::seams::{Sabotage, Seams, Tapped};

/// No wait in a sound run comes near this.
const MAX_STEPS: u32 = 400_000;

pub struct Node<R> {
    pub rig: R,
    pub guest: Guest,
    pub engine: Engine,
    pub server: Rc<RefCell<Server>>,
    pub medium: Medium,
    pub clock: FakeClock,
    pub random: Rng,
    pub turn: Turn,
    /// The longest time between two polls.
    pub pause: Duration,
    service: Service<Cable>,
    seams: Seams,
}

impl<R: Rig> Node<R> {
    /// Every later moment at which the power could fail goes to `cuts`.
    pub fn boot(
        start: Cut,
        mut random: Rng,
        sabotage: Option<Sabotage>,
        cuts: Option<Rc<RefCell<Vec<Cut>>>>,
    ) -> Result<Self, Violation> {
        let (view, medium) = (start.view, start.medium);
        let server = Rc::new(RefCell::new(start.server));
        let guest = Guest::new(view, start.model, medium.clone());
        if let Some(cuts) = cuts {
            let (server, model) = (server.clone(), guest.model.clone());
            medium.watch(move |medium| {
                cuts.borrow_mut().push(Cut {
                    view,
                    medium,
                    server: server.borrow().clone(),
                    model: model.borrow().clone(),
                });
            });
        }

        let clock = FakeClock::default();
        let mut rig = R::power_on(medium.clone(), clock.clone(), random.u64(..));
        let cable = Cable::new(server.clone());
        let mut service = Service::new(cable, credentials(), Key::new([1; 32]), 1);
        let mut seams = Seams::new(view, sabotage);
        let mut startup = Startup {
            service: &mut service,
            clock: &clock,
        };
        let brief = startup.describe()?;
        let info = rig.mediator().info().clone();
        let binding = startup.bind(&brief, MacAddress([2; 6]), &[Found { info, function: 0 }])?;
        let engine = startup.open(binding, &mut Tapped(rig.mediator(), &mut seams))?;
        Ok(Self {
            rig,
            guest,
            engine,
            server,
            medium,
            clock,
            random,
            turn: Turn::Idle,
            pause: Duration::from_millis(4),
            service,
            seams,
        })
    }

    pub fn step(&mut self) -> Result<(), Violation> {
        match self.random.u8(..32) {
            0..10 => self.poll(),
            10..20 => {
                for completion in self.rig.step_driver() {
                    self.guest.hear(completion)?;
                }
            }
            20 if self.random.u8(..4) == 0 => self.medium.write_back(&mut self.random),
            _ => self.rig.step_controller(),
        }
        Ok(())
    }

    pub fn run_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) -> Result<(), Violation> {
        for _ in 0..MAX_STEPS {
            if done(self) {
                return Ok(());
            }
            self.step()?;
        }
        Err(Violation::Stuck(self.guest.describe()))
    }

    pub fn has_left(&mut self) -> bool {
        self.engine.is_dismissed() && self.rig.mediator().is_transparent()
    }

    /// Does as the hypervisor does.
    fn poll(&mut self) {
        self.clock.advance(self.pause.mul_f64(self.random.f64()));
        let (mediator, seams) = (self.rig.mediator(), &mut self.seams);
        mediator.release(&mut Tapped(&mut self.engine, seams));
        let disk = &mut Tapped(mediator, seams);
        self.engine
            .poll(disk, &mut self.service, &self.clock, self.turn);

        // No one could make up for a loss under a command that the controller already has.
        if mem::take(&mut seams.flush_failed)
            && seams.held.len() == self.guest.in_flight()
            && self.guest.can_hear_of_a_loss()
        {
            let survivors = Survivors::Random(self.random.u64(..));
            self.medium.lose_cache(survivors);
            self.guest.model.borrow_mut().cache_lost();
        }

        mediator.release(&mut Tapped(&mut self.engine, seams));
        if self.engine.is_released() {
            mediator.withdraw();
            self.engine.bid_farewell(Stage::Left);
        }
    }
}
