//! I/O ports.

use lostwax_hal::Width;
use x86_64::instructions::port::Port;

/// # Safety
///
/// The port's device must be the guest's or ours to use.
pub unsafe fn input(port: u16, width: Width) -> u32 {
    // SAFETY: as the caller promises.
    unsafe {
        match width {
            Width::Byte => Port::<u8>::new(port).read().into(),
            Width::Word => Port::<u16>::new(port).read().into(),
            Width::Dword => Port::new(port).read(),
        }
    }
}

/// # Safety
///
/// As for [`input`].
pub unsafe fn output(port: u16, width: Width, value: u32) {
    core::sync::atomic::fence(core::sync::atomic::Ordering::Release);
    // SAFETY: as the caller promises.
    unsafe {
        match width {
            Width::Byte => Port::new(port).write(value as u8),
            Width::Word => Port::new(port).write(value as u16),
            Width::Dword => Port::new(port).write(value),
        }
    }
}
