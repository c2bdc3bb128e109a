//! Makes a library call the runtime when it is loaded and unloaded.
//!
//! The arrays of initializers and finalizers are copied with one more entry, because a library need have neither
//! `DT_INIT` nor `DT_FINI`, and some loaders ignore both. The new entries' relocations go after the existing ones.

use bstr::ByteSlice;
use object::elf::{self, DynamicTag};
use object::pod::bytes_of;
use object::{I64, U64};

use super::dynamic::Tags;
use super::old_bytes::OldBytes;
use super::sections::{NewSegment, Sections};
use crate::base::{Addr, OutAddr};
use crate::place::AddressMap;
use crate::program::elf::{Dyn, Image, LE, Rela, Role};

/// The new writable data starts with the runtime's own variables.
const PRIVATE_SIZE: usize = 8 * crate::optimize::instrument::PRIVATE_WORDS;
/// The two arrays and the relocation table have seven tags between them, and a terminator follows.
const MOST_NEW_TAGS: usize = 8;

const ARRAYS: [(DynamicTag, DynamicTag); 2] =
    [(elf::DT_INIT_ARRAY, elf::DT_INIT_ARRAYSZ), (elf::DT_FINI_ARRAY, elf::DT_FINI_ARRAYSZ)];

/// Whether to hook each array. An executable is hooked at its entry point, but musl ignores the finalizer from there.
fn hooked(image: &Image<'_>) -> [bool; 2] {
    let is_library = image.role() == Role::Library && !image.dynamic.entries.is_empty();
    [is_library, is_library || image.interpreter().is_some_and(|path| path.contains_str("ld-musl"))]
}

fn array<'a>(image: &Image<'a>, (address, size): (DynamicTag, DynamicTag)) -> (Addr, &'a [u8]) {
    let address = Addr(image.dynamic.value(address).unwrap_or(0));
    (address, image.read(address, image.dynamic.value(size).unwrap_or(0) & !7).unwrap_or_default())
}

/// The most writable data that an instrumented file needs.
pub fn data_size(image: &Image<'_>) -> u64 {
    let arrays = ARRAYS
        .into_iter()
        .zip(hooked(image))
        .filter(|&(_, hooked)| hooked)
        .map(|(tags, _)| array(image, tags).1.len() + 8);
    let dynamic = if hooked(image)[1] { (image.dynamic.entries.len() + MOST_NEW_TAGS) * size_of::<Dyn>() } else { 0 };
    (PRIVATE_SIZE + arrays.sum::<usize>() + dynamic) as u64
}

/// Adds the new writable data, with `hooks` at the start of the copies of the two arrays. The first entry of an array
/// is the first initializer to run, and the last finalizer.
pub fn add(
    sections: &mut Sections<'_>,
    [data, rodata]: [&mut NewSegment; 2],
    tags: &mut Tags,
    old: &OldBytes<'_>,
    map: &AddressMap<'_>,
    hooks: [OutAddr; 2],
) {
    let image = sections.image;
    let relative = image.arch.facts().relative_relocation;
    let (start, mut bytes, mut relocations) = (data.next(8), vec![0; PRIVATE_SIZE], Vec::new());
    let mut relocate = |place: OutAddr, symbol, kind, addend| {
        let r_info = Rela::r_info(LE, false, symbol, kind);
        relocations.extend(bytes_of(&Rela { r_offset: U64::new(LE, place.0), r_info, r_addend: I64::new(LE, addend) }));
    };
    for (index, &(address_tag, size_tag)) in ARRAYS.iter().enumerate().filter(|&(index, _)| hooked(image)[index]) {
        let ((from, entries), to) = (array(image, (address_tag, size_tag)), start + bytes.len() as u64);
        let size = entries.len() as u64;
        bytes.extend(hooks[index].0.to_le_bytes());
        bytes.extend(old.read(from..from + size));
        if image.is_position_independent() {
            relocate(to, 0, relative, hooks[index].0 as i64);
        }
        for it in image.dynamic.relocations(image).filter(|it| it.place - from < size) {
            let addend = if it.kind == relative { map.pointer(Addr(it.addend as u64)).0 as i64 } else { it.addend };
            relocate(to + 8 + (it.place - from), it.symbol, it.kind, addend);
        }
        tags.set(address_tag, to.0);
        tags.set(size_tag, size + 8);
    }
    sections.add(data, ".rbolt.data", 8, bytes);
    if relocations.is_empty() {
        return;
    }

    let eager = image.dynamic.eager;
    let table = [old.read(eager.address..eager.address + size_of_val(eager.entries) as u64), relocations].concat();
    tags.set(elf::DT_RELA, rodata.next(8).0);
    tags.set(elf::DT_RELASZ, table.len() as u64);
    tags.set(elf::DT_RELAENT, size_of::<Rela>() as u64);
    if let Some(index) = sections.add(rodata, ".rela.dyn", 8, table) {
        let section = &mut sections.list[index];
        (section.kind, section.link, section.entry_size) =
            (elf::SHT_RELA, image.dynsym.section as u32, size_of::<Rela>() as u64);
    }
}
