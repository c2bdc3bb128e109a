//! The code that an instrumented file carries, to give threads their counters, to record indirect calls and to write
//! its profile.
//!
//! It runs at any point of the program, in signal handlers and before libc is ready. So it takes no lock, calls only
//! the kernel, touches no vector register, and has no data that needs relocating.

#![no_std]
#![no_main]

mod access;
#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
#[cfg_attr(target_arch = "riscv64", path = "arch/riscv64.rs")]
mod arch;
#[cfg(not(target_arch = "riscv64"))]
mod aside;
mod builtins;
mod collector;
mod continuous;
mod counters;
mod extents;
mod in_place;
mod live;
mod messages;
mod output;
mod own_file;
mod paths;
#[cfg_attr(not(target_arch = "x86_64"), path = "shards/absent.rs")]
mod shards;
#[expect(dead_code, reason = "only rbolt writes a counter file's identifying fields")]
mod shared;
mod snapshot;
mod system;
mod targets;
mod temporary;
mod totals;
mod watcher;

use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use counters::Counters;
use extents::Extents;
use live::Live;
use output::Output;
use shared::format::{self, Field, Flag};
use shared::profile;
use shared::tables::Tables;
use snapshot::{Occasion, Snapshot};
use system::{Lifeline, Memory};

/// Multiplying by this scatters numbers that are close together.
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

// rbolt stores in these words the distances from the first to the tables, and to the private words.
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
    /// It comes first, where assembly finds it.
    shards: shards::State,
    /// What the dynamic loader gave to the entry point.
    finalizer: AtomicUsize,
    /// Whether the counters are where they will stay.
    has_started: AtomicUsize,
    /// Whether the counters are a file already.
    is_mapped: AtomicUsize,
    /// The address of the watcher's lifeline, or 0.
    lifeline: AtomicUsize,
    /// The identity of the file that was stderr at start-up, or 0 before then.
    stderr: AtomicU64,
    /// Whether the user has been told that a spill table could not be made. After that, none is tried again.
    is_spill_full: AtomicUsize,
    extents: Extents,
}

const _: () = assert!(size_of::<Private>() <= 8 * format::PRIVATE_WORDS);

fn private() -> &'static Private {
    // SAFETY: rbolt has reserved that many aligned, writable zeros there.
    unsafe { &*(loaded(Field::Private) as *const Private) }
}

fn is_counter_file_mapped() -> bool {
    private().is_mapped.load(Relaxed) != 0
}

/// Runs in place of an executable's entry point, and gives the real one. libc is then handed `finish` as the
/// loader's finalizer. It registers that first, so it runs after every other exit handler and destructor.
extern "C" fn start(finalizer: usize) -> usize {
    private().finalizer.store(finalizer, Relaxed);
    init();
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

extern "C" fn init() {
    let tables = tables();
    messages::remember_stderr();
    let is_mapped = has(Flag::Continuous) && continuous::attach(tables);
    private().is_mapped.store(is_mapped.into(), Relaxed);
    let are_shared = is_mapped || Counters::new(tables).share();
    private().has_started.store(1, Release);
    shards::start(are_shared);
    if !is_mapped && tables.get(Field::SleepTime) > 0 {
        match watcher::start(tables) {
            Ok(lifeline) => private().lifeline.store(lifeline, Relaxed),
            Err(errno) => messages::cannot(b"start the watcher for", tables.list(Field::Path), errno),
        }
    }
}

/// A library's counters go when it is unloaded, so its watcher has nothing more to wait for.
extern "C" fn fini() {
    dump();
    private().extents.release(shards::stop);
    Lifeline::release(private().lifeline.swap(0, Relaxed));
}

/// These targets form addresses more easily than numbers. So `first_slot` is the address of the site's first slot, and
/// `site` is that of the counters plus the site's number.
#[cfg(not(target_arch = "x86_64"))]
extern "C" fn record(first_slot: usize, target: usize, site: usize) {
    let counters = loaded(Field::State);
    let first_slot = ((first_slot - counters) / 8 - tables().get(Field::Counters) as usize) / 2;
    targets::record((site - counters) as u32, first_slot, target);
}

extern "C" fn dump() {
    if !is_counter_file_mapped() {
        write_profile(Occasion::Exit);
    }
}

extern "C" fn clear() {
    if let Some(Err(errno)) = Live::open().map(|live| live.clear()) {
        messages::cannot(b"get memory to clear the counts of", tables().list(Field::Path), errno);
    }
}

fn write_profile(occasion: Occasion) {
    let (tables, Some(live)) = (tables(), Live::open()) else { return };
    // The program's stack may be tiny, so all working memory is mapped.
    let solver_words = profile::scratch_words(tables);
    let words = solver_words + Snapshot::scratch_words(&live);
    let mut memory = match Memory::private(words * 8 + output::MEMORY_SIZE) {
        Ok(memory) => memory,
        Err(errno) => return messages::cannot(b"get memory to write the profile", tables.list(Field::Path), errno),
    };
    let (scratch, buffers) = memory.split(words);
    let (scratch, for_snapshot) = scratch.split_at_mut(solver_words);
    let snapshot = Snapshot::new(&live, for_snapshot, occasion);

    // A late, needless write by the watcher could replace the profile of the program's next run.
    let checksum = (tables.get(Field::SleepTime) > 0).then(|| snapshot.checksum());
    let last_written = live.counters.written_checksum();
    if checksum.is_some_and(|checksum| checksum == last_written.load(Relaxed)) {
        return;
    }
    let mut output = Output::new(tables, buffers);
    profile::write(tables, &snapshot, scratch, &mut |bytes| output.write(bytes));
    if !output.finish() {
        snapshot.give_back();
    } else if let Some(checksum) = checksum {
        // It is noted only now, so that the program writes at its end if the watcher has failed or is not done.
        last_written.store(checksum, Relaxed);
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    arch::trap()
}
