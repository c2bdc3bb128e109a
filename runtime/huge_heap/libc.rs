//! Finds the data of a shared glibc as a debugger would: from the auxiliary vector to the program's dynamic section,
//! and from its `DT_DEBUG` to the loader's list of files. rbolt cannot supply the address of the dynamic section,
//! because patchelf may move it afterwards.

use core::slice;
use core::sync::atomic::AtomicU64;

use crate::stack::{self, Stack};

const AT_PHDR: usize = 3;
const AT_PHNUM: usize = 5;
const DT_DEBUG: usize = 21;
const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PT_PHDR: u32 = 6;
const PF_W: u32 = 2;
const SMALLEST_PAGE: usize = 4096;
/// glibc is far smaller than this. A dynamic section that is further from the load bias belongs to a prelinked file.
const LARGEST_LIBC: usize = 64 << 20;

#[repr(C)]
struct FileHeader {
    magic: [u8; 4],
    _before_offset: [u8; 28],
    segments_offset: usize,
    _before_count: [u8; 16],
    segment_count: u16,
}

#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    _offset: usize,
    address: usize,
    _physical: usize,
    file_size: usize,
    _memory_size: usize,
    _alignment: usize,
}

/// The start of `struct r_debug`.
#[repr(C)]
struct Rendezvous {
    _version: i32,
    files: *const LinkMap,
}

/// The start of `struct link_map`.
#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const u8,
    dynamic: usize,
    next: *const LinkMap,
}

/// The initialized words of each writable segment of `libc.so.6`.
pub fn writable_data(stack: &Stack) -> Option<impl Iterator<Item = &'static [AtomicU64]>> {
    // SAFETY: the loader has made the list.
    let mut file = unsafe { rendezvous(stack)?.files.as_ref()? };
    // SAFETY: the loader's list holds valid names. The files that the program needs come first, and are never unloaded.
    unsafe {
        while !is_libc(file.name) {
            file = file.next.as_ref()?;
        }
    }
    let bias = file.bias;
    if bias == 0 || file.dynamic.wrapping_sub(bias) > LARGEST_LIBC {
        return None;
    }
    // SAFETY: the file is linked at address 0, where its first segment maps its header.
    let header = unsafe { &*(bias as *const FileHeader) };
    let (offset, count) = (header.segments_offset, usize::from(header.segment_count));
    if header.magic != *b"\x7fELF" || offset.saturating_add(count * size_of::<Segment>()) > SMALLEST_PAGE {
        return None;
    }
    // SAFETY: they lie in the same page as the header.
    let segments = unsafe { slice::from_raw_parts((bias + offset) as *const Segment, count) };
    Some(segments.iter().filter(|it| it.kind == PT_LOAD && it.flags & PF_W != 0).map(move |segment| {
        let (start, end) = ((bias + segment.address).next_multiple_of(8), bias + segment.address + segment.file_size);
        // SAFETY: the segment is mapped for as long as the process runs.
        unsafe { slice::from_raw_parts(start as *const AtomicU64, end.saturating_sub(start) / 8) }
    }))
}

fn rendezvous(stack: &Stack) -> Option<&'static Rendezvous> {
    let vector = stack.auxiliary_vector;
    // SAFETY: the vector describes the program's own headers.
    let segments =
        unsafe { slice::from_raw_parts(value_of(vector, AT_PHDR)? as *const Segment, value_of(vector, AT_PHNUM)?) };
    let address_of = |kind| segments.iter().find(|it| it.kind == kind).map(|it| it.address);
    let bias = (segments.as_ptr() as usize).wrapping_sub(address_of(PT_PHDR)?);
    let dynamic = bias.wrapping_add(address_of(PT_DYNAMIC)?) as *const usize;
    // SAFETY: the loader has found the dynamic section in the same way, and has filled in `DT_DEBUG`.
    unsafe { (value_of(dynamic, DT_DEBUG)? as *const Rendezvous).as_ref() }
}

/// The value that a tag has, unless that is zero.
///
/// # Safety
/// `pairs` must point to pairs of a tag and a value, of which the last has the tag 0.
unsafe fn value_of(mut pairs: *const usize, tag: usize) -> Option<usize> {
    // SAFETY: passed on to the caller.
    unsafe {
        while *pairs != 0 {
            if *pairs == tag {
                return Some(*pairs.add(1)).filter(|&value| value != 0);
            }
            pairs = pairs.add(2);
        }
    }
    None
}

/// # Safety
/// `path` must be null or a C string.
unsafe fn is_libc(path: *const u8) -> bool {
    const NAME: u128 = u128::from_be_bytes(*b"\0\0\0\0\0\0\0libc.so.6");
    // SAFETY: passed on to the caller.
    let path = unsafe { stack::bytes(path) };
    path.fold(0, |name, byte| if byte == b'/' { 0 } else { name << 8 | u128::from(byte) }) == NAME
}
