//! The code that an instrumented file carries, to record indirect calls and to write its profile.
//!
//! It runs at any point of the program, in signal handlers and before libc is ready. So it takes no lock, calls only
//! the kernel, touches no vector register, and has no data that needs relocating. Counting needs none of it.

#![no_std]
#![no_main]

#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
#[cfg_attr(target_arch = "riscv64", path = "arch/riscv64.rs")]
mod arch;
mod builtins;
mod counters;
mod format;
mod output;
mod profile;
mod system;
mod tables;

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use counters::Counters;
use format::Field;
use output::Output;
use system::Memory;
use tables::Tables;

// rbolt stores the distance from this word to the tables in it.
core::arch::global_asm!(
    ".pushsection .rodata.tables, \"a\"",
    ".balign 8",
    ".globl rbolt_tables",
    ".hidden rbolt_tables",
    "rbolt_tables: .8byte 0",
    ".popsection",
);

unsafe extern "C" {
    safe static rbolt_tables: isize;
}

fn tables() -> Tables<'static> {
    let start = (&raw const rbolt_tables as usize).wrapping_add_signed(rbolt_tables) as *const u8;
    // SAFETY: rbolt has put the tables there, in a read-only segment, and the header says how long they are.
    unsafe {
        let header = Tables(core::slice::from_raw_parts(start, format::HEADER_SIZE));
        Tables(core::slice::from_raw_parts(start, header.get(Field::End) as usize))
    }
}

/// Where the finalizer that the dynamic loader gave to the entry point is kept.
fn loader_finalizer(tables: Tables<'static>) -> &'static AtomicUsize {
    // SAFETY: rbolt has reserved an aligned, writable word there.
    unsafe { &*(tables.loaded(Field::Private) as *const AtomicUsize) }
}

/// Runs in place of an executable's entry point, and gives the real one. libc is then handed `finish` as the
/// loader's finalizer. It registers that first, so it runs after every other exit handler and destructor.
extern "C" fn start(finalizer: usize) -> usize {
    let tables = tables();
    loader_finalizer(tables).store(finalizer, Relaxed);
    share();
    tables.loaded(Field::Entry)
}

extern "C" fn finish() {
    // SAFETY: the ABI says that the word is null or a function without arguments.
    if let Some(finalizer) =
        unsafe { core::mem::transmute::<usize, Option<extern "C" fn()>>(loader_finalizer(tables()).load(Relaxed)) }
    {
        finalizer();
    }
    dump();
}

extern "C" fn share() {
    Counters::new(tables()).share();
}

extern "C" fn record(site: usize, target: usize) {
    Counters::new(tables()).record(site, target);
}

extern "C" fn dump() {
    let tables = tables();
    // The program's stack may be tiny, so all working memory is mapped.
    let words = profile::scratch_words(tables);
    let Some(mut memory) = Memory::private(words * 8 + output::MEMORY_SIZE) else {
        return system::complain(&[b"rbolt: no memory to write the profile\n"]);
    };
    let (scratch, buffers) = memory.split(words);
    let mut output = Output::new(tables, buffers);
    profile::write(tables, &Counters::new(tables), scratch, &mut |bytes| output.write(bytes));
    output.finish();
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    arch::trap()
}
