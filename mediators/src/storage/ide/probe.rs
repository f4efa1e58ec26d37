//! Finding a controller's channels (PCI IDE Controller Specification 1.0), and their disks.

use alloc::boxed::Box;
use alloc::vec::Vec;

use lostwax_hal::{Attachment, Clock, GuestMemory, PciFunction, Registers, Window};

use super::Ide;
use super::bus_master::{BusMaster, Use};
use super::channel::{self, Channel};
use super::loan::{self, Cable};
use super::regs::{self, DmaStatus, Status};
use super::shadow::Shadow;
use crate::register::{Block, Register};
use crate::storage::Probed;
use crate::storage::ata::{IDENTIFY_BYTES, Identity, Taskfile};

/// In the configuration space. Bits 0 and 2 say which channels are in native mode.
const INTERFACE: Register<u8> = Register::at(0x09);

/// Each channel's command block and control register, in compatibility mode.
const LEGACY_PORTS: [(u16, u16); 2] = [(0x1F0, 0x3F6), (0x170, 0x376)];

/// Where the control register is in its BAR.
const NATIVE_CONTROL: usize = 2;

/// By channel and device.
const PLACES: [(u8, u8); 4] = [(0, 0), (0, 1), (1, 0), (1, 1)];

/// In the last two fields after a reset, when such a drive's status is zero.
const PACKET_SIGNATURE: [u8; 2] = [0x14, 0xEB];

const BUS_MASTER: Window = Window::Bar(4);

pub fn probe<F, M, C>(function: &F, guest: M, clock: C) -> Vec<Probed>
where
    F: PciFunction,
    M: GuestMemory + Clone + 'static,
    C: Clock + Clone + 'static,
{
    // Before any command, which would overwrite an optical drive's signature.
    let cables = PLACES
        .into_iter()
        .filter_map(|(channel, device)| connect(function, channel, device));
    let alone = cables.filter(|(_, cable)| is_present(cable)).count() <= 1;
    let disk = |(channel, device)| {
        let (windows, mut cable) = connect(function, channel, device)?;
        let identity = identify(&mut cable, Attachment::Ide { channel, device }, &clock)?;
        Some(Box::new(Ide::new(
            windows,
            cable,
            identity,
            alone,
            guest.clone(),
            clock.clone(),
        )) as _)
    };
    PLACES.into_iter().filter_map(disk).map(Ok).collect()
}

fn connect<F: PciFunction>(
    function: &F,
    number: u8,
    unit: u8,
) -> Option<([Window; 3], Cable<F::Registers>)> {
    let config = Block {
        registers: function.config(),
        base: 0,
    };
    let (command, control) = LEGACY_PORTS[usize::from(number)];
    let (command, control, control_base) = match config.load(INTERFACE) >> (2 * number) & 1 {
        0 => (
            Window::Ports(command..command + 8),
            Window::Ports(control..control + 1),
            0,
        ),
        _ => (
            Window::Bar(2 * number),
            Window::Bar(2 * number + 1),
            NATIVE_CONTROL,
        ),
    };
    let block = |window: &Window, base| {
        let registers = function.window(window.clone())?;
        Some(Block { registers, base })
    };
    let cable = Cable {
        channel: Channel {
            command: block(&command, 0)?,
            control: block(&control, control_base)?,
        },
        master: BusMaster::new(block(&BUS_MASTER, regs::DMA_BYTES * usize::from(number))?),
        shadow: Shadow::default(),
        unit,
    };
    // Our DMA would collide with the guest's on the other channel, which we do not watch.
    let simplex = cable.master.status().contains(DmaStatus::SIMPLEX);
    (!simplex).then_some(([command, control, BUS_MASTER], cable))
}

fn is_present(cable: &Cable<impl Registers>) -> bool {
    let channel = &cable.channel;
    channel.select(channel::selector(cable.unit));
    let status = channel.status();
    let field = |back| {
        channel
            .command
            .load::<u8>(Register::at(regs::FIELDS.end() - back))
    };
    let signature = [field(1), field(0)];
    channel.select(channel::selector(0));
    !status.is_floating() && (!status.is_empty() || signature == PACKET_SIGNATURE)
}

/// Leaves the first device selected and interrupts unmasked, as they are at power-on.
fn identify(
    cable: &mut Cable<impl Registers>,
    attachment: Attachment,
    clock: &impl Clock,
) -> Option<Identity> {
    let selected = cable.channel.select(channel::selector(cable.unit));
    let status = cable.channel.status();
    cable.channel.select(channel::selector(0));
    if !selected || status.is_floating() || !status.contains(Status::READY) {
        return None;
    }
    let answer = loan::ask(
        cable,
        Taskfile::identify(),
        Taskfile::check_power_mode(),
        clock,
    );
    cable.master.put_to(Use::Guest);
    cable.shadow = Shadow::default();
    Identity::parse(answer?.get(..IDENTIFY_BYTES)?, attachment)
}
