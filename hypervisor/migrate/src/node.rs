//! What the engines need of the machine that they run on.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use lostwax_hal::{Disk, DmaLog, GuestPhys, NotGuestMemory, Part, Pipe};
use lostwax_wire::{Request, Verdict};

/// Either end of a transfer.
pub trait Node {
    fn now(&self) -> Duration;

    /// Lets the network do a bounded slice of work.
    fn serve(&mut self);

    fn pipe(&mut self) -> &mut dyn Pipe;

    /// Ends the connection at once.
    fn hang_up(&mut self);

    /// Has the image service asked, again and again until it answers.
    fn ask(&mut self, request: Request);

    /// Whether the last question has had its answer.
    fn is_answered(&self) -> bool;

    /// The latest of the service's verdicts on this transfer.
    fn verdict(&self) -> Verdict;

    fn disk(&mut self) -> &mut dyn Disk;
}

/// The node that has the instance.
///
/// All but the first two methods are called only while every CPU is [halted](crate::Sender::halted).
/// Their errors are for an operator.
pub trait Source: Node {
    fn read(&self, address: GuestPhys, into: &mut [u8]) -> Result<(), NotGuestMemory>;

    /// Whether none of the guest's commands is in the disk controller.
    fn is_drained(&mut self) -> bool;

    /// Puts the [ledger](crate::Sender::ledger) before the disk, and begins to track memory if it
    /// is to move. `Ok(Err(..))` names what is in the way for a moment.
    fn arm(&mut self) -> Result<Result<(), &'static str>, String>;

    /// Notes all memory that was written since the last call, besides by the disk's commands.
    fn harvest(&mut self, log: &mut dyn DmaLog) -> Result<(), String>;

    /// Whether the state could be saved now, or what is in the way.
    fn is_quiet(&mut self) -> Result<(), &'static str>;

    /// Stops the devices, and takes their state and the CPUs'. A failure leaves them running.
    fn save(&mut self, log: &mut dyn DmaLog) -> Result<Vec<Part>, String>;

    /// Undoes [`save`](Self::save).
    fn revive(&mut self, parts: &[Part]);
}

/// The node that gets the instance. It has no guest.
pub trait Destination: Node {
    /// Drops the connection, and waits for another. Says whether this node is one that is called.
    fn listen_again(&mut self) -> bool;

    /// Whether a connection stands, though nothing may have come by it.
    fn has_caller(&mut self) -> bool;

    fn write(&mut self, address: GuestPhys, from: &[u8]) -> Result<(), NotGuestMemory>;

    /// Whether these are all the parts, and can be read.
    fn check(&mut self, parts: &[Part]) -> Result<(), String>;
}
