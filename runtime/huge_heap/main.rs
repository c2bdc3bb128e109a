//! The start-up hook of `-huge-heap`, which is an image of its own. It also does the work of the `-hugify` hook, so
//! that an output never has two.
//!
//! Advice for huge pages belongs to a mapping. What `brk` and `mmap` add later does not inherit it, and no process-wide
//! setting turns it on. So the allocator has to give the advice each time that it grows. glibc's malloc can, but only
//! an environment variable tells it to, and the loader has read that before any of the program runs. This hook
//! therefore sets the field that the variable would have set. It reserves no memory and calls nothing in libc.
//!
//! With that field set, glibc 2.36 takes the size of a step from the break, even after `brk` has failed and it has
//! turned to `mmap`. If the break is not on a page boundary then, malloc aborts. So the heap is left alone wherever
//! that is foreseeable: here with `hugetlb=2`, which makes every `brk` fail, and in a static program whose break cannot
//! move; and by rbolt in a program that moves the break itself.

#![no_std]
#![no_main]

mod arch;
mod libc;
mod malloc_parameters;
mod stack;

use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use malloc_parameters::{Field, Layout, MMAP_THRESHOLD, MODE_MADVISE, THP_MODE, TRIM_THRESHOLD, WORDS};
use stack::Stack;

const HUGE_PAGE: usize = 2 << 20;
const MADV_HUGEPAGE: usize = 14;
const MADV_COLLAPSE: usize = 25;
const RLIMIT_DATA: usize = 2;
const RLIMIT_AS: usize = 9;

/// The words that end the image, which rbolt fills in. The last three are those of the `-hugify` hook, and as there,
/// each address is given as a distance from the first of those three.
#[repr(C)]
struct Parameters {
    /// Nonzero if the hook runs at the entry point of a program that may load glibc.
    loads_libc: usize,
    /// The parameters of a malloc that is linked into the file, or zero.
    own_malloc: isize,
    zero_filled: [isize; 2],
    hot_pages: [isize; 2],
    next: isize,
}

impl Parameters {
    fn address(&self, distance: isize) -> usize {
        (&raw const self.hot_pages as usize).wrapping_add_signed(distance)
    }

    fn range(&self, [start, end]: [isize; 2]) -> Range<usize> {
        self.address(start)..self.address(end)
    }
}

/// Returns the address of the start-up code that the hook stands in for.
///
/// # Safety
/// `stack` must be the stack pointer that the hook was entered with, and `parameters` must be what rbolt wrote.
unsafe extern "C" fn start(parameters: &Parameters, stack: *const usize) -> usize {
    let hot_pages = parameters.range(parameters.hot_pages);
    advise(&hot_pages, MADV_HUGEPAGE);
    advise(&hot_pages, MADV_COLLAPSE);

    let zero_filled = parameters.range(parameters.zero_filled);
    advise(&(zero_filled.start.next_multiple_of(HUGE_PAGE)..zero_filled.end / HUGE_PAGE * HUGE_PAGE), MADV_HUGEPAGE);

    if parameters.own_malloc != 0 || parameters.loads_libc != 0 {
        // SAFETY: rbolt asks for the heap only where the hook is the entry point, so this is the initial stack.
        let stack = unsafe { Stack::read(stack) };
        let malloc = if parameters.own_malloc != 0 {
            // SAFETY: rbolt found them there, aligned and in a writable segment.
            let words = unsafe { &*(parameters.address(parameters.own_malloc) as *const [AtomicU64; WORDS]) };
            // SAFETY: nothing of a static program has run yet.
            Malloc::recognize(words).filter(|_| unsafe { break_can_move() })
        } else {
            libc::writable_data(&stack).and_then(Malloc::find)
        };
        // A heap that grows in larger steps would reach a limit sooner than the original's does.
        let has_room = || is_unlimited(RLIMIT_DATA) && is_unlimited(RLIMIT_AS);
        if let Some(malloc) = malloc.filter(|_| !stack.has_huge_page_tunable() && has_room() && takes_advice()) {
            malloc.tune();
        }
    }
    parameters.address(parameters.next)
}

/// The parameters of glibc's malloc. A library's constructor may have started threads, which may be in malloc. They can
/// use either value of each field.
struct Malloc<'a> {
    words: &'a [AtomicU64; WORDS],
    layout: Layout,
}

impl<'a> Malloc<'a> {
    fn recognize(words: &'a [AtomicU64; WORDS]) -> Option<Self> {
        Some(Self { words, layout: Layout::of(words, |it| it.load(Relaxed))? })
    }

    fn find(segments: impl Iterator<Item = &'a [AtomicU64]>) -> Option<Self> {
        malloc_parameters::only(segments.flat_map(<[AtomicU64]>::array_windows).filter_map(Self::recognize))
    }

    fn tune(&self) {
        let Self { words, layout } = *self;
        words[layout.index(Field::ThpPagesize)].store(HUGE_PAGE as u64, Relaxed);
        if layout == Layout::WithMode {
            words[THP_MODE].store(MODE_MADVISE, Relaxed);
        }

        // A block that is smaller than a huge page can lie on one only as part of the heap, so it should not get a
        // mapping of its own. These are the thresholds that malloc itself moves to when such a mapping of 2 MiB is freed.
        let is_chosen = words[layout.index(Field::NoDynamicThreshold)].load(Relaxed) != 0;
        if !is_chosen && words[MMAP_THRESHOLD].load(Relaxed) < HUGE_PAGE as u64 {
            words[MMAP_THRESHOLD].store(HUGE_PAGE as u64, Relaxed);
            words[TRIM_THRESHOLD].store(2 * HUGE_PAGE as u64, Relaxed);
        }
    }
}

/// A kernel without transparent huge pages refuses the advice even for an empty range. malloc must not give it then,
/// because each refusal would change `errno` in a call that succeeds.
fn takes_advice() -> bool {
    // SAFETY: the range is empty.
    unsafe { arch::system_call(arch::MADVISE, [0, 0, MADV_HUGEPAGE, 0]) == 0 }
}

/// Whether malloc's first step will succeed. A static glibc takes its TLS from the break, which that step realigns.
///
/// # Safety
/// Nothing else may be using the break.
unsafe fn break_can_move() -> bool {
    // SAFETY: passed on to the caller. The break is put back.
    let set = |address| unsafe { arch::system_call(arch::BRK, [address, 0, 0, 0]) } as usize;
    let start = set(0);
    let end = start.wrapping_add(3 * HUGE_PAGE);
    let has_moved = set(end) == end;
    set(start);
    has_moved
}

/// If the kernel refuses, the program runs on small pages.
fn advise(pages: &Range<usize>, advice: usize) {
    if !pages.is_empty() {
        // SAFETY: neither kind of advice changes what the memory holds.
        unsafe { arch::system_call(arch::MADVISE, [pages.start, pages.len(), advice, 0]) };
    }
}

fn is_unlimited(resource: usize) -> bool {
    let mut limits = [0u64; 2];
    // SAFETY: `limits` has the size of a `struct rlimit64`. A call that fails leaves it zero.
    unsafe { arch::system_call(arch::PRLIMIT, [0, resource, 0, limits.as_mut_ptr() as usize]) };
    limits[0] == u64::MAX
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
