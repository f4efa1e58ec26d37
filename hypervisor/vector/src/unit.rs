//! Which instructions a call may use.

use core::arch::asm;
use core::arch::x86_64::{__cpuid, __cpuid_count};
use core::fmt;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crate::registers::{self, AVX_STATE, IMAGE_BYTES, SSE_STATE, ZMM_STATE};

const HAS_SSSE3: u32 = 1 << 9;
const HAS_SSE41: u32 = 1 << 19;
const HAS_XSAVE: u32 = 1 << 26;
const HAS_AVX: u32 = 1 << 28;
const FEATURES_LEAF: u32 = 7;
const HAS_AVX2: u32 = 1 << 5;
const HAS_BMI2: u32 = 1 << 8;
const XSAVE_LEAF: u32 = 0xD;

static ALLOWED: AtomicU8 = AtomicU8::new(0);

/// A set of vector instructions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    /// It needs nothing of XCR0, and so serves under firmware and boot loaders.
    Sse41 = 1,
    Avx2 = 2,
}

/// Lets calls on all CPUs use these units, and no others. Those that the CPU lacks are passed over.
///
/// # Safety
///
/// Wherever a call is made from now on, CR0.EM and CR0.TS must be clear, and CR4.OSFXSR set. For
/// [`Unit::Avx2`], CR4.OSXSAVE must be set too. All that holds in a process on Linux.
pub unsafe fn allow(units: impl IntoIterator<Item = Unit>) {
    let units = units.into_iter().filter(|unit| unit.is_present());
    ALLOWED.store(units.fold(0, |set, unit| set | unit as u8), Relaxed);
}

impl Unit {
    pub const ALL: [Self; 2] = [Self::Sse41, Self::Avx2];

    pub fn is_present(self) -> bool {
        let has = |register: u32, bits: u32| register & bits == bits;
        match self {
            Self::Sse41 => has(__cpuid(1).ecx, HAS_SSSE3 | HAS_SSE41),
            Self::Avx2 => {
                let last = __cpuid_count(XSAVE_LEAF, ZMM_STATE.trailing_zeros());
                __cpuid(0).eax >= XSAVE_LEAF
                    && has(__cpuid(1).ecx, HAS_XSAVE | HAS_AVX)
                    && has(__cpuid_count(FEATURES_LEAF, 0).ebx, HAS_AVX2 | HAS_BMI2)
                    && last.ebx as usize + last.eax as usize <= IMAGE_BYTES
            }
        }
    }

    /// The widest that is allowed, and that XCR0 has on.
    pub fn current() -> Option<Self> {
        let allowed = ALLOWED.load(Relaxed);
        let is_allowed = |unit: Self| allowed & unit as u8 != 0;
        if is_allowed(Self::Avx2) {
            let xcr0: u32;
            // SAFETY: CR4.OSXSAVE is set, as the caller of `allow` has promised.
            unsafe {
                asm!("xgetbv", in("ecx") 0, out("eax") xcr0, out("edx") _, options(nomem, nostack));
            }
            if xcr0 & (SSE_STATE | AVX_STATE) == SSE_STATE | AVX_STATE {
                return Some(Self::Avx2);
            }
        }
        is_allowed(Self::Sse41).then_some(Self::Sse41)
    }

    /// Runs `work`, and then undoes what this unit's instructions did to the registers.
    ///
    /// # Safety
    ///
    /// The unit must be the [current](Self::current) one.
    pub(crate) unsafe fn borrow<F: FnMut()>(self, mut work: F) {
        unsafe extern "sysv64" fn call<F: FnMut()>(work: *mut ()) {
            // SAFETY: it is the closure below, which nothing else uses meanwhile.
            unsafe { (*work.cast::<F>())() }
        }

        let work = (&raw mut work).cast();
        // SAFETY: the instructions are on, as the caller promises.
        unsafe {
            match self {
                Self::Sse41 => registers::keeping_sse(work, call::<F>),
                Self::Avx2 => registers::keeping_avx(work, call::<F>),
            }
        }
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Sse41 => "SSE4.1",
            Self::Avx2 => "AVX2",
        })
    }
}
