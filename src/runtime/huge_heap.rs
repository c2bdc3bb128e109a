//! What `-huge-heap` can ask huge pages for in a file. `runtime/huge_heap/` is the source of the hook that asks.

use std::ops::Range;

use object::elf;

use crate::base::Addr;
use crate::format::malloc_parameters::{self, Layout, WORDS};
use crate::program::elf::{Image, LE, Role, Segment, Sym};

const HUGE_PAGE: u64 = 1 << 21;

pub struct HugeHeap {
    pub malloc: Option<Malloc>,
    /// The largest range of zero-filled data, if it is as large as a huge page. Initialized data is left out, because
    /// the kernel never puts a private copy of a file's pages on huge pages.
    pub zero_filled: Option<Range<Addr>>,
}

/// Where the hook finds the parameters of glibc's malloc.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Malloc {
    /// In `libc.so.6`, once that is loaded.
    Shared,
    /// At this address of a static program.
    Own(Addr),
}

impl HugeHeap {
    /// `None` if the hook would have nothing to do.
    pub fn find(image: &Image<'_>) -> Option<Self> {
        let malloc = match image.role() {
            // The heap belongs to the program that loads the library.
            Role::Library => None,
            Role::Executable if moves_break(image) => None,
            Role::Executable if image.interpreter().is_some() => can_find_glibc(image).then_some(Malloc::Shared),
            Role::Executable => own_malloc(image).map(Malloc::Own),
        };
        let zero_filled = writable(image).map(|load| load.address + load.file_size..load.end());
        let zero_filled = zero_filled.filter(|it| it.start + HUGE_PAGE <= it.end).max_by_key(|it| it.end - it.start);
        (malloc.is_some() || zero_filled.is_some()).then_some(Self { malloc, zero_filled })
    }
}

fn writable<'a>(image: &'a Image<'_>) -> impl Iterator<Item = &'a Segment> {
    image.loads().filter(|load| load.flags.contains(elf::PF_W))
}

/// Whether the program's own code uses `brk` or `sbrk`, which may leave the break where the tuned malloc cannot cope with
/// it. A static glibc calls them by other names, which its relocations keep.
fn moves_break(image: &Image<'_>) -> bool {
    const NAMES: [&[u8]; 2] = [b"brk", b"sbrk"];
    if image.interpreter().is_some() {
        let is_import = |symbol: &Sym| symbol.st_shndx.get(LE) == elf::SHN_UNDEF;
        return image.dynsym.entries.iter().any(|symbol| is_import(symbol) && image.dynsym.is_named(symbol, &NAMES));
    }
    let relocations = image.static_relocations().flat_map(|(_, it)| it);
    let mut symbols = relocations.filter_map(|rela| image.symtab.entries.get(rela.r_sym(LE, false) as usize));
    symbols.any(|symbol| image.symtab.is_named(symbol, &NAMES))
}

/// Whether the program needs glibc, and has the tag through which the loader tells where it has put that.
fn can_find_glibc(image: &Image<'_>) -> bool {
    let needed = image.dynamic.entries.iter().filter(|entry| entry.d_tag.get(LE) == elf::DT_NEEDED);
    let mut names = needed.filter_map(|entry| image.dynsym.strings.get(entry.d_val.get(LE) as usize..));
    names.any(|name| name.starts_with(b"libc.so.6\0")) && image.dynamic.value(elf::DT_DEBUG) == Some(0)
}

fn own_malloc(image: &Image<'_>) -> Option<Addr> {
    malloc_parameters::only(writable(image).flat_map(|load| {
        let skipped = load.address.0.wrapping_neg() % 8;
        let (words, _) = image.contents(load).get(skipped as usize..).unwrap_or_default().as_chunks();
        let candidates = words.windows(WORDS).filter_map(<[_]>::first_chunk).zip((skipped..).step_by(8));
        let matches = candidates.filter(|(words, _)| Layout::of(words, |&it| u64::from_le_bytes(it)).is_some());
        matches.map(|(_, offset)| load.address + offset)
    }))
}
