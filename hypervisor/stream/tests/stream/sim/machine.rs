//! The parts put together, with a mediator between the guest and the disk.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::time::Duration;

use lostwax_hal::{Access, Clock, DiskInfo, Gate, Span, Ticket, Verdict};
use lostwax_sim::medium::Medium;
use lostwax_simulator::{Cable, Model, Rack, Server, credentials};
use lostwax_stream::{Activity, Binding, Engine, Found, Service, StartError, Startup, Turn};
use lostwax_wire::{Edition, Key, MacAddress, Stage, State};

use super::disk::SimDisk;
use super::guest::Command;
use super::{Act, FakeClock, Survivors, View, console, overlap};

pub struct Machine {
    pub view: &'static View,
    pub disk: SimDisk,
    pub service: Service<Cable>,
    pub clock: FakeClock,
    pub turn: Turn,
    /// Whether the guest's commands run beside the engine's operations, as on NVMe.
    pub side_by_side: bool,
    /// What the host says once it is released.
    pub farewell: Option<Stage>,
    /// The guest's commands that wait, oldest first.
    pub held: Vec<(Ticket, Command)>,
    engine: Option<Engine>,
    server: Rc<RefCell<Server>>,
    pub model: Model,
}

impl Machine {
    /// A new deployment with the background copy off, and a disk full of garbage.
    pub fn new(view: &'static View) -> Self {
        console::attach();
        let disk = SimDisk::new(Medium::new(view.disk_bytes, view.sector_bytes, true));
        let server = Server::new(view, disk.trace.clone());
        Self::assemble(view, disk, server, Model::new(view))
    }

    /// The same, on a network with multicast.
    pub fn in_rack(view: &'static View, rack: &Rc<RefCell<Rack>>) -> Self {
        let mut machine = Self::new(view);
        let mut cable = Cable::new(machine.server.clone());
        cable.plug_into(rack);
        machine.service = connect(cable);
        machine
    }

    /// The same, with media that say `fence = yes`.
    pub fn fenced(view: &'static View, first: Edition) -> Self {
        let mut machine = Self::new(view);
        machine.service = connect(Cable::new(machine.server.clone())).with_fence(true);
        machine.server().resident = true;
        machine.server().fence = Some(first);
        machine
    }

    pub fn booted(view: &'static View) -> Self {
        let mut machine = Self::new(view);
        machine.boot().unwrap();
        machine
    }

    /// The machine as it would be, not yet booted again, if it lost power now.
    pub fn after_power_cut(&self, survivors: Survivors) -> Self {
        let disk = SimDisk::new(self.disk.medium.after_power_cut(survivors));
        let mut server = self.server().clone();
        server.trace = disk.trace.clone();
        server.fetched.clear();
        let mut model = self.model.clone();
        model.power_cut();
        Self::assemble(self.view, disk, server, model)
    }

    fn assemble(view: &'static View, disk: SimDisk, server: Server, model: Model) -> Self {
        let server = Rc::new(RefCell::new(server));
        let cable = Cable::new(server.clone());
        Self {
            view,
            disk,
            service: connect(cable),
            clock: FakeClock::default(),
            turn: Turn::Idle,
            side_by_side: false,
            farewell: Some(Stage::Left),
            held: Vec::new(),
            engine: None,
            server,
            model,
        }
    }

    pub fn server(&self) -> RefMut<'_, Server> {
        self.server.borrow_mut()
    }

    pub fn engine(&mut self) -> &mut Engine {
        self.engine.as_mut().expect("a booted machine")
    }

    pub fn startup(&mut self) -> Startup<'_, Cable, FakeClock> {
        let (service, clock) = (&mut self.service, &self.clock);
        Startup { service, clock }
    }

    /// What the engine did since the last call.
    pub fn take_trace(&self) -> Vec<Act> {
        self.disk.trace.take()
    }

    pub fn bind(&mut self, disks: &[DiskInfo]) -> Result<Binding, StartError> {
        let brief = self.startup().describe()?;
        let on_one_controller = |info: &DiskInfo| Found {
            info: info.clone(),
            function: 0x03FA,
        };
        let disks: Vec<_> = disks.iter().map(on_one_controller).collect();
        self.startup().bind(&brief, MacAddress([2; 6]), &disks)
    }

    pub fn boot(&mut self) -> Result<(), StartError> {
        let disks = [self.disk.info.clone()];
        let binding = self.bind(&disks)?;
        let (service, clock) = (&mut self.service, &self.clock);
        self.engine = Some(Startup { service, clock }.open(binding, &mut self.disk)?);
        Ok(())
    }

    /// Holds a command under the lowest free ticket, as a controller's slots are reused.
    pub fn submit(&mut self, access: Access) {
        let is_free = |ticket: &Ticket| self.held.iter().all(|(held, _)| held != ticket);
        let ticket = (0..).map(Ticket).find(is_free).unwrap();
        self.held
            .push((ticket, Command::issue(access, &mut self.model)));
    }

    /// The guest resets its controller.
    pub fn withdraw(&mut self) {
        while let Some((ticket, _)) = self.held.pop() {
            self.engine().cancel(ticket);
        }
    }

    /// Gives the guest its turn at the disk, and returns the verdicts on what ended.
    pub fn mediate(&mut self) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        for (ticket, command) in std::mem::take(&mut self.held) {
            let verdict = match self.disk.has_power && (self.side_by_side || !self.disk.is_busy()) {
                true => self.engine().admit(ticket, command.access, &command),
                false => Verdict::Hold,
            };
            match verdict {
                Verdict::Hold => {
                    self.held.push((ticket, command));
                    continue;
                }
                Verdict::Pass => self.pass(&command),
                Verdict::Served => command.succeed(&mut self.model),
                Verdict::Fail => self.fail(&command),
            }
            verdicts.push(verdict);
        }
        verdicts
    }

    fn pass(&mut self, command: &Command) {
        match command.access {
            Access::Clear { span, durable } => self.disk.write(span, None, durable),
            Access::Read(span) => *command.buffer.borrow_mut() = self.disk.medium.peek(span),
            Access::Write { span, durable } => {
                self.disk.write(span, Some(command.buffer.take()), durable);
            }
            Access::Flush => self.disk.flush(),
        }
        if self.disk.has_power {
            command.succeed(&mut self.model);
        }
    }

    fn fail(&mut self, command: &Command) {
        let deserved = match command.access {
            Access::Read(span) => span.end() > self.view.disk_bytes,
            Access::Write { span, .. } | Access::Clear { span, .. } => {
                span.end() > self.view.disk_bytes || overlap(span, self.view.map_partition())
            }
            Access::Flush => console::said("the disk reported an error") > 0,
        };
        assert!(deserved || command.stray, "{:?} failed", command.access);
        command.fail(&mut self.model);
    }

    pub fn poll(&mut self) -> Activity {
        let engine = self.engine.as_mut().expect("a booted machine");
        if let Some(stage) = self.farewell {
            engine.bid_farewell(stage);
        }
        engine.poll(&mut self.disk, &mut self.service, &self.clock, self.turn)
    }

    /// Runs until `done`, or until the power fails.
    pub fn run_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) -> Vec<Verdict> {
        let mut verdicts = self.mediate();
        while self.disk.has_power && !done(self) {
            self.poll();
            verdicts.extend(self.mediate());
        }
        verdicts
    }

    pub fn run_for(&mut self, time: Duration) -> Vec<Verdict> {
        let end = self.clock.now() + time;
        self.run_until(|machine| machine.clock.now() >= end)
    }

    pub fn drain(&mut self) -> Vec<Verdict> {
        self.run_until(|machine| machine.held.is_empty())
    }

    pub fn perform(&mut self, access: Access) -> Verdict {
        self.submit(access);
        self.drain().pop().unwrap_or(Verdict::Hold)
    }

    pub fn read(&mut self, span: Span) -> Verdict {
        self.perform(Access::Read(span))
    }

    pub fn is_complete(&mut self) -> bool {
        self.server().state == State::Complete
    }

    /// Lets the copy finish and the hypervisor leave.
    pub fn finish(&mut self) {
        self.server().background_copy = true;
        self.server().released = true;
        self.run_until(|machine| machine.engine().is_dismissed());
    }

    /// Checks these parts of the disk as a guest would find them with no hypervisor.
    pub fn check_bare(&self, spans: impl IntoIterator<Item = Span>) {
        for span in spans {
            self.model.check_medium(&self.disk.medium, span).unwrap();
        }
    }
}

fn connect(cable: Cable) -> Service<Cable> {
    Service::new(cable, credentials(), Key::new([1; 32]), 1)
}
