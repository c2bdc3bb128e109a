//! The start-up hook that asks the kernel to put hot code on huge pages. `runtime/hugify.rs` is its source.
//!
//! It takes the place of something that already runs at start-up, and then jumps there, so no table has to grow.

use std::ops::Range;

use object::elf;

use crate::arch::Arch;
use crate::base::{Addr, OutAddr};
use crate::format::unwind::FrameTable;
use crate::program::elf::{Image, Role};

/// The hook ends in three words. They hold the distances from the first of them to the start of the hot pages, to the
/// end of those, and to the code that the hook jumps to afterwards.
const PARAMETERS: usize = 24;

pub struct Hugify {
    code: &'static [u8],
    pub frames: FrameTable<'static>,
    pub start: Start,
    /// The start-up code that the hook takes the place of, and jumps to when it is done.
    pub next: Addr,
}

/// The pointer to start-up code that is changed to point to the hook.
pub enum Start {
    Entry,
    /// The words that give the address of one of a library's initializers.
    Words(Vec<Addr>),
    /// `DT_INIT`, which some loaders ignore.
    Tag,
}

/// The hook's bytes, with its parameters zero.
fn code(arch: &dyn Arch) -> Option<&'static [u8]> {
    Some(Image::parse(arch.facts().hugify).ok()?.section(".text")?.data)
}

impl Hugify {
    /// `None` if the file has nothing to hook.
    pub fn new(image: &Image<'_>) -> Option<Self> {
        let (start, next) = match image.role() {
            Role::Executable => (Start::Entry, image.entry()),
            Role::Library => {
                initializer(image).or(image.dynamic.value(elf::DT_INIT).map(|it| (Start::Tag, Addr(it))))?
            }
        };
        let embedded = Image::parse(image.arch.facts().hugify).ok()?;
        let frames = embedded.frames(true).ok()?;
        Some(Self { code: code(image.arch)?, frames, start, next })
    }

    pub fn size(&self) -> u64 {
        self.code.len() as u64
    }

    pub fn bytes(&self, address: OutAddr, pages: Range<OutAddr>, next: OutAddr) -> Vec<u8> {
        let len = self.code.len() - PARAMETERS;
        let words = [pages.start, pages.end, next].map(|it| (it - (address + len as u64)).to_le_bytes());
        [&self.code[..len], words.as_flattened()].concat()
    }
}

/// The first initializer that is the library's own.
fn initializer(image: &Image<'_>) -> Option<(Start, Addr)> {
    let (array, size) = (Addr(image.dynamic.value(elf::DT_INIT_ARRAY)?), image.dynamic.value(elf::DT_INIT_ARRAYSZ)?);
    let relative = image.arch.facts().relative_relocation;
    let entries = image.dynamic.relocations(image).filter(|it| it.kind == relative && it.place - array < size);
    let first = entries.min_by_key(|it| it.place)?;
    let next = Addr(first.addend as u64);
    let places = [first.addend_at, first.place].into_iter().filter(|&at| image.word(at, 8) == Some(next.0));
    Some((Start::Words(places.collect()), next))
}
