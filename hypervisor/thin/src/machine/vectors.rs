//! The guest's vector registers, which stay in the CPU during an exit.

use core::arch::asm;

use lostwax_x86::emulate::{Vector, VectorSize, Vectors};
use x86_64::registers::control::{Cr4, Cr4Flags};

/// The registers of a guest that runs with this CR4.
pub struct GuestVectors(pub Cr4Flags);

/// Runs the one of sixteen instructions that names register `$number`.
macro_rules! with_register {
    ($number:expr, $value:expr, $instruction:literal) => {
        asm!(
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
            "    cmp {number}, \\n",
            "    jne 2f",
            $instruction,
            "2:",
            ".endr",
            number = in(reg_byte) $number,
            value = in(reg) $value,
            options(nostack),
        )
    };
}

impl GuestVectors {
    /// The guest may have changed its instruction since the exit, to one that it cannot run.
    fn enabled(&self, size: VectorSize, access: impl FnOnce()) {
        const AVX_STATE: u64 = 1 << 2;
        let host = Cr4::read();
        let lent = self.0 & (Cr4Flags::OSFXSR | Cr4Flags::OSXSAVE);
        // SAFETY: these bits only allow more instructions, and the guest has set them.
        unsafe { Cr4::write(host | lent) };
        let allowed = match size {
            VectorSize::Sse => lent.contains(Cr4Flags::OSFXSR),
            VectorSize::Avx => {
                lent.contains(Cr4Flags::OSXSAVE)
                    && x86_64::registers::xcontrol::XCr0::read_raw() & AVX_STATE != 0
            }
        };
        if allowed {
            access();
        }
        // SAFETY: it is the host's own value.
        unsafe { Cr4::write(host) };
    }
}

impl Vectors for GuestVectors {
    fn read(&mut self, number: u8, size: VectorSize) -> Vector {
        let mut value = Vector::default();
        // SAFETY: the instruction is enabled, and writes only `value`.
        self.enabled(size, || unsafe {
            match size {
                VectorSize::Sse => {
                    with_register!(number, &raw mut value, "movdqu [{value}], xmm\\n")
                }
                VectorSize::Avx => {
                    with_register!(number, &raw mut value, "vmovdqu [{value}], ymm\\n")
                }
            }
        });
        value
    }

    fn write(&mut self, number: u8, size: VectorSize, value: &Vector) {
        // SAFETY: the instruction is enabled, and our own code keeps nothing in these registers.
        self.enabled(size, || unsafe {
            match size {
                VectorSize::Sse => with_register!(number, value, "movdqu xmm\\n, [{value}]"),
                VectorSize::Avx => with_register!(number, value, "vmovdqu ymm\\n, [{value}]"),
            }
        });
    }
}
