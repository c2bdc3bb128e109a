//! x86-64: system calls, and the entry points that rbolt links to.

use core::arch::{asm, global_asm};
use core::mem::offset_of;

use crate::shards;
use crate::shared::format::{SLOT_PROBES, SLOT_WINDOW};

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
    pub const MINCORE: usize = 27;
    pub const MADVISE: usize = 28;
    pub const SHMGET: usize = 29;
    pub const SHMAT: usize = 30;
    pub const SHMCTL: usize = 31;
    pub const NANOSLEEP: usize = 35;
    pub const GETPID: usize = 39;
    pub const SOCKET: usize = 41;
    pub const CONNECT: usize = 42;
    pub const RECVMSG: usize = 47;
    pub const CLONE: usize = 56;
    pub const WAIT4: usize = 61;
    pub const KILL: usize = 62;
    pub const SHMDT: usize = 67;
    pub const FCNTL: usize = 72;
    pub const FLOCK: usize = 73;
    pub const FTRUNCATE: usize = 77;
    pub const GETCWD: usize = 79;
    pub const FCHMOD: usize = 91;
    pub const FCHOWN: usize = 93;
    pub const SYSINFO: usize = 99;
    pub const GETEUID: usize = 107;
    pub const GETEGID: usize = 108;
    pub const SETSID: usize = 112;
    pub const RT_SIGPENDING: usize = 127;
    pub const RT_SIGTIMEDWAIT: usize = 128;
    pub const PRCTL: usize = 157;
    pub const ARCH_PRCTL: usize = 158;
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

    // This target's code has no vector spills, so none of these needs to align the stack.
    .macro call_preserving function
        pushfq
        .cfi_adjust_cfa_offset 8
        save rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
        cld
        call \function
        restore r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
        popfq
        .cfi_adjust_cfa_offset -8
    .endm
    .macro preserving name, function
        begin \name
        call_preserving \function
        ret
        end \name
    .endm
    preserving rbolt_dump, {dump}
    preserving rbolt_clear, {clear}
    preserving rbolt_arrive_as_clone, {arrive}

    // A goroutine's stack has no room to spare, and Go's signal handlers expect to interrupt Go. So this maps a stack,
    // and blocks all signals while it runs there. The stack starts with the set of all signals, the set that was
    // blocked, and the old stack pointer.
    begin rbolt_dump_aside
        .cfi_undefined rip
        xor edi, edi
        mov esi, {aside_size}
        mov edx, {read_write}
        mov r10d, {private_anonymous}
        mov r8, -1
        xor r9d, r9d
        mov eax, {mmap}
        syscall
        test rax, rax
        js 2f
        lea rsi, [rax + {aside_size} - 32]
        mov [rsi], r8
        lea rdx, [rsi + 8]
        mov [rsi + 16], rsp
        mov edi, {set_mask}
        mov r10d, 8
        mov eax, {sigprocmask}
        syscall
        mov rsp, rsi
        call {dump}
        lea rsi, [rsp + 8]
        mov rsp, [rsp + 16]
        xor edx, edx
        mov edi, {set_mask}
        mov r10d, 8
        mov eax, {sigprocmask}
        syscall
        lea rdi, [rsi + 24 - {aside_size}]
        mov esi, {aside_size}
        mov eax, {munmap}
        syscall
    2:  ret
    end rbolt_dump_aside

    // It changes no flag. It steps over the red zone itself, because a caller may keep data there across a call of a
    // leaf function.
    .balign 64
    begin rbolt_arrive
        lea rsp, [rsp - 128]
        .cfi_adjust_cfa_offset 128
        save rax, rcx, rdx
        // rbolt adds the distance to the private words to this displacement.
        mov rcx, [rip + {threads}]
        .globl rbolt_arrive_displacement_end
    rbolt_arrive_displacement_end:
        jrcxz 3f
        rdgsbase rax
        mov edx, eax
        bswap edx
        movzx edx, dx
        mov rcx, [rcx + 8 * rdx]
        rdfsbase rdx
        lea rax, [rax + rdx + 1]
        lea rcx, [rcx + rax]
        jrcxz 2f
        jmp 4f
    2:  .cfi_remember_state
        restore rdx, rcx, rax
        lea rsp, [rsp + 128]
        .cfi_adjust_cfa_offset -128
        ret
        .cfi_restore_state
    3:  lea rdx, [rip + rbolt_tables]
        mov rcx, [rdx + 8]
        mov rcx, [rdx + rcx + {is_locked}]
        lea rcx, [rcx - 1]
        jrcxz 2b
    4:  call_preserving {arrive}
        jmp 2b
    end rbolt_arrive

    // The caller has stepped over the red zone, and pushed the target, the site's number and its first slot. The return
    // undoes all of that. `lahf` and `seto` save the flags much more quickly than `pushf` does.
    .balign 64
    begin rbolt_record
        save rax, rcx, rdx, rsi, rdi
        lahf
        seto al
        lea rdx, [rip + rbolt_tables]
        add rdx, [rdx + 8]
        cmp qword ptr [rdx + {cache}], 0
        je 5f
        mov rsi, [rsp + 64]
        mov edi, [rsp + 48]
        mov ecx, esi
        and ecx, {slot_window} - 1
        add ecx, edi
        shl rcx, 4
        add rcx, [rdx + {cache}]
        cmp rsi, [rcx]
        je 2f
        lea rdi, [rdi + rdi + 1]
        shl rdi, {mark_shift}
        add rsi, rdi
        .rept {slot_probes}
        cmp rsi, [rcx]
        je 2f
        add rcx, 16
        .endr
    5:  save rax, r8, r9, r10, r11
        mov esi, [rsp + 88]
        mov edi, [rsp + 96]
        mov rdx, [rsp + 104]
        call {record}
        restore r11, r10, r9, r8, rax
        jmp 3f
    4:  lock inc qword ptr [rcx]
        jmp 3f
    2:  add rcx, [rdx + {cache_to_count}]
        cmp qword ptr [rdx + {threads}], 0
        je 4b
        inc qword ptr gs:[rcx]
    3:  add al, 127
        sahf
        restore rdi, rsi, rdx, rcx, rax
        ret 152
    end rbolt_record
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
    arrive = sym shards::arrive,
    record = sym crate::targets::record,
    cache = const offset_of!(shards::State, cache),
    cache_to_count = const offset_of!(shards::State, cache_to_count),
    threads = const offset_of!(shards::State, threads),
    is_locked = const offset_of!(shards::State, is_locked),
    mark_shift = const crate::targets::MARK_SHIFT,
    slot_probes = const SLOT_PROBES,
    slot_window = const SLOT_WINDOW,
);
