//! Ranges of code that must neither move nor be patched, because the program reasons about their addresses or bytes.

use std::ops::Range;

use object::elf;
use rustc_hash::FxHashMap;

use crate::elf::{Functions, Image, Symbols};
use crate::ir::{Addr, Obstacle};

/// The endings of the symbols that open and close such a range, whose names are otherwise the same.
const BRACKETS: [(&str, &str, Obstacle); 5] = [
    ("BORINGSSL_bcm_text_start", "BORINGSSL_bcm_text_end", Obstacle::Checksummed),
    ("FIPS_text_start", "FIPS_text_end", Obstacle::Checksummed),
    ("runtime.text", "runtime.etext", Obstacle::ForeignRuntime),
    // OCaml 4 and 5 bracket each module.
    ("__code_begin", "__code_end", Obstacle::ForeignRuntime),
    (".code_begin", ".code_end", Obstacle::ForeignRuntime),
];

pub fn find(image: &Image<'_>) -> Vec<(Range<Addr>, Obstacle)> {
    // The linker defines __start_ and __stop_ symbols for a section whose name is an identifier.
    let is_identifier = |name: &[u8]| name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let sections = image.loaded_sections().filter(|section| section.is_code() && is_identifier(section.name));
    let mut fences: Vec<_> = sections.map(|section| (section.range(), Obstacle::SectionBounds)).collect();

    let table = Functions::table(image);
    let mut brackets: FxHashMap<(usize, &[u8]), [Option<Addr>; 2]> = FxHashMap::default();
    for symbol in table
        .entries
        .iter()
        .filter(|symbol| symbol.st_type() != elf::STT_SECTION && symbol.st_size.get(crate::elf::LE) < 16)
    {
        let name = table.name(symbol);
        for (kind, (opens, closes, _)) in BRACKETS.iter().enumerate() {
            for (side, ending) in [opens, closes].into_iter().enumerate() {
                if let Some(stem) = name.strip_suffix(ending.as_bytes()) {
                    brackets.entry((kind, stem)).or_default()[side] = Symbols::address(symbol);
                }
            }
        }
    }
    let ranges = brackets.into_iter().filter_map(|((kind, _), [start, end])| Some((start?..end?, BRACKETS[kind].2)));
    fences.extend(ranges);

    // A program may have thousands of modules, side by side.
    fences.sort_by_key(|(range, why)| (range.start, range.end, *why));
    fences.dedup_by(|(next, next_why), (first, why)| {
        let joins = why == next_why && next.start <= first.end + 15;
        if joins {
            first.end = first.end.max(next.end);
        }
        joins
    });
    fences
}
