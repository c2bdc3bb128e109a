//! Makes a library call the runtime when it is loaded and unloaded.
//!
//! The arrays of initializers and finalizers are copied with one more entry, because a library need have neither
//! `DT_INIT` nor `DT_FINI`, and some loaders ignore both.

use bstr::ByteSlice;
use object::elf::{self, DynamicTag};

use super::dynamic::Tags;
use super::old_bytes::OldBytes;
use super::relocations::NewRelocations;
use super::sections::{NewSegment, Sections};
use crate::base::{Addr, OutAddr};
use crate::place::AddressMap;
use crate::program::elf::{Image, Role};

/// The new writable data starts with the runtime's own variables.
const PRIVATE_SIZE: usize = 8 * crate::optimize::instrument::PRIVATE_WORDS;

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

pub fn are_needed(image: &Image<'_>) -> bool {
    hooked(image).contains(&true)
}

/// The most writable data that the runtime and its hooks need.
pub fn data_size(image: &Image<'_>) -> u64 {
    let arrays = ARRAYS
        .into_iter()
        .zip(hooked(image))
        .filter(|&(_, hooked)| hooked)
        .map(|(tags, _)| array(image, tags).1.len() + 8);
    (PRIVATE_SIZE + arrays.sum::<usize>()) as u64
}

/// Adds the new writable data, with `hooks` at the start of the copies of the two arrays. The first entry of an array
/// is the first initializer to run, and the last finalizer.
pub fn add(
    sections: &mut Sections<'_>,
    data: &mut NewSegment,
    relocations: &mut NewRelocations,
    tags: &mut Tags,
    old: &OldBytes<'_>,
    map: &AddressMap<'_>,
    hooks: [OutAddr; 2],
) {
    let image = sections.image;
    let relative = image.arch.facts().relative_relocation;
    let (start, mut bytes) = (data.next(8), vec![0; PRIVATE_SIZE]);
    for (index, &(address_tag, size_tag)) in ARRAYS.iter().enumerate().filter(|&(index, _)| hooked(image)[index]) {
        let ((from, entries), to) = (array(image, (address_tag, size_tag)), start + bytes.len() as u64);
        let size = entries.len() as u64;
        bytes.extend(hooks[index].0.to_le_bytes());
        bytes.extend(old.read(from..from + size));
        relocations.add_relative(image, to, hooks[index]);
        for it in image.dynamic.relocations(image).filter(|it| it.place - from < size) {
            let addend = if it.kind == relative { map.pointer(Addr(it.addend as u64)).0 as i64 } else { it.addend };
            relocations.add(to + 8 + (it.place - from), it.symbol, it.kind, addend);
        }
        tags.set(address_tag, to.0);
        tags.set(size_tag, size + 8);
    }
    sections.add(data, ".rbolt.data", 8, bytes);
}
