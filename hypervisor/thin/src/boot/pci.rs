//! PCI functions, through the firmware's PCI I/O protocol (UEFI 2.10, 14.4).

use alloc::vec::Vec;
use core::ops::Range;
use core::ptr::{self, NonNull};

use lostwax_mediators::PciId;
use uefi::boot::{self, OpenProtocolAttributes, OpenProtocolParams, ScopedProtocol};
use uefi::proto::{ProtocolPointer, unsafe_protocol};
use uefi::{Handle, Status, StatusExt};

use super::error::{BootError, Doing};
use crate::machine::memory::Mmio;
use crate::platform::PciAddress;

pub const PORTS: u64 = 0x100;
pub const MEMORY: u64 = 0x200;
pub const BUS_MASTER: u64 = 0x400;

const WIDTH_8: u32 = 0;
const ATTRIBUTES_GET: u32 = 0;
const ATTRIBUTES_ENABLE: u32 = 2;
const ATTRIBUTES_DISABLE: u32 = 3;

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
            io,
        })
    }

    pub fn bar(&self, index: u8) -> Result<Range<u64>, BootError> {
        let mut space = ptr::null_mut();
        let status = (self.io.bar)(&self.io, index, None, &mut space);
        status.to_result().doing("locate a device's registers")?;
        let space = NonNull::new(space).expect("a descriptor, on success");
        // SAFETY: the firmware has allocated the descriptor from its pool, for us to free.
        unsafe {
            let AddressSpace { start, bytes, .. } = space.read();
            let _ = boot::free_pool(space.cast());
            Ok(start..start + bytes)
        }
    }

    pub fn registers(&self, bar: u8) -> Result<Mmio, BootError> {
        // SAFETY: the range is that of a device's registers.
        self.bar(bar).map(|range| unsafe { Mmio::new(range) })
    }

    /// Also turns on the bridges above it. Returns those of the attributes that were off.
    pub fn enable(&self, attributes: u64) -> Result<u64, BootError> {
        let mut before = 0;
        (self.io.attributes)(&self.io, ATTRIBUTES_GET, 0, Some(&mut before))
            .to_result()
            .and_then(|()| self.change(ATTRIBUTES_ENABLE, attributes))
            .doing("enable a device")?;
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
        boot::disconnect_controller(self.handle, None, None).doing("let go of a device")
    }

    fn change(&self, operation: u32, attributes: u64) -> uefi::Result {
        (self.io.attributes)(&self.io, operation, attributes, None).to_result()
    }
}

impl lostwax_hal::PciFunction for Function {
    type Registers = Mmio;

    fn config(&self) -> Mmio {
        // SAFETY: the range is empty.
        unsafe { Mmio::new(0..0) }
    }

    fn window(&self, window: lostwax_hal::Window) -> Option<Mmio> {
        match window {
            lostwax_hal::Window::Bar(bar) => self.registers(bar).ok(),
            lostwax_hal::Window::Ports(_) => None,
        }
    }
}
