//! The one CPUID leaf that the hypervisor answers itself.
//!
//! Any guest may ask it whether Lostwax is still there. The firmware's copy of this image also uses
//! it, once, to say how the boot went. The usual hypervisor leaves and bit are left alone, so that
//! the OS behaves as on the bare machine that it is about to have.

use alloc::string::ToString;
use core::arch::x86_64::{__cpuid_count, CpuidResult};

use lostwax_mediators::storage::Mediator;
use lostwax_stream::Startup;
use lostwax_wire::Stage;

use crate::crash::Lifeline;
use crate::firmware;
use crate::machine::clock::Tsc;
use crate::machine::{console, host};
use crate::residence::ticks;

/// "LW", in the range that no CPU uses.
pub const LEAF: u32 = 0x4C57_0000;

const SIGNATURE: &[u8; 12] = b"Lostwax thin";

/// Passed as the subleaf.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[repr(u32)]
pub enum News {
    #[error("the OS has taken over from the firmware")]
    OsStarted = 1,
    #[error(
        "the firmware finds no \\EFI\\BOOT\\BOOTX64.EFI on the image; install its boot loader at \
         that path"
    )]
    NoLoader,
    #[error("the firmware refuses the image's boot loader; check Secure Boot's keys")]
    LoaderRefused,
    #[error("the image's boot loader gave up; see the console for its reason")]
    LoaderReturned,
}

impl News {
    pub fn tell(self) {
        __cpuid_count(LEAF, self as u32);
    }

    /// It is only believed while the code that speaks is ours or the boot loader's. Bad news is
    /// the end.
    pub fn apply(self, stage: &mut Stage, service: &mut Lifeline, disk: &mut dyn Mediator) {
        match self {
            _ if *stage != Stage::Loader => {}
            Self::OsStarted => {
                log::info!("{self}");
                *stage = Stage::Os;
                ticks::os_started();
                disk.os_started();
                firmware::with(|services| services.has_os = true);
            }
            _ => {
                log::error!("{self}");
                console::drain(|line| service.log(line));
                let clock = &Tsc;
                // There is nobody else to tell.
                let _ = Startup { service, clock }.fail(self.to_string());
                host::halt()
            }
        }
    }

    pub fn from_subleaf(subleaf: u32) -> Option<Self> {
        use News::*;
        let all = [OsStarted, NoLoader, LoaderRefused, LoaderReturned];
        all.into_iter().find(|&news| news as u32 == subleaf)
    }
}

pub fn answer() -> CpuidResult {
    let word = |n: usize| u32::from_le_bytes(SIGNATURE.as_chunks().0[n]);
    CpuidResult {
        eax: LEAF,
        ebx: word(0),
        ecx: word(1),
        edx: word(2),
    }
}
