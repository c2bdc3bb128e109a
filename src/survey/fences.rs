//! Ranges of code that must neither move nor be patched, because the program reasons about their addresses or bytes.

use std::ops::Range;

use bstr::ByteSlice;
use object::elf;
use rustc_hash::FxHashMap;

use crate::elf::{Functions, Image, LE, Section, Symbols};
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
    for symbol in
        table.entries.iter().filter(|symbol| symbol.st_type() != elf::STT_SECTION && symbol.st_size.get(LE) < 16)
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
    // The closing symbol may be a function itself, and its address is the bound.
    let ranges =
        brackets.into_iter().filter_map(|((kind, _), [start, end])| Some((start?..end? + 1, BRACKETS[kind].2)));
    let known = fences.len();
    fences.extend(ranges);
    fences.extend(haskell(image).map(|range| (range, Obstacle::ForeignRuntime)));
    if fences.len() == known && is_stripped_ocaml(image) {
        fences.push((Addr(0)..Addr(1 << 63), Obstacle::ForeignRuntime));
    }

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

/// GHC puts a table before each entry and each return point, and its symbols for them end in `_info`.
fn haskell(image: &Image<'_>) -> Option<Range<Addr>> {
    let table = Functions::table(image);
    let infos = || table.entries.iter().filter(|symbol| table.name(symbol).ends_with(b"_info"));
    // Only a search for the runtime's prefix is cheap enough to do on every file.
    table.strings.find("stg_").and_then(|_| infos().find(|symbol| table.name(symbol).starts_with(b"stg_")))?;
    let code =
        infos().filter_map(Symbols::address).filter(|&address| image.section_at(address).is_some_and(Section::is_code));
    Some(code.clone().min()?..code.max()? + 1)
}

/// Without symbols, OCaml's code cannot be told from C. Its runtime still names the variable that configures it.
fn is_stripped_ocaml(image: &Image<'_>) -> bool {
    let mentions = |section: &Section<'_>| section.data.contains_str("\0OCAMLRUNPARAM\0");
    image.symtab.entries.is_empty() && image.section(".rodata").is_some_and(mentions)
}
