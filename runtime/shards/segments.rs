//! The bases of the FS and GS segments.

use core::arch::asm;

use crate::arch::number;
use crate::system::{self, File, Mode};

/// Whether the instructions that read and write the bases may be used. Linux has allowed them since 5.9.
pub fn are_bases_readable() -> bool {
    const AT_HWCAP2: u64 = 26;
    const HWCAP2_FSGSBASE: u64 = 2;
    let mut vector = [0; 512];
    let len = File::open(b"/proc/self/auxv\0", Mode::Read).and_then(|file| file.read_at(0, &mut vector)).unwrap_or(0);
    let mut entries = vector.get(..len).unwrap_or(&[]).as_chunks().0.as_chunks().0.iter();
    let is_allowed = entries.any(|&[kind, value]: &[[u8; 8]; 2]| {
        u64::from_le_bytes(kind) == AT_HWCAP2 && u64::from_le_bytes(value) & HWCAP2_FSGSBASE != 0
    });
    // An emulator such as Valgrind may pass on the kernel's answer, and still lack the instructions.
    is_allowed && core::arch::x86_64::__cpuid_count(7, 0).ebx & 1 == 1
}

/// Asks the kernel, which works on any machine.
pub fn gs_base() -> Option<usize> {
    const ARCH_GET_GS: usize = 0x1004;
    let mut base = 0;
    // SAFETY: the kernel writes only to `base`.
    unsafe { system::call(number::ARCH_PRCTL, [ARCH_GET_GS, &raw mut base as usize, 0, 0, 0, 0]) }.ok().map(|_| base)
}

/// This and the next two need [`are_bases_readable`].
pub fn read_gs_base() -> usize {
    let base;
    // SAFETY: it only reads a register.
    unsafe { asm!("rdgsbase {}", out(reg) base, options(nomem, nostack, preserves_flags)) };
    base
}

pub fn read_fs_base() -> usize {
    let base;
    // SAFETY: it only reads a register.
    unsafe { asm!("rdfsbase {}", out(reg) base, options(nomem, nostack, preserves_flags)) };
    base
}

pub fn write_gs_base(base: usize) {
    // SAFETY: compiled code never uses GS, and the callers have seen that nothing but the counters does.
    unsafe { asm!("wrgsbase {}", in(reg) base, options(nostack, preserves_flags)) };
}
