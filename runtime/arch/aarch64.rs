//! AArch64: system calls, and the entry points that rbolt links to.

use core::arch::{asm, global_asm};

#[path = "generic.rs"]
pub mod number;

/// # Safety
/// The arguments must be valid for that call.
pub unsafe fn system_call(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> usize {
    let result;
    // SAFETY: passed on to the caller.
    unsafe {
        asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c, in("x3") d, in("x4") e,
            in("x5") f, options(nostack));
    }
    result
}

pub fn trap() -> ! {
    // SAFETY: it does not return.
    unsafe { asm!("udf 0", options(noreturn)) }
}

global_asm!(
    r"
    .macro begin name
        .globl \name
        .type \name, @function
    \name:
        .cfi_startproc
        hint 34 // bti c
    .endm
    .macro end name
        .cfi_endproc
        .size \name, . - \name
    .endm
    .macro each op
        \op x0, x1, [sp, 16]
        \op x2, x3, [sp, 32]
        \op x4, x5, [sp, 48]
        \op x6, x7, [sp, 64]
        \op x8, x9, [sp, 80]
        \op x10, x11, [sp, 96]
        \op x12, x13, [sp, 112]
        \op x14, x15, [sp, 128]
        \op x16, x17, [sp, 144]
    .endm
    .macro preserving name, function
        begin \name
        sub sp, sp, 160
        .cfi_def_cfa_offset 160
        each stp
        mrs x9, nzcv
        stp x9, x30, [sp]
        .cfi_offset x30, -152
        bl \function
        ldp x9, x30, [sp]
        .cfi_restore x30
        msr nzcv, x9
        each ldp
        add sp, sp, 160
        .cfi_def_cfa_offset 0
        ret
        end \name
    .endm

    .text
    .balign 4
    // x0 holds the loader's finalizer.
    begin rbolt_start
        .cfi_undefined x30
        bl {start}
        mov x16, x0
        adr x0, rbolt_finish
        mov x30, xzr
        br x16
    end rbolt_start

    begin rbolt_finish
        b {finish}
    end rbolt_finish

    begin rbolt_init
        b {init}
    end rbolt_init

    begin rbolt_fini
        b {fini}
    end rbolt_fini

    preserving rbolt_dump, {dump}
    preserving rbolt_clear, {clear}
    preserving rbolt_record, {record}

    // A goroutine's stack has no room to spare, and Go's signal handlers expect the goroutine in x28. So this maps a
    // stack, and blocks all signals while it runs there. The stack starts with the set of all signals, the set that
    // was blocked, the old stack pointer and the return address.
    begin rbolt_dump_aside
        .cfi_undefined x30
        mov x0, 0
        mov x1, {aside_size}
        mov x2, {read_write}
        mov x3, {private_anonymous}
        mov x4, -1
        mov x5, 0
        mov x8, {mmap}
        svc 0
        tbnz x0, 63, 2f
        add x1, x0, x1
        str x4, [x1, -32]!
        add x2, x1, 8
        mov x9, sp
        stp x9, x30, [x1, 16]
        mov x0, {set_mask}
        mov x3, 8
        mov x8, {sigprocmask}
        svc 0
        mov sp, x1
        bl {dump}
        add x1, sp, 8
        ldp x9, x30, [sp, 16]
        mov sp, x9
        mov x0, {set_mask}
        mov x2, 0
        mov x3, 8
        mov x8, {sigprocmask}
        svc 0
        add x0, x1, 24
        mov x1, {aside_size}
        sub x0, x0, x1
        mov x8, {munmap}
        svc 0
    2:  ret
    end rbolt_dump_aside
    ",
    start = sym crate::start,
    finish = sym crate::finish,
    init = sym crate::init,
    fini = sym crate::fini,
    dump = sym crate::dump,
    clear = sym crate::clear,
    aside_size = const crate::aside::STACK_SIZE,
    read_write = const crate::aside::READ_WRITE,
    private_anonymous = const crate::aside::PRIVATE_ANONYMOUS,
    set_mask = const crate::aside::SET_MASK,
    mmap = const number::MMAP,
    munmap = const number::MUNMAP,
    sigprocmask = const number::RT_SIGPROCMASK,
    record = sym crate::record,
);
