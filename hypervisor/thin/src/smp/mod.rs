//! Keeping every CPU under the hypervisor.
//!
//! A start-up IPI would run the guest's code natively, past the disk mediator, on a CPU that has
//! never been in the hypervisor or that an INIT has taken out. So the guest's IPIs are trapped. The
//! INIT goes through, and the start-up is pointed at our trampoline, which starts a guest at the
//! vector that was meant.
//!
//! A CPU that [outlives](Vcpu::outlives_init) its INIT exits at both instead, and lies dormant in
//! between. It would miss a start-up that came while it dealt with the INIT, so the sender waits.

pub mod halt;
pub mod trampoline;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicBool, AtomicU8, Ordering::SeqCst};
use core::time::Duration;

use lostwax_hal::{Clock, DmaBuffer};
use lostwax_x86::detour::Detour;
use lostwax_x86::ipi::{ApicId, Ipi};

use crate::machine::apic::{self, Apic};
use crate::machine::clock::Tsc;
use crate::machine::held::Held;
use crate::machine::host;
use crate::platform::Platform;
use crate::vcpu::{Pages, Vcpu};
use crate::vendor::Vendor;

const STACK_BYTES: usize = 64 << 10;

/// No guest starts at this vector, whose page holds real mode's interrupt table.
const NO_GUEST: u8 = 0;

/// For a guest that is replaced before it runs.
pub const ANY_GUEST: u8 = 1;
/// Between an INIT, or the answer to one, and its start-up IPI.
const INIT_DELAY: Duration = Duration::from_micros(50);

/// For a CPU that is busy in the firmware's SMM.
const INIT_PATIENCE: Duration = Duration::from_millis(100);
const FLUSH_PATIENCE: Duration = Duration::from_millis(20);

/// Where a CPU is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum Place {
    /// Not started since its last INIT, or gone for good.
    Outside,
    /// On its way in. It has no lock yet, and takes none if an INIT has been allowed since.
    Starting,
    /// In the hypervisor, perhaps with a lock, so that an INIT must wait.
    Host,
    Guest,
    /// In a guest that has halted with interrupts off, as an offline CPU does.
    Parked,
}

/// What only the CPU itself touches.
pub struct Private {
    pub pages: Box<Pages>,
    pub detour: Box<Detour>,
}

pub struct Cpu {
    pub id: ApicId,
    place: AtomicU8,
    /// Whether its guest has taken an interrupt since it last went to sleep.
    pub awake: AtomicBool,
    /// Whether its guest has been seen where the CPU could leave.
    pub can_leave: AtomicBool,
    /// Whether its TLB may hold a permit that has been taken away.
    pub stale: AtomicBool,
    /// Whether the next NMI is ours, and meant only to make it exit.
    pub kicked: AtomicBool,
    /// Whether it waits in a [`halt`], and has something to do there.
    held: AtomicBool,
    has_task: AtomicBool,
    /// Whether it has the extension on, and has yet to answer an INIT that was sent to it.
    owes_answer: AtomicBool,
    is_dormant: AtomicBool,
    /// Of the guest's last start-up IPI for it.
    vector: AtomicU8,
    stack: DmaBuffer,
    private: UnsafeCell<Private>,
}

// SAFETY: other CPUs use only the id and the atomics.
unsafe impl Sync for Cpu {}

impl Cpu {
    /// The heap that one takes. An allocator may lose as much again in aligning something.
    pub const HEAP_BYTES: usize = STACK_BYTES + 2 * (size_of::<Detour>() + size_of::<Pages>());

    pub fn stack_top(&self) -> u64 {
        self.stack.address(0).0 + STACK_BYTES as u64
    }

    /// Where its guest is to start, if it is to have one.
    pub fn startup_vector(&self) -> Option<u8> {
        Some(self.vector.load(SeqCst)).filter(|&vector| vector != NO_GUEST)
    }

    /// Lets it [`arrive`](Self::arrive), unless it is running already.
    pub fn summon(&self) {
        self.shift(Place::Outside, Place::Starting);
    }

    /// Only this CPU may call it.
    pub fn wipe_stack(&self) {
        assert!(apic::id() == self.id);
        // SAFETY: a CPU runs on its own stack.
        unsafe { host::wipe_stack(self.stack.address(0).0) }
    }

    /// # Safety
    ///
    /// Only this CPU may call it, once each time that it starts. An INIT has ended any earlier use.
    #[expect(clippy::mut_from_ref, reason = "see the contract")]
    pub unsafe fn arrive(&self) -> &mut Private {
        if !self.shift(Place::Starting, Place::Host) {
            host::halt();
        }
        self.kicked.store(false, SeqCst);
        Held::current().clear();
        // SAFETY: as the caller promises.
        unsafe { &mut *self.private.get() }
    }

    pub fn enter_guest(&self, parked: bool) {
        let place = if parked { Place::Parked } else { Place::Guest };
        self.place.store(place as u8, SeqCst);
    }

    /// Never returns if an INIT is on its way: the CPU must take no lock before it lands.
    pub fn enter_host(&self) {
        if !self.shift(Place::Guest, Place::Host) && !self.shift(Place::Parked, Place::Host) {
            self.owes_answer.store(false, SeqCst);
            crate::leave::stop();
        }
    }

    pub fn depart(&self) {
        self.place.store(Place::Outside as u8, SeqCst);
    }

    fn is(&self, place: Place) -> bool {
        self.place.load(SeqCst) == place as u8
    }

    fn is_inside(&self) -> bool {
        let place = self.place.load(SeqCst);
        place != Place::Outside as u8 && place != Place::Starting as u8
    }

    fn shift(&self, from: Place, to: Place) -> bool {
        let swap = self
            .place
            .compare_exchange(from as u8, to as u8, SeqCst, SeqCst);
        swap.is_ok()
    }

    /// Sends it an INIT, unless it is in the hypervisor. Says whether it did.
    fn doom(&self, apic: &Apic) -> bool {
        self.owes_answer.store(Vendor::outlives_init(), SeqCst);
        let leave = |place| (place != Place::Host as u8).then_some(Place::Outside as u8);
        let Ok(place) = self.place.fetch_update(SeqCst, SeqCst, leave) else {
            return false;
        };
        self.init(apic, place >= Place::Guest as u8);
        true
    }

    /// Returns once it waits for its start-up.
    fn init(&self, apic: &Apic, has_guest: bool) {
        if self.is_dormant.load(SeqCst) {
            return;
        }
        apic.send(Ipi::init(self.id));
        let deadline = Tsc.now() + INIT_PATIENCE;
        while has_guest && self.owes_answer.load(SeqCst) && Tsc.now() < deadline {
            core::hint::spin_loop();
        }
        Tsc::wait(INIT_DELAY);
    }
}

pub struct Cpus {
    all: Vec<Cpu>,
    first: ApicId,
    trampoline_vector: u8,
}

impl Cpus {
    pub fn new(ids: &[ApicId], trampoline_vector: u8) -> Self {
        let cpu = |&id| Cpu {
            id,
            place: AtomicU8::new(Place::Outside as u8),
            awake: AtomicBool::new(false),
            can_leave: AtomicBool::new(false),
            stale: AtomicBool::new(false),
            kicked: AtomicBool::new(false),
            held: AtomicBool::new(false),
            has_task: AtomicBool::new(false),
            owes_answer: AtomicBool::new(false),
            is_dormant: AtomicBool::new(false),
            vector: AtomicU8::new(NO_GUEST),
            stack: DmaBuffer::new(STACK_BYTES),
            private: UnsafeCell::new(Private {
                pages: Box::new(Pages([[0; _]; _])),
                detour: Box::new(Detour::EMPTY),
            }),
        };
        Self {
            all: ids.iter().map(cpu).collect(),
            first: apic::id(),
            trampoline_vector,
        }
    }

    pub fn find(&self, id: ApicId) -> Option<&Cpu> {
        self.all.iter().find(|cpu| cpu.id == id)
    }

    /// The one that the firmware runs on, which an OS never takes offline.
    pub fn is_first(&self, cpu: &Cpu) -> bool {
        cpu.id == self.first
    }

    pub fn virtualized(&self) -> u32 {
        self.all.iter().filter(|cpu| cpu.is_inside()).count() as u32
    }

    pub fn are_several(&self) -> bool {
        self.all.len() > 1
    }

    /// Makes every other CPU that runs a guest exit, whatever it does. NMIs must be intercepted.
    pub fn kick_others(&self) {
        self.kick(&[Place::Guest]);
    }

    fn kick(&self, places: &[Place]) {
        let (own, apic) = (apic::id(), Apic::current());
        for cpu in self.all.iter().filter(|cpu| cpu.id != own) {
            if places.iter().any(|&place| cpu.is(place)) && !cpu.kicked.swap(true, SeqCst) {
                apic.send(Ipi::nmi(cpu.id));
            }
        }
    }

    /// Has every CPU flush its TLB before it next runs its guest.
    pub fn spoil_tlbs(&self) {
        self.all
            .iter()
            .for_each(|cpu| cpu.stale.store(true, SeqCst));
    }

    pub fn can_all_leave(&self) -> bool {
        // A CPU that the firmware lists and that is not there never gets past starting.
        let idle = |cpu: &Cpu| {
            [Place::Outside, Place::Starting, Place::Parked]
                .iter()
                .any(|&place| cpu.is(place))
        };
        self.all
            .iter()
            .all(|cpu| cpu.can_leave.load(SeqCst) || idle(cpu))
    }

    /// Spoils the TLBs, and waits for the CPUs that are running a guest. One with interrupts off
    /// may take too long, but is hardly probing a device.
    pub fn flush_tlbs(&self) {
        self.spoil_tlbs();
        let behind = || {
            self.all
                .iter()
                .any(|cpu| cpu.is(Place::Guest) && cpu.stale.load(SeqCst))
        };
        match Platform::get().is_resident() {
            _ if !behind() => {}
            true => self.kick_others(),
            false => Apic::current().wake_others(),
        }
        let deadline = Tsc.now() + FLUSH_PATIENCE;
        while behind() && Tsc.now() < deadline {
            core::hint::spin_loop();
        }
    }

    /// With half of the hardware threads at work, no core need be free.
    pub fn are_mostly_asleep(&self) -> bool {
        let awake = self.all.iter().filter(|cpu| cpu.awake.load(SeqCst));
        2 * (awake.count() as u32) < self.virtualized()
    }

    /// Sends a guest's INIT to each of its targets in turn. Yields `None` if one was in the
    /// hypervisor, and the guest must try again.
    ///
    /// Its sender gets none, and a logical destination reaches nobody: it could be any CPU.
    pub fn send_init(&self, sender: &Cpu, apic: &Apic, ipi: Ipi) -> Option<()> {
        let mut targets = self
            .others(sender)
            .filter(|cpu| ipi.reaches(cpu.id) == Some(true));
        targets.try_for_each(|cpu| cpu.doom(apic).then_some(()))
    }

    /// The IPI to send in place of a guest's start-up.
    pub fn redirect_startup(&self, sender: &Cpu, ipi: Ipi, vector: u8) -> Ipi {
        for cpu in self
            .others(sender)
            .filter(|cpu| ipi.reaches(cpu.id) != Some(false))
        {
            cpu.vector.store(vector, SeqCst);
            cpu.summon();
        }
        ipi.with_vector(self.trampoline_vector)
    }

    /// Has a CPU that has exited at an INIT `wait` for its start-up, which yields a vector. Returns
    /// the guest's, with that CPU in the hypervisor again, or `None` if it is to have no guest.
    pub fn lie_dormant(&self, cpu: &Cpu, wait: impl FnOnce() -> u8) -> Option<u8> {
        // Only an INIT that was not trapped finds it still inside.
        let _ = cpu.shift(Place::Guest, Place::Outside) || cpu.shift(Place::Parked, Place::Outside);
        cpu.is_dormant.store(true, SeqCst);
        cpu.owes_answer.store(false, SeqCst);
        let vector = wait();
        cpu.is_dormant.store(false, SeqCst);
        if vector != self.trampoline_vector {
            cpu.vector.store(vector, SeqCst);
            cpu.summon();
        }
        cpu.startup_vector()
            .filter(|_| cpu.shift(Place::Starting, Place::Host))
    }

    /// Takes the offline CPUs out, by restarting them with no guest to run.
    ///
    /// An INIT alone would do by the manual, but QEMU's halted CPUs sleep on until the start-up.
    pub fn restart_parked(&self, apic: &Apic) {
        for cpu in &self.all {
            // As `Host`, so that an INIT of the guest's waits until both of ours are out.
            let is_parked = cpu.shift(Place::Parked, Place::Host);
            if is_parked || (cpu.is_dormant.load(SeqCst) && cpu.shift(Place::Outside, Place::Host))
            {
                self.restart(cpu, apic, NO_GUEST, is_parked);
                cpu.depart();
            }
        }
    }

    /// Takes the other CPUs from the firmware. Those that are listed come to the [`halt`] that has
    /// been called, to be given a guest there, and the rest stop in the hypervisor's own code.
    pub fn restart_others(&self, wanted: &[ApicId]) {
        for cpu in self.all.iter().filter(|cpu| cpu.id != apic::id()) {
            let has_guest = wanted.contains(&cpu.id);
            if has_guest {
                cpu.summon();
            }
            let vector = if has_guest { ANY_GUEST } else { NO_GUEST };
            self.restart(cpu, &Apic::current(), vector, false);
        }
    }

    /// Takes the other CPUs from the firmware, where they would run whatever the guest wrote over its
    /// code. Each gets a guest that halts until its next INIT.
    pub fn park_others(&self) {
        for cpu in self.all.iter().filter(|cpu| cpu.id != apic::id()) {
            cpu.summon();
            self.restart(cpu, &Apic::current(), self.trampoline_vector, false);
        }
    }

    /// Whether an IPI is for the first CPU, and from another.
    pub fn reaches_first(&self, sender: &Cpu, ipi: Ipi) -> bool {
        !self.is_first(sender) && ipi.reaches(self.first) == Some(true)
    }

    fn restart(&self, cpu: &Cpu, apic: &Apic, vector: u8, has_guest: bool) {
        cpu.vector.store(vector, SeqCst);
        cpu.owes_answer.store(Vendor::outlives_init(), SeqCst);
        cpu.init(apic, has_guest);
        apic.send(Ipi::startup(cpu.id, self.trampoline_vector));
    }

    fn others(&self, sender: &Cpu) -> impl Iterator<Item = &Cpu> {
        let sender = sender.id;
        self.all.iter().filter(move |cpu| cpu.id != sender)
    }
}
