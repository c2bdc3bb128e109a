//! The start-up hook that asks the kernel for huge pages. `runtime/hugify.rs` is its source if it asks only for hot code,
//! and `runtime/huge_heap/` if it asks for the heap or for data.
//!
//! It takes the place of something that already runs at start-up, and then jumps there, so no table has to grow.

use std::ops::Range;

use object::elf;

use super::Runtime;
use super::huge_heap::{HugeHeap, Malloc};
use crate::base::{Addr, OutAddr};
use crate::format::unwind::FrameTable;
use crate::options::{HugePages, Options};
use crate::program::elf::{Image, Role};

/// Either hook ends in three words. They hold the distances from the first of them to the start of the hot pages, to the
/// end of those, and to the code that the hook jumps to afterwards.
const PARAMETERS: u64 = 24;
/// The hook for hot code alone starts on a cache line.
const ALIGNMENT: u64 = 64;

pub struct Hugify {
    code: &'static [u8],
    pub frames: FrameTable<'static>,
    pub start: Start,
    /// The start-up code that the hook takes the place of, and jumps to when it is done.
    pub next: Addr,
    pub asks_for_code: bool,
    pub heap: Option<HugeHeap>,
}

/// The pointer to start-up code that is changed to point to the hook.
pub enum Start {
    Entry,
    /// The words that give the address of one of a library's initializers.
    Words(Vec<Addr>),
    /// `DT_INIT`, which some loaders ignore.
    Tag,
}

impl Hugify {
    /// `None` if there is nothing to ask for, or the file has nothing to hook.
    pub fn new(image: &Image<'_>, options: &Options) -> Option<Self> {
        // A seccomp filter may kill the program for the hook's system calls, so only the user can ask for it.
        let asks_for_code = options.placement.huge_pages == HugePages::AtStartUp;
        let heap = if options.placement.huge_heap { HugeHeap::find(image) } else { None };
        if options.instrument.is_some() || !(asks_for_code || heap.is_some()) {
            return None;
        }
        let (start, next) = match image.role() {
            Role::Executable => (Start::Entry, image.entry()),
            Role::Library => {
                initializer(image).or(image.dynamic.value(elf::DT_INIT).map(|it| (Start::Tag, Addr(it))))?
            }
        };
        let facts = image.arch.facts();
        let embedded = Image::parse(if heap.is_some() { facts.huge_heap } else { facts.hugify }).ok()?;
        let (code, frames) = (embedded.section(".text")?.data, embedded.frames(true).ok()?);
        Some(Self { code, frames, start, next, asks_for_code, heap })
    }

    pub fn size(&self) -> u64 {
        self.code.len() as u64
    }

    /// Compiled code may address its constants by their page, as the counting runtime does.
    pub fn alignment(&self) -> u64 {
        if self.heap.is_some() { Runtime::ALIGNMENT } else { ALIGNMENT }
    }

    pub fn bytes(&self, address: OutAddr, hot_pages: Range<OutAddr>, next: OutAddr) -> Vec<u8> {
        let base = address + (self.size() - PARAMETERS);
        let distance = |to: OutAddr| to.0.wrapping_sub(base.0);
        let mut words = Vec::new();
        if let Some(heap) = &self.heap {
            words.extend(match heap.malloc {
                None => [0, 0],
                Some(Malloc::Shared) => [1, 0],
                Some(Malloc::Own(parameters)) => [0, distance(parameters.in_output())],
            });
            let zero_filled = heap.zero_filled.as_ref();
            words.extend(zero_filled.map_or([0, 0], |it| [it.start, it.end].map(|bound| distance(bound.in_output()))));
        }
        words.extend(if self.asks_for_code { [hot_pages.start, hot_pages.end].map(distance) } else { [0, 0] });
        words.push(distance(next));
        let code = &self.code[..self.code.len() - 8 * words.len()];
        code.iter().copied().chain(words.into_iter().flat_map(u64::to_le_bytes)).collect()
    }
}

/// The first initializer that is the library's own.
fn initializer(image: &Image<'_>) -> Option<(Start, Addr)> {
    let (array, size) = (Addr(image.dynamic.value(elf::DT_INIT_ARRAY)?), image.dynamic.value(elf::DT_INIT_ARRAYSZ)?);
    let relative = image.arch.facts().relative_relocation;
    let entries = image.dynamic.relocations(image).filter(|it| it.kind == relative && it.place - array < size);
    let first = entries.min_by_key(|it| it.place)?;
    let next = Addr(first.addend as u64);
    let places = [first.addend_at?, first.place].into_iter().filter(|&at| image.word(at, 8) == Some(next.0));
    Some((Start::Words(places.collect()), next))
}
