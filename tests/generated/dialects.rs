//! The pieces of assembly routines, for each architecture.
//!
//! In a piece, `@n` is a small number, `@to` a label and `@data` the label of some data. The flags, and the registers
//! that a rewriter would like to borrow, are defined from the entry on and are live everywhere.

use crate::arch::Arch;

pub struct Dialect {
    pub entry: &'static str,
    pub operations: &'static [&'static str],
    /// Conditional branches to `@to`.
    pub branches: &'static [&'static str],
    pub jump: &'static str,
    /// Mixes in the eight bytes at `@data`.
    pub loads: &'static [&'static str],
    /// Jumps through `@data`, which has four 32-bit distances from itself.
    pub dispatch: &'static str,
    /// Mixes the live registers into the first argument.
    pub gather: &'static str,
    pub leave: &'static str,
}

impl Dialect {
    pub fn of(arch: Arch) -> &'static Self {
        match arch {
            Arch::X86_64 => &X86_64,
            Arch::AArch64 => &AARCH64,
            Arch::RiscV64 => &RISCV64,
        }
    }
}

const X86_64: Dialect = Dialect {
    entry: "mov %rsi, -8(%rsp); mov %rdi, -128(%rsp); lea @n(%rdi), %r11; mov %rsi, %rax; cmp %sil, %dil",
    operations: &[
        "adc $@n, %rdi",
        "sbb %rsi, %r11",
        "cmp %al, %dil",
        "cmovs %r11, %rsi",
        "lea @n(%rdi, %r11, 2), %rdi",
        "xor -8(%rsp), %rax",
        "xchg %rsi, %rax; bswap %rdi",
        "mov %edi, %ecx; and $3, %ecx; jrcxz 2f; 1: adc %rsi, %rdi; loop 1b; 2:",
        "test $2, %dil; jz 1f; lock; 1: incq -8(%rsp)",
    ],
    branches: &["jb @to", "jbe @to", "jns @to", "jp @to", "test $@n, %dil; jz @to"],
    jump: "jmp @to",
    loads: &["adc @data(%rip), %rdi", "lea @data(%rip), %rdx; add (%rdx), %rdi"],
    dispatch: "mov %edi, %ecx; and $3, %ecx; lea @data(%rip), %rdx; movslq (%rdx, %rcx, 4), %rcx; add %rdx, %rcx; \
               cmp %sil, %dil; jmp *%rcx",
    gather: "adc %r11, %rdi; add %rax, %rdi; add -8(%rsp), %rdi; xor -128(%rsp), %rdi",
    leave: "lea (%rdi, %rsi, 2), %rax; ret",
};

const AARCH64: Dialect = Dialect {
    entry: "add x16, x0, @n; eor x17, x0, x1; mov x9, x1; cmp w0, w1",
    operations: &[
        "adcs x0, x0, x16",
        "sbc x17, x17, x1",
        "cmp w9, w0",
        "csel x1, x17, x9, mi",
        "add x0, x0, x17, lsl 1",
        "ccmp w0, w16, 2, hi",
        "add x9, x9, @n; rev x0, x0",
        "and x2, x0, 3; cbz x2, 2f; 1: adc x0, x0, x1; sub x2, x2, 1; cbnz x2, 1b; 2:",
    ],
    branches: &["b.lo @to", "b.ge @to", "b.mi @to", "tbz x0, @n, @to", "and x2, x0, 3; cbz x2, @to"],
    jump: "b @to",
    loads: &[
        "ldr x2, @data; adc x0, x0, x2",
        "adr x2, @data; ldr x2, [x2]; add x0, x0, x2",
        "ldr d0, @data; fmov x2, d0; eor x0, x0, x2",
    ],
    dispatch: "and x2, x0, 3; adrp x3, @data; add x3, x3, :lo12:@data; ldrsw x2, [x3, x2, lsl 2]; add x2, x2, x3; br x2",
    gather: "adc x0, x0, x16; add x0, x0, x17; eor x0, x0, x9",
    leave: "add x0, x0, x1, lsl 1; ret",
};

const RISCV64: Dialect = Dialect {
    entry: "addi t0, a0, @n; xor t1, a0, a1; mv t2, a1; not t6, a0",
    operations: &[
        "add a0, a0, t0",
        "sub t1, t1, a1",
        "sltu a2, t2, a0; add t6, t6, a2",
        "srli a2, a0, @n; xor a0, a0, a2",
        "mul a1, a1, t6; addi a1, a1, @n",
        "addiw t2, t1, @n",
        "andi a2, a0, 3; beqz a2, 2f; 1: add a0, a0, a1; addi a2, a2, -1; bnez a2, 1b; 2:",
    ],
    branches: &["bltu a0, t1, @to", "bge a1, t2, @to", "bltz a0, @to", "andi a2, a0, @n; beqz a2, @to"],
    jump: "j @to",
    loads: &["ld a2, @data; add a0, a0, a2", "lla a2, @data; ld a2, 0(a2); xor a0, a0, a2"],
    dispatch: "andi a2, a0, 3; slli a2, a2, 2; lla a3, @data; add a2, a2, a3; lw a2, 0(a2); add a2, a2, a3; jr a2",
    gather: "add a0, a0, t0; xor a0, a0, t1; add a0, a0, t2; sub a0, a0, t6",
    leave: "add a0, a0, a1; ret",
};
