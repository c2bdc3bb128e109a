//! The start-up hook of `-hugify`, which is an image of its own.
//!
//! It advises huge pages for the hot code, which lets page faults and khugepaged bring them, and then asks for them at
//! once, which Linux 6.1 and later can do. Either call may fail, and the program then runs on small pages.
//!
//! It stands in for an entry point or an initializer and jumps on to that, so it keeps the argument registers and
//! uses no stack. rbolt fills in its last three words, each a distance from the first of them: the start of the
//! pages, their end, and where to go on.

#![no_std]
#![no_main]

const MADV_HUGEPAGE: usize = 14;
const MADV_COLLAPSE: usize = 25;

macro_rules! hook {
    ($body:literal, madvise = $number:literal) => {
        core::arch::global_asm!(
            ".text",
            ".balign 8",
            ".globl rbolt_hugify",
            ".type rbolt_hugify, @function",
            "rbolt_hugify:",
            ".cfi_startproc",
            $body,
            ".cfi_endproc",
            ".size rbolt_hugify, . - rbolt_hugify",
            ".balign 8",
            "2: .8byte 0, 0, 0",
            madvise = const $number,
            advise = const MADV_HUGEPAGE,
            collapse = const MADV_COLLAPSE,
        );
    };
}

#[cfg(target_arch = "x86_64")]
hook!(
    "
    endbr64
    mov r8, rdi
    mov r9, rsi
    mov r10, rdx
    lea rax, [rip + 2f]
    mov rdi, [rax]
    mov rsi, [rax + 8]
    sub rsi, rdi
    add rdi, rax
    mov edx, {advise}
    mov eax, {madvise}
    syscall
    mov edx, {collapse}
    mov eax, {madvise}
    syscall
    mov rdi, r8
    mov rsi, r9
    mov rdx, r10
    lea rax, [rip + 2f]
    add rax, [rax + 16]
    jmp rax
    ",
    madvise = 28
);

#[cfg(target_arch = "aarch64")]
hook!(
    "
    hint 34 // bti c
    mov x9, x0
    mov x10, x1
    mov x11, x2
    adr x16, 2f
    ldp x12, x1, [x16]
    sub x1, x1, x12
    add x0, x16, x12
    mov x2, {advise}
    mov x8, {madvise}
    svc 0
    add x0, x16, x12
    mov x2, {collapse}
    svc 0
    mov x0, x9
    mov x1, x10
    mov x2, x11
    ldr x12, [x16, 16]
    add x16, x16, x12
    br x16
    ",
    madvise = 233
);

#[cfg(target_arch = "riscv64")]
hook!(
    "
    mv t3, a0
    mv t4, a1
    mv t5, a2
    lla t1, 2f
    ld t6, 0(t1)
    ld a1, 8(t1)
    sub a1, a1, t6
    add a0, t1, t6
    li a2, {advise}
    li a7, {madvise}
    ecall
    add a0, t1, t6
    li a2, {collapse}
    ecall
    mv a0, t3
    mv a1, t4
    mv a2, t5
    ld t6, 16(t1)
    add t1, t1, t6
    jr t1
    ",
    madvise = 233
);

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
