//! `lostwax.efi`: a hypervisor that lends its guest a whole disk, and then leaves.
//!
//! The image runs twice over. The firmware's copy moves a second copy into reserved memory and
//! calls it. That one, the resident copy, starts the deployment, puts the CPU under itself, and
//! lets the first go on as its guest, which starts the boot loader on the disk.
//!
//! - [`boot`] is all that calls the firmware. No exit ever does.
//! - [`machine`] is the bare hardware: memory, clock, console, APIC and the host's own tables.
//! - [`vcpu`] is the seam between vendors. [`svm`] is AMD's side of it and [`vmx`] Intel's, and
//!   [`vendor`] chooses. Both obey the same [`traps`].
//! - [`exit`] handles what the guest does, [`runtime`] gives the engine its time, [`smp`] catches
//!   the other CPUs, and [`controller`] follows the disk controller when the guest moves it.
//! - [`nic`] holds the NICs that are fenced, or shared with the guest.
//! - [`departure`] decides whether to leave, and [`leave`] takes each CPU out.
//! - [`residence`] takes the runtime's place if the hypervisor is to stay. It then follows the
//!   OS's calls of the [`firmware`], and may [`transfer`] the instance.
//! - [`guard`] keeps a resident instance from going round the hypervisor.

#![no_std]
#![no_main]

extern crate alloc;

mod boot;
mod controller;
mod crash;
mod departure;
mod exit;
mod firmware;
mod guard;
mod hypercall;
mod leave;
mod machine;
mod nic;
mod platform;
mod residence;
mod runtime;
mod smp;
mod svm;
mod transfer;
mod traps;
mod turns;
mod vcpu;
mod vendor;
mod vmx;

#[uefi::entry]
fn main() -> uefi::Status {
    vendor::detect();
    boot::run()
}
