//! RISC-V: system calls, and the entry points that rbolt links to.

use core::arch::{asm, global_asm};

#[path = "generic.rs"]
pub mod number;

/// # Safety
/// The arguments must be valid for that call.
pub unsafe fn system_call(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> usize {
    let result;
    // SAFETY: passed on to the caller.
    unsafe {
        asm!("ecall", in("a7") number, inlateout("a0") a => result, in("a1") b, in("a2") c, in("a3") d, in("a4") e,
            in("a5") f, options(nostack));
    }
    result
}

pub fn trap() -> ! {
    // SAFETY: it does not return.
    unsafe { asm!("unimp", options(noreturn)) }
}

global_asm!(
    r"
    .macro begin name
        .globl \name
        .type \name, @function
    \name:
        .cfi_startproc
    .endm
    .macro end name
        .cfi_endproc
        .size \name, . - \name
    .endm
    .macro each op
        .set .Lslot, 0
        .irp register, ra, t0, t1, t2, t3, t4, t5, t6, a0, a1, a2, a3, a4, a5, a6, a7
            \op \register, .Lslot(sp)
            .set .Lslot, .Lslot + 8
        .endr
    .endm
    .macro preserving name, function
        begin \name
        addi sp, sp, -128
        .cfi_def_cfa_offset 128
        each sd
        .cfi_offset ra, -128
        call \function
        each ld
        .cfi_restore ra
        addi sp, sp, 128
        .cfi_def_cfa_offset 0
        ret
        end \name
    .endm

    .text
    .balign 4
    // a0 holds the loader's finalizer.
    begin rbolt_start
        .cfi_undefined ra
        call {start}
        mv t1, a0
        lla a0, rbolt_finish
        li ra, 0
        jr t1
    end rbolt_start

    begin rbolt_finish
        tail {finish}
    end rbolt_finish

    begin rbolt_init
        tail {init}
    end rbolt_init

    begin rbolt_fini
        tail {fini}
    end rbolt_fini

    preserving rbolt_dump, {dump}
    preserving rbolt_clear, {clear}
    preserving rbolt_record, {record}
    ",
    start = sym crate::start,
    finish = sym crate::finish,
    init = sym crate::init,
    fini = sym crate::fini,
    dump = sym crate::dump,
    clear = sym crate::clear,
    record = sym crate::record,
);
