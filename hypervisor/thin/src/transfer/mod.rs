//! A resident hypervisor's part in a migration, a checkpoint or a snapshot.
//!
//! [`lostwax_migrate`] decides what happens when. This gives it the machine, and its time.

pub mod cpus;
mod end;
mod home;
mod landing;
mod reception;
mod source;
pub mod tracking;

use alloc::boxed::Box;
use alloc::string::{String, ToString};

use lostwax_hal::{Access, Clock, Gate, GuestPhys, Payload, Ticket, Verdict};
use lostwax_mediators::state::Devices;
use lostwax_mediators::storage::Mediator;
use lostwax_migrate::{Courier, Instance, Offer, Sender, Want};
use lostwax_stream::Service;
use lostwax_udp::Udp;
use lostwax_wire::{Errand, Progress, Role, TransferId};

pub use end::{End, nonce, open};
pub use home::{Home, is_selected};
use landing::Arrival;
pub use reception::{Lodger, Reception};

use crate::firmware;
use crate::machine::board::GuestBoard;
use crate::machine::clock::Tsc;
use crate::machine::host;
use crate::platform::Platform;
use crate::residence::watch::{self, Watcher};
use crate::residence::{Arming, legacy};
use crate::smp::halt::Halt;
use source::{Cargo, Running};

/// What a transfer borrows of the residence.
pub struct Means<'a> {
    pub service: &'a mut Service<Udp>,
    pub disk: &'a mut dyn Mediator,
    pub arming: &'a mut Arming,
}

pub struct Transfer {
    duty: Duty,
    /// The guest may have its disk controller and its large pages back.
    is_releasing: bool,
}

enum Duty {
    Send(Box<Sender>, Option<Box<Cargo>>),
    Land(Courier, Box<Arrival>),
    /// The service has yet to hear that the instance runs.
    Announce(Courier, Progress),
    Nothing,
}

/// What a transfer wants next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Next {
    Time,
    Patience,
    Halt,
    End,
}

/// The gate of a mediator that has only to withdraw.
struct Open;

impl Gate for Open {
    fn admit(&mut self, _: Ticket, _: Access, _: &dyn Payload) -> Verdict {
        Verdict::Pass
    }

    fn cancel(&mut self, _: Ticket) {}
}

fn home() -> &'static Home {
    let home = Platform::get().home.as_ref();
    home.expect("only a resident hypervisor has transfers")
}

impl Transfer {
    pub fn send(errand: &Errand, means: Means) -> Self {
        let loaded = nonce().and_then(|nonce| Ok((nonce, load(errand, means.disk)?)));
        let mut offer = Offer {
            disk: home().disk.clone(),
            instance: None,
        };
        let duty = match loaded {
            Ok((nonce, load)) => {
                let cargo;
                (offer.instance, cargo) = load.unzip();
                open(means.service, errand.role);
                Duty::Send(
                    Sender::new(errand, &offer, nonce).into(),
                    cargo.map(Box::new),
                )
            }
            Err(reason) => {
                // With no connection, the nonce is never sent.
                let mut sender = Sender::new(errand, &offer, Default::default());
                sender.refuse(Tsc.now(), reason);
                Duty::Send(sender.into(), None)
            }
        };
        let is_releasing = false;
        Self { duty, is_releasing }
    }

    /// Its halt must have been called before any guest runs.
    fn land(transfer: TransferId, arrival: Arrival) -> Self {
        Self {
            duty: Duty::Land(Courier::new(transfer), arrival.into()),
            is_releasing: false,
        }
    }

    /// Lets the guest's held commands go, as far as they may.
    pub fn release(&mut self, disk: &mut dyn Mediator, arming: &Arming) {
        match &mut self.duty {
            _ if !arming.is_armed() => {}
            Duty::Send(sender, _) if !self.is_releasing => disk.release(sender.ledger()),
            _ => disk.release(&mut Open),
        }
    }

    /// Does a bounded slice of work.
    pub fn poll(&mut self, mut means: Means) -> Next {
        let (want, is_done) = match &mut self.duty {
            Duty::Send(sender, cargo) => {
                let want = sender.poll(&mut means.source(cargo, None));
                (want, sender.is_done())
            }
            Duty::Land(..) => (Want::Halt, false),
            Duty::Announce(courier, progress) => {
                means.service.serve(Tsc.now());
                (Want::Release, courier.report(&mut means.end(()), *progress))
            }
            Duty::Nothing => (Want::Release, true),
        };
        if is_done {
            self.duty = Duty::Nothing;
        }
        self.is_releasing |= want == Want::Release;
        if self.is_releasing && means.arming.is_armed() {
            means.disk.withdraw();
        }
        self.release(means.disk, means.arming);
        match want {
            Want::Time => Next::Time,
            Want::Halt => Next::Halt,
            Want::Release if means.arming.is_armed() && means.disk.is_transparent() => Next::Halt,
            Want::Release if is_done && !means.arming.is_armed() => Next::End,
            Want::Patience | Want::Release => Next::Patience,
        }
    }

    /// Does what it wanted the halt for, and says whether the instance is still this machine's.
    pub fn halted(&mut self, mut means: Means, halt: &mut Halt) -> bool {
        match &mut self.duty {
            _ if self.is_releasing => {
                if means.disk.is_transparent() {
                    watch::replace(Watcher::is_nic, []);
                    tracking::end(home());
                    means.arming.disarm(means.disk);
                }
            }
            Duty::Send(sender, cargo) => {
                sender.halted(&mut means.source(cargo, Some(halt)));
                return !sender.is_gone();
            }
            Duty::Land(courier, arrival) => {
                let progress = arrival.land(halt, means.disk, means.arming);
                let progress = progress.unwrap_or_else(|reason| restart(&reason));
                self.duty = Duty::Announce(courier.clone(), progress);
            }
            Duty::Announce(..) | Duty::Nothing => {}
        }
        true
    }

    /// Ends a copy, for a reason that the engine cannot see.
    pub fn refuse(&mut self, reason: &str) {
        match &mut self.duty {
            Duty::Send(sender, _) => sender.refuse(Tsc.now(), reason.into()),
            Duty::Land(..) => restart(reason),
            Duty::Announce(..) | Duty::Nothing => {}
        }
    }

    /// The guest is about to write to a page that is watched for a NIC's sake.
    pub fn before_write(&mut self, at: GuestPhys, bytes: u8, value: u64) {
        if let Duty::Send(sender, Some(cargo)) = &mut self.duty
            && let Err(error) = cargo
                .devices
                .before_write(at, bytes, value, sender.ledger())
        {
            self.refuse(&error.to_string());
        }
    }
}

impl Means<'_> {
    fn end<R>(&mut self, role: R) -> End<'_, R> {
        End {
            service: self.service,
            disk: self.disk,
            role,
        }
    }

    fn source<'a, 'h, 's>(
        &'a mut self,
        cargo: &'a mut Option<Box<Cargo>>,
        halt: Option<&'a mut Halt<'h, 's>>,
    ) -> End<'a, Running<'a, 'h, 's>> {
        End {
            service: self.service,
            disk: self.disk,
            role: Running {
                home: home(),
                arming: self.arming,
                cargo: cargo.as_deref_mut(),
                halt,
            },
        }
    }
}

/// What goes with the disk, or why it cannot.
fn load(errand: &Errand, disk: &dyn Mediator) -> Result<Option<(Instance, Cargo)>, String> {
    match (errand.role, &home().anchor) {
        (Role::Snapshot, _) => return Ok(None),
        (Role::Depart(_) | Role::Checkpoint, None) => {}
        (Role::Depart(_) | Role::Checkpoint, Some(anchor)) => return Err(anchor.clone()),
        _ => return Err("the node runs an instance, and was not booted for this".into()),
    }
    let devices = Devices::source(GuestBoard, &home().chipset, &home().fates(&errand.ignore));
    let mut devices = devices.map_err(|error| error.to_string())?;
    devices.set_pm_timer_offset(legacy::timer_shift());
    let described = firmware::with(|services| {
        let instance = home().instance(services, &devices, disk);
        instance.map(|instance| (instance, services.variables.generation))
    });
    let (instance, generation) = described.expect("a resident hypervisor follows them")?;
    Ok(Some((
        instance,
        Cargo {
            devices,
            generation,
        },
    )))
}

/// The instance is this machine's, and its disk is whole: only its memory is lost.
fn restart(reason: &str) -> ! {
    log::error!("the instance cannot resume, and boots again: {reason}");
    host::reset()
}
