//! PCI functions, through the firmware's PCI I/O protocol (UEFI 2.10, 14.4).

use alloc::vec::Vec;
use core::ops::Range;
use core::ptr::{self, NonNull};

use lostwax_hal::{PciFunction, Window};
use lostwax_mediators::PciId;
use lostwax_x86::pci::{self, Space};
use uefi::boot::{self, OpenProtocolAttributes, OpenProtocolParams, ScopedProtocol};
use uefi::proto::{ProtocolPointer, unsafe_protocol};
use uefi::{Handle, Status, StatusExt};

use super::error::{BootError, Doing};
use crate::machine::config::PciAddress;
use crate::machine::device::{Block, Region};

pub const PORTS: u64 = 0x100;
pub const MEMORY: u64 = 0x200;
pub const BUS_MASTER: u64 = 0x400;

const ADDRESS_SPACE_TAG: u8 = 0x8A;
const WIDTH_8: u32 = 0;
const ATTRIBUTES_GET: u32 = 0;
const ATTRIBUTES_ENABLE: u32 = 2;
const ATTRIBUTES_DISABLE: u32 = 3;
const ATTRIBUTES_SUPPORTED: u32 = 4;

#[repr(C)]
#[unsafe_protocol("4cf5b200-68b8-4ca5-9eec-b23e3f50029a")]
struct PciIo {
    _memory_and_ports: [usize; 6],
    read_config: unsafe extern "efiapi" fn(&Self, u32, u32, usize, *mut u8) -> Status,
    _write_config_and_dma: [usize; 7],
    location: extern "efiapi" fn(&Self, &mut usize, &mut usize, &mut usize, &mut usize) -> Status,
    attributes: extern "efiapi" fn(&Self, u32, u64, Option<&mut u64>) -> Status,
    bar: extern "efiapi" fn(&Self, u8, Option<&mut u64>, &mut *mut AddressSpace) -> Status,
}

/// An ACPI QWORD address space descriptor.
#[repr(C, packed)]
struct AddressSpace {
    _header: [u8; 14],
    start: u64,
    _end_and_translation: [u64; 2],
    bytes: u64,
}

pub struct Function {
    pub handle: Handle,
    pub address: PciAddress,
    pub id: PciId,
    /// With their indices. Only disk controllers and NICs have theirs listed.
    pub bars: Vec<(u8, Region)>,
    io: ScopedProtocol<PciIo>,
}

/// Every function in segment 0.
pub fn functions() -> Result<Vec<Function>, BootError> {
    let handles = boot::locate_handle_buffer(boot::SearchType::from_proto::<PciIo>());
    let handles = handles.doing("list the PCI devices")?;
    Ok(handles.iter().filter_map(|&h| Function::open(h)).collect())
}

/// Opens a protocol without disturbing the drivers that use it.
pub fn peek<P: ProtocolPointer + ?Sized>(handle: Handle) -> uefi::Result<ScopedProtocol<P>> {
    let params = OpenProtocolParams {
        handle,
        agent: boot::image_handle(),
        controller: None,
    };
    // SAFETY: nothing uninstalls a protocol while we hold it. Only we run, and we don't.
    unsafe { boot::open_protocol(params, OpenProtocolAttributes::GetProtocol) }
}

impl Function {
    fn open(handle: Handle) -> Option<Self> {
        let io = peek::<PciIo>(handle).ok()?;
        let [mut segment, mut bus, mut device, mut function] = [0; 4];
        let located = (io.location)(&io, &mut segment, &mut bus, &mut device, &mut function);
        let mut header = [0; 12];
        // SAFETY: the buffer holds as many bytes as are asked for.
        let read = unsafe { (io.read_config)(&io, WIDTH_8, 0, header.len(), header.as_mut_ptr()) };
        let [v0, v1, d0, d1, .., interface, subclass, class] = header;
        let mut function =
            (located.is_success() && read.is_success() && segment == 0).then(|| Self {
                handle,
                address: PciAddress((bus << 8 | device << 3 | function) as u16),
                id: PciId {
                    vendor: u16::from_le_bytes([v0, v1]),
                    device: u16::from_le_bytes([d0, d1]),
                    class,
                    subclass,
                    interface,
                },
                bars: Vec::new(),
                io,
            })?;
        if function.id.is_storage() || function.id.is_network() {
            function.bars = function.find_bars();
        }
        Some(function)
    }

    /// Firmwares differ in how they count a BAR of 64 bits, so each is known by its address.
    fn find_bars(&self) -> Vec<(u8, Region)> {
        let ranges: Vec<_> = (0..pci::BARS).filter_map(|n| self.nth_range(n)).collect();
        let sized = pci::bars(&self.address).filter_map(|bar| {
            let range = ranges
                .iter()
                .find(|range| range.start == bar.start && bar.start != 0)?;
            // SAFETY: the firmware has put the function's registers there.
            Some((bar.index, unsafe { Region::new(bar.space, range.clone()) }))
        });
        sized.collect()
    }

    fn nth_range(&self, n: u8) -> Option<Range<u64>> {
        let mut space = ptr::null_mut();
        (self.io.bar)(&self.io, n, None, &mut space)
            .to_result()
            .ok()?;
        let space = NonNull::new(space)?;
        // SAFETY: the firmware has allocated the descriptor from its pool, for us to free. For an
        // unused BAR it holds only an end tag.
        unsafe {
            let described = (space.cast::<u8>().read() == ADDRESS_SPACE_TAG).then(|| space.read());
            let _ = boot::free_pool(space.cast());
            described.map(|AddressSpace { start, bytes, .. }| start..start + bytes)
        }
    }

    pub fn region(&self, window: Window) -> Option<Region> {
        match window {
            Window::Bar(wanted) => {
                let found = self.bars.iter().find(|(index, _)| *index == wanted);
                found.map(|(_, region)| region.clone())
            }
            Window::Ports(ports) => {
                // SAFETY: its driver knows that the function has these ports.
                Some(unsafe { Region::new(Space::Ports, ports.start.into()..ports.end.into()) })
            }
        }
    }

    /// Also turns on the bridges above it. Returns those of the attributes that were off, and
    /// passes over those that the function does not have.
    pub fn enable(&self, attributes: u64) -> Result<u64, BootError> {
        let action = "enable a device";
        let attributes = attributes & self.ask(ATTRIBUTES_SUPPORTED).doing(action)?;
        let before = self.ask(ATTRIBUTES_GET).doing(action)?;
        self.change(ATTRIBUTES_ENABLE, attributes).doing(action)?;
        Ok(attributes & !before)
    }

    pub fn disable(&self, attributes: u64) -> Result<(), BootError> {
        self.change(ATTRIBUTES_DISABLE, attributes)
            .doing("disable a device")
    }

    /// Lets the firmware's driver start the device, if it has not.
    pub fn connect(&self) {
        // It is an error to have no driver, or none left to start.
        let _ = boot::connect_controller(self.handle, &[], None, false);
    }

    pub fn disconnect(&self) -> Result<(), BootError> {
        let disconnect = || boot::disconnect_controller(self.handle, None, None);
        // iPXE lets go of a NIC together with its children, and then fails when told to let go of
        // the NIC. A second call shows whether any driver is left.
        disconnect()
            .or_else(|_| disconnect())
            .doing("let go of a device")
    }

    fn ask(&self, operation: u32) -> uefi::Result<u64> {
        let mut attributes = 0;
        let status = (self.io.attributes)(&self.io, operation, 0, Some(&mut attributes));
        status.to_result_with_val(|| attributes)
    }

    fn change(&self, operation: u32, attributes: u64) -> uefi::Result {
        (self.io.attributes)(&self.io, operation, attributes, None).to_result()
    }
}

impl PciFunction for Function {
    type Registers = Block;

    fn config(&self) -> Block {
        Block::Config(self.address)
    }

    fn window(&self, window: Window) -> Option<Block> {
        self.region(window).map(Block::Region)
    }
}
