//! x86-64: system calls, and the entry points that rbolt links to.

use core::arch::{asm, global_asm};

use crate::counters::Counters;
use crate::shared::format::{CACHE_BITS, CACHE_ENTRY_SIZE, GATE_SIZE};

pub mod number {
    pub const WRITE: usize = 1;
    pub const CLOSE: usize = 3;
    pub const FSTAT: usize = 5;
    pub const MMAP: usize = 9;
    pub const MPROTECT: usize = 10;
    pub const MUNMAP: usize = 11;
    pub const RT_SIGPROCMASK: usize = 14;
    pub const PREAD: usize = 17;
    pub const PWRITE: usize = 18;
    pub const MREMAP: usize = 25;
    pub const MADVISE: usize = 28;
    pub const SHMGET: usize = 29;
    pub const SHMAT: usize = 30;
    pub const SHMCTL: usize = 31;
    pub const NANOSLEEP: usize = 35;
    pub const GETPID: usize = 39;
    pub const CLONE: usize = 56;
    pub const WAIT4: usize = 61;
    pub const SHMDT: usize = 67;
    pub const FCNTL: usize = 72;
    pub const FLOCK: usize = 73;
    pub const FTRUNCATE: usize = 77;
    pub const GETCWD: usize = 79;
    pub const FCHMOD: usize = 91;
    pub const FCHOWN: usize = 93;
    pub const GETEUID: usize = 107;
    pub const GETEGID: usize = 108;
    pub const SETSID: usize = 112;
    pub const RT_SIGPENDING: usize = 127;
    pub const RT_SIGTIMEDWAIT: usize = 128;
    pub const PRCTL: usize = 157;
    pub const GETTID: usize = 186;
    pub const FSETXATTR: usize = 190;
    pub const LGETXATTR: usize = 192;
    pub const FREMOVEXATTR: usize = 199;
    pub const EXIT_GROUP: usize = 231;
    pub const OPENAT: usize = 257;
    pub const NEWFSTATAT: usize = 262;
    pub const UNLINKAT: usize = 263;
    pub const LINKAT: usize = 265;
    pub const FALLOCATE: usize = 285;
    pub const RT_TGSIGQUEUEINFO: usize = 297;
    pub const PRLIMIT: usize = 302;
    pub const RENAMEAT2: usize = 316;
    pub const CLOSE_RANGE: usize = 436;

    /// Where `struct stat` has its mode and its owner, in 32-bit words.
    pub const STAT_MODE: usize = 6;
    pub const STAT_OWNER: usize = 7;
}

/// # Safety
/// The arguments must be valid for that call.
pub unsafe fn system_call(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> usize {
    let result;
    // SAFETY: passed on to the caller.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            in("r8") e, in("r9") f, lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

pub fn trap() -> ! {
    // SAFETY: it does not return.
    unsafe { asm!("ud2", options(noreturn)) }
}

extern "C" fn record_and_cache(site: usize, target: usize) {
    Counters::new(crate::tables()).record(site, target, true);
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
    .macro save registers:vararg
        .irp register, \registers
            push \register
            .cfi_adjust_cfa_offset 8
        .endr
    .endm
    .macro restore registers:vararg
        .irp register, \registers
            pop \register
            .cfi_adjust_cfa_offset -8
        .endr
    .endm

    .text
    // rdx holds the loader's finalizer.
    begin rbolt_start
        .cfi_undefined rip
        endbr64
        mov rdi, rdx
        call {start}
        lea rdx, [rip + rbolt_finish]
        jmp rax
    end rbolt_start

    begin rbolt_finish
        endbr64
        jmp {finish}
    end rbolt_finish

    begin rbolt_init
        endbr64
        jmp {init}
    end rbolt_init

    begin rbolt_fini
        endbr64
        jmp {fini}
    end rbolt_fini

    // This target's code has no vector spills, so neither of these needs to align the stack.
    begin rbolt_dump
        pushfq
        .cfi_adjust_cfa_offset 8
        save rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
        cld
        call {dump}
        restore r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
        popfq
        .cfi_adjust_cfa_offset -8
        ret
    end rbolt_dump

    // rax holds the site. The caller has pushed the target and then rax, and restores that itself.
    // The main thread looks in its cache first, as main_thread.rs describes.
    begin rbolt_record
        save rcx, rdx, rsi, rdi
        mov rdi, rax
        mov rsi, [rsp + 48]
        lahf
        seto al
        lea rdx, [rip + rbolt_tables]
        add rdx, [rdx + 8]
        cmp [rdx], rsp
        jno 3f
        lea ecx, [rdi + rsi]
        imul ecx, ecx, {scatter}
        shr ecx, 32 - {cache_bits}
        shl ecx, {entry_bits}
        lea rdx, [rdx + rcx + {gate_size}]
        mov rcx, [rdx + 16]
        cmp [rdx], rdi
        jne 2f
        cmp [rdx + 8], rsi
        jne 2f
        inc qword ptr [rcx]
    4:  add al, 127
        sahf
        .cfi_remember_state
        restore rdi, rsi, rdx, rcx
        ret
        .cfi_restore_state
    2:  save rax, r8, r9, r10, r11
        call {record_and_cache}
        restore r11, r10, r9, r8, rax
        jmp 4b
    3:  save rax, r8, r9, r10, r11
        call {record}
        restore r11, r10, r9, r8, rax
        jmp 4b
    end rbolt_record
    ",
    start = sym crate::start,
    finish = sym crate::finish,
    init = sym crate::init,
    fini = sym crate::fini,
    dump = sym crate::dump,
    record = sym crate::record,
    record_and_cache = sym record_and_cache,
    scatter = const crate::main_thread::SCATTER,
    cache_bits = const CACHE_BITS,
    entry_bits = const CACHE_ENTRY_SIZE.ilog2(),
    gate_size = const GATE_SIZE,
);
