//! The IDE mediator, for one disk on one channel of a bus-mastering PCI controller.

mod bus_master;
mod channel;
mod guest;
mod held;
mod loan;
mod moving;
mod pio;
mod probe;
mod regs;
mod shadow;
mod table;

use core::mem;
use core::task::{Poll, ready};
use core::time::Duration;

use lostwax_hal::{
    Clock, Disk, DiskError, DiskInfo, DiskOp, DmaBuffer, GuestMemory, Registers, Window,
};

use super::ata::{Drive, Identity, SETTLE, Transfer};
use held::Progress;
use loan::{Cable, Loan};
use pio::Step;
pub(super) use probe::probe;
use regs::Control;

/// Our own command.
enum Own {
    Idle,
    /// For the guest to be done with the channel.
    Waiting(Transfer),
    Lent(Transfer, Loan),
}

struct Ide<R, M, C> {
    /// The command block, the control block and the bus master.
    windows: [Window; 3],
    cable: Cable<R>,
    guest: M,
    clock: C,
    drive: Drive,
    /// The sectors in a block of READ MULTIPLE and WRITE MULTIPLE.
    multiple: u8,
    /// Whether the controller's PCI configuration lets us use it.
    usable: bool,
    /// Whether ours is the only device on both channels.
    alone: bool,

    progress: Progress,
    /// The piece of a PIO transfer. Made on first use: most guests use DMA.
    piece: Option<DmaBuffer>,
    /// Whether the guest took back a command, and the gate has yet to hear of that.
    withdrawn: bool,
    /// Whether an interrupt is due to the guest, which a command of ours would take away.
    unacknowledged: bool,
    /// When we stop waiting for a guest that has left a quiet channel in the middle of things.
    patience: Option<Duration>,

    own: Own,
}

impl<R: Registers, M: GuestMemory, C: Clock> Ide<R, M, C> {
    fn new(
        windows: [Window; 3],
        cable: Cable<R>,
        identity: Identity,
        alone: bool,
        guest: M,
        clock: C,
    ) -> Self {
        Self {
            windows,
            cable,
            guest,
            clock,
            multiple: identity.settings.multiple,
            drive: Drive::new(identity),
            usable: true,
            alone,
            progress: Progress::Free,
            piece: None,
            withdrawn: false,
            unacknowledged: false,
            patience: None,
            own: Own::Idle,
        }
    }

    fn is_lent(&self) -> bool {
        matches!(self.own, Own::Lent(..))
    }

    /// The devices are doing something for the guest, and will show it the result.
    fn expect_interrupt(&mut self) {
        self.cable.shadow.outputs = None;
        self.unacknowledged = true;
        self.patience = None;
    }

    /// The guest's reset ends a command of ours too, which then starts again. So a guest never
    /// has to wait to reset a disk that hangs.
    fn follow_reset(&mut self) {
        self.own = match mem::replace(&mut self.own, Own::Idle) {
            Own::Lent(transfer, _) => Own::Waiting(transfer),
            own => own,
        };
        self.progress = Progress::Free;
        self.cable.shadow.inputs.device = 0;
        self.expect_interrupt();
        self.drive.was_reset();
        self.drive.unsettle(self.clock.now());
    }

    /// Whether the guest has nothing more to do with the devices, unless we act first.
    fn is_guest_done(&self) -> bool {
        match &self.progress {
            Progress::Watched(_) => false,
            Progress::Pio(pio) => pio.step == Step::Asking,
            Progress::Held(..) => true,
            Progress::Free => {
                let is_masked = self.cable.shadow.control.contains(Control::NO_INTERRUPT);
                (is_masked || !self.unacknowledged) && !self.cable.master.is_started()
            }
        }
    }

    fn can_borrow(&mut self, now: Duration) -> bool {
        self.follow_completion();
        let control = self.cable.shadow.control;
        let guest_is_done = match &self.progress {
            Progress::Watched(_) => return false,
            Progress::Pio(pio) if pio.step == Step::Running => return false,
            _ => self.is_guest_done(),
        };
        self.usable
            && !control.contains(Control::RESET)
            && self.cable.channel.status().is_quiet()
            && (guest_is_done || now >= *self.patience.get_or_insert(now + SETTLE))
    }

    fn borrow(&mut self, now: Duration) {
        if let Own::Waiting(transfer) = mem::replace(&mut self.own, Own::Idle) {
            self.own = match Loan::begin(&mut self.cable, &transfer, self.drive.tidying(), now) {
                Some(loan) => Own::Lent(transfer, loan),
                None => Own::Waiting(transfer),
            };
        }
    }
}

impl<R: Registers, M: GuestMemory, C: Clock> Disk for Ide<R, M, C> {
    fn info(&self) -> &DiskInfo {
        &self.drive.info
    }

    fn buffer(&mut self) -> &mut [u8] {
        self.drive.buffer()
    }

    fn is_available(&self) -> bool {
        let in_reset = self.cable.shadow.control.contains(Control::RESET);
        self.usable && !in_reset && self.drive.is_settled(self.clock.now())
    }

    fn start(&mut self, op: DiskOp) {
        self.own = Own::Waiting(self.drive.plan(op));
    }

    fn poll(&mut self) -> Poll<Result<(), DiskError>> {
        let now = self.clock.now();
        if matches!(self.own, Own::Waiting(_)) && self.can_borrow(now) {
            self.borrow(now);
        }
        let Own::Lent(_, loan) = &mut self.own else {
            return Poll::Pending;
        };
        let result = ready!(loan.poll(&mut self.cable, now));
        if loan.has_reset {
            self.drive.was_reset();
        }
        (self.own, self.unacknowledged) = (Own::Idle, false);
        self.assign_bus_master();
        Poll::Ready(result)
    }

    fn recall(&mut self) -> bool {
        let is_waiting = matches!(self.own, Own::Waiting(_));
        if is_waiting {
            self.own = Own::Idle;
        }
        is_waiting
    }
}
