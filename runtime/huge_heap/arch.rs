//! Each target's entry to the hook, and its system calls.
//!
//! The hook stands in for an entry point or an initializer and jumps on to that, so it keeps the stack pointer, the
//! return address and the three argument registers. `link.ld` puts the entry first in the image, and the parameters
//! last.

pub use target::{BRK, MADVISE, PRLIMIT, system_call};

macro_rules! entry {
    ($body:literal) => {
        core::arch::global_asm!(
            ".pushsection .rbolt.first, \"ax\"",
            ".balign 8",
            ".globl rbolt_huge_heap",
            ".type rbolt_huge_heap, @function",
            "rbolt_huge_heap:",
            ".cfi_startproc",
            $body,
            ".cfi_endproc",
            ".size rbolt_huge_heap, . - rbolt_huge_heap",
            ".popsection",
            ".pushsection .rbolt.last, \"a\"",
            ".balign 8",
            "2: .zero {size}",
            ".popsection",
            start = sym crate::start,
            size = const size_of::<crate::Parameters>(),
        );
    };
}

#[cfg(target_arch = "x86_64")]
mod target {
    pub const BRK: usize = 12;
    pub const MADVISE: usize = 28;
    pub const PRLIMIT: usize = 302;

    // This target's code has no vector spills, so it does not need an aligned stack.
    entry!(
        "
        endbr64
        .irp register, rdi, rsi, rdx
            push \\register
            .cfi_adjust_cfa_offset 8
        .endr
        lea rdi, [rip + 2f]
        lea rsi, [rsp + 24]
        call {start}
        .irp register, rdx, rsi, rdi
            pop \\register
            .cfi_adjust_cfa_offset -8
        .endr
        jmp rax
        "
    );

    /// # Safety
    /// The arguments must be valid for that call.
    pub unsafe fn system_call(number: usize, [a, b, c, d]: [usize; 4]) -> isize {
        let result;
        // SAFETY: passed on to the caller.
        unsafe {
            core::arch::asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
                lateout("rcx") _, lateout("r11") _, options(nostack));
        }
        result
    }
}

#[cfg(target_arch = "aarch64")]
mod target {
    pub const BRK: usize = 214;
    pub const MADVISE: usize = 233;
    pub const PRLIMIT: usize = 261;

    entry!(
        "
        hint 34 // bti c
        stp x0, x1, [sp, -32]!
        .cfi_adjust_cfa_offset 32
        stp x2, x30, [sp, 16]
        .cfi_rel_offset x30, 24
        adr x0, 2f
        add x1, sp, 32
        bl {start}
        mov x16, x0
        ldp x2, x30, [sp, 16]
        .cfi_restore x30
        ldp x0, x1, [sp], 32
        .cfi_adjust_cfa_offset -32
        br x16
        "
    );

    /// # Safety
    /// The arguments must be valid for that call.
    pub unsafe fn system_call(number: usize, [a, b, c, d]: [usize; 4]) -> isize {
        let result;
        // SAFETY: passed on to the caller.
        unsafe {
            core::arch::asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c, in("x3") d,
                options(nostack));
        }
        result
    }
}

#[cfg(target_arch = "riscv64")]
mod target {
    pub const BRK: usize = 214;
    pub const MADVISE: usize = 233;
    pub const PRLIMIT: usize = 261;

    entry!(
        "
        addi sp, sp, -32
        .cfi_adjust_cfa_offset 32
        sd a0, 0(sp)
        sd a1, 8(sp)
        sd a2, 16(sp)
        sd ra, 24(sp)
        .cfi_rel_offset ra, 24
        lla a0, 2f
        addi a1, sp, 32
        call {start}
        mv t1, a0
        ld a0, 0(sp)
        ld a1, 8(sp)
        ld a2, 16(sp)
        ld ra, 24(sp)
        .cfi_restore ra
        addi sp, sp, 32
        .cfi_adjust_cfa_offset -32
        jr t1
        "
    );

    /// # Safety
    /// The arguments must be valid for that call.
    pub unsafe fn system_call(number: usize, [a, b, c, d]: [usize; 4]) -> isize {
        let result;
        // SAFETY: passed on to the caller.
        unsafe {
            core::arch::asm!("ecall", in("a7") number, inlateout("a0") a => result, in("a1") b, in("a2") c, in("a3") d,
                options(nostack));
        }
        result
    }
}
