//! The code that an instrumented file carries, to record indirect calls and to write its profile.
//!
//! It runs at any point of the program, in signal handlers and before libc is ready. So it takes no lock, calls only
//! the kernel, touches no vector register, and has no data that needs relocating. Counting needs none of it.

#![no_std]
#![no_main]

mod access;
#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
#[cfg_attr(target_arch = "riscv64", path = "arch/riscv64.rs")]
mod arch;
mod builtins;
mod continuous;
mod counters;
mod in_place;
mod main_thread;
mod messages;
mod output;
mod own_file;
mod paths;
#[expect(dead_code, reason = "only rbolt writes a counter file's identifying fields")]
mod shared;
mod snapshot;
mod spill;
mod system;
mod temporary;
mod watcher;

use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use counters::Counters;
use output::Output;
use shared::format::{self, Field, Flag};
use shared::profile;
use shared::tables::Tables;
use snapshot::{Occasion, Snapshot};
use spill::Spill;
use system::{Lifeline, Memory};

/// Multiplying by this scatters numbers that are close together.
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

// rbolt stores in these words the distances from the first to the tables, and to the gate.
core::arch::global_asm!(
    ".pushsection .rodata.tables, \"a\"",
    ".balign 8",
    ".globl rbolt_tables",
    ".hidden rbolt_tables",
    "rbolt_tables: .8byte 0, 0",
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

/// Where the address in a field is, now that the file has been loaded.
fn loaded(field: Field) -> usize {
    let tables = tables();
    (tables.0.as_ptr() as usize).wrapping_add(tables.get(field).wrapping_sub(tables.get(Field::Address)) as usize)
}

fn has(flag: Flag) -> bool {
    tables().get(Field::Flags) & flag as u64 != 0
}

/// What a process does not share with its forks.
#[repr(C)]
struct Private {
    /// What the dynamic loader gave to the entry point.
    finalizer: AtomicUsize,
    /// Whether the counters are a file already.
    is_mapped: AtomicUsize,
    /// The address of the watcher's lifeline, or 0.
    lifeline: AtomicUsize,
    /// The identity of the file that was stderr at start-up, or 0 before then.
    stderr: AtomicU64,
    spill: Spill,
}

const _: () = assert!(size_of::<Private>() == 8 * format::PRIVATE_WORDS);

fn private() -> &'static Private {
    // SAFETY: rbolt has reserved that many aligned, writable zeros there.
    unsafe { &*(loaded(Field::Private) as *const Private) }
}

/// Runs in place of an executable's entry point, and gives the real one. libc is then handed `finish` as the
/// loader's finalizer. It registers that first, so it runs after every other exit handler and destructor.
extern "C" fn start(finalizer: usize) -> usize {
    private().finalizer.store(finalizer, Relaxed);
    set_up(true);
    loaded(Field::Entry)
}

extern "C" fn finish() {
    // SAFETY: the ABI says that the word is null or a function without arguments.
    let finalizer: Option<extern "C" fn()> = unsafe { core::mem::transmute(private().finalizer.load(Relaxed)) };
    if let Some(finalizer) = finalizer {
        finalizer();
    }
    dump();
}

/// glibc passes the program's arguments, which lie at the top of the main stack. Other loaders pass nothing.
extern "C" fn init(_: usize, arguments: usize) {
    let depth = arguments.wrapping_sub(&raw const arguments as usize);
    set_up(depth < 1 << 20 && system::thread_id() == system::process_id());
}

fn set_up(is_on_main_stack: bool) {
    let tables = tables();
    messages::remember_stderr();
    if has(Flag::Continuous) && continuous::attach(tables) {
        return private().is_mapped.store(1, Relaxed);
    }
    Counters::new(tables).share();
    if tables.get(Field::SleepTime) > 0 {
        match watcher::start(tables) {
            Ok(lifeline) => private().lifeline.store(lifeline, Relaxed),
            Err(errno) => messages::cannot(b"start the watcher for", tables.list(Field::Path), errno),
        }
    }
    if is_on_main_stack && has(Flag::MainThread) {
        main_thread::open_gate(&raw const tables as usize);
    }
}

/// A library's counters go when it is unloaded, so its watcher has nothing more to wait for.
extern "C" fn fini() {
    dump();
    private().spill.release();
    Lifeline::release(private().lifeline.swap(0, Relaxed));
}

extern "C" fn record(site: usize, target: usize) {
    Counters::new(tables()).record(site, target, false);
}

extern "C" fn dump() {
    if private().is_mapped.load(Relaxed) != 0 {
        return;
    }
    if tables().get(Field::SleepTime) == 0 {
        write_profile(Occasion::Exit);
    } else {
        write_profile_if_changed(Occasion::Exit);
    }
}

/// A late, needless write by the watcher could replace the profile of the program's next run.
fn write_profile_if_changed(occasion: Occasion) {
    let counters = Counters::new(tables());
    let (checksum, last_written) = (counters.checksum(), counters.written_checksum());
    // It is noted only afterwards, so that the program writes at its end if the watcher has failed or is not done.
    if checksum != last_written.load(Relaxed) && write_profile(occasion) {
        last_written.store(checksum, Relaxed);
    }
}

/// Says whether that worked.
fn write_profile(occasion: Occasion) -> bool {
    let tables = tables();
    let counters = Counters::new(tables);
    let spilled = counters.spilled();
    // The program's stack may be tiny, so all working memory is mapped.
    let solver_words = profile::scratch_words(tables);
    let words = solver_words + Snapshot::scratch_words(&counters, spilled);
    let mut memory = match Memory::private(words * 8 + output::MEMORY_SIZE) {
        Ok(memory) => memory,
        Err(errno) => {
            messages::cannot(b"get memory to write the profile", tables.list(Field::Path), errno);
            return false;
        }
    };
    let (scratch, buffers) = memory.split(words);
    let (scratch, claims) = scratch.split_at_mut(solver_words);
    let snapshot = Snapshot::new(&counters, spilled, claims, occasion);
    let mut output = Output::new(tables, buffers);
    profile::write(tables, &snapshot, scratch, &mut |bytes| output.write(bytes));
    let is_written = output.finish();
    if !is_written {
        snapshot.give_back();
    }
    is_written
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    arch::trap()
}
