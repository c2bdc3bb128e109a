//! Lays out a file that the kernel may load as a program's interpreter, such as `ld.so` or musl's `libc.so`.
//!
//! Linux before 6.7 gives an interpreter zero-filled memory only after its highest file-backed byte. It also clears
//! the rest of that byte's page, and fails if the page is not writable. New segments lie above `.bss`, so in such a
//! file all zero-filled memory becomes zeros in the file, and the last segment is padded to the end of a page.

use object::elf;

use crate::program::elf::{Image, Role, Segment};

/// Real interpreters have a few kilobytes of `.bss`. A file with more than this is a library that only looks like one.
const BSS_LIMIT: u64 = 16 << 20;

/// The segment that ends with `.bss`, if the file may be an interpreter: a library that can start and needs no other.
pub fn last_segment<'a>(image: &'a Image<'_>) -> Option<&'a Segment> {
    let is_library = image.role() == Role::Library || image.dynamic.value(elf::DT_SONAME).is_some();
    let stands_alone = image.interpreter().is_none() && image.dynamic.value(elf::DT_NEEDED).is_none();
    let can_start = image.is_position_independent() && image.entry().0 != 0;
    let last = image.loads().last()?;
    let ends_file = image.loads().all(|load| load.offset + load.file_size <= last.offset + last.file_size);
    let is_small = last.memory_size - last.file_size <= BSS_LIMIT;
    (is_library && stands_alone && can_start && ends_file && is_small).then_some(last)
}
