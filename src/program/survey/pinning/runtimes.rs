//! The code of runtimes and tracers that keep tables of their own by address, and of modules that check their own bytes.
//!
//! These tables hold offsets that the compiler has resolved, so no reference leads from them to the code. Go's are
//! found by their structure. For the others there is nothing to go by but names.

use std::ops::Range;

use bstr::ByteSlice;
use object::elf;
use rustc_hash::FxHashMap;

use super::{Clues, Pins};
use crate::base::{Addr, RangeSet};
use crate::ir::Obstacle;
use crate::program::elf::{Functions, Image, LE, Section, Symbols};

/// The endings of the symbols that open and close a range of code. Their names are otherwise the same.
type Brackets = [[&'static str; 2]];

const FIPS_MODULES: &Brackets =
    &[["BORINGSSL_bcm_text_start", "BORINGSSL_bcm_text_end"], ["FIPS_text_start", "FIPS_text_end"]];
/// OCaml 4 and 5 bracket each module.
const OCAML_MODULES: &Brackets = &[["__code_begin", "__code_end"], [".code_begin", ".code_end"]];

/// The first word of Go's table of functions is 0xffffff and one of these bytes, for Go 1.2, 1.16, 1.18 and 1.20 on.
const GO_TABLE_VERSIONS: [u8; 4] = [0xfb, 0xfa, 0xf0, 0xf1];
/// Go's `moduledata` opens with a pointer to that table. In every version the bounds of the text are among this many words.
const GO_MODULE_WORDS: u64 = 32;

pub fn pin(clues: &Clues<'_>, pins: &mut Pins) {
    let Clues { image, functions, .. } = *clues;
    pins.add_ranges(functions, &bracketed(image, FIPS_MODULES).into_iter().collect(), Obstacle::Checksummed);

    for target in instrumented_functions(clues) {
        if let Some(function) = functions.around(target) {
            pins.add(function, Obstacle::InteriorReference.at(target));
        }
    }

    let mut managed = bracketed(image, OCAML_MODULES);
    if managed.is_empty() && is_stripped_ocaml(image) {
        managed.push(functions.span.clone());
    }
    managed.extend(haskell(image));
    if image.go.module().is_none() {
        managed.extend(go(clues));
    }
    pins.add_ranges(functions, &RangeSet::from_iter(managed), Obstacle::ForeignRuntime);
}

/// The places that clang's instrumentation lists for its runtime, which patches them or matches them with return
/// addresses. They may be plain entries, so only the section tells them from function pointers.
fn instrumented_functions(clues: &Clues<'_>) -> Vec<Addr> {
    /// XRay's rows start with the distance from the row to a sled.
    const XRAY_ROW_SIZE: usize = 32;
    /// The rows of `-fsanitize-coverage=pc-table` start with the address of a block.
    const COVERAGE_ROW_SIZE: usize = 16;
    let rows = |name, size| {
        let range = clues.image.section(name).filter(|section| !section.data.is_empty()).map(Section::range);
        range.into_iter().flat_map(move |range| (range.start.0..range.end.0).step_by(size).map(Addr))
    };
    let sleds = rows("xray_instr_map", XRAY_ROW_SIZE).filter_map(|row| Some(row + clues.image.word(row, 8)?));
    sleds.chain(rows("__sancov_pcs", COVERAGE_ROW_SIZE).filter_map(|row| clues.pointers.at(row))).collect()
}

fn bracketed(image: &Image<'_>, brackets: &Brackets) -> Vec<Range<Addr>> {
    // Such a symbol is a label, or a function that only returns.
    const LARGEST_MARKER: u64 = 16;
    let table = Functions::table(image);
    let mut found: FxHashMap<(usize, &[u8]), [Option<Addr>; 2]> = FxHashMap::default();
    for symbol in table.entries {
        if symbol.st_type() == elf::STT_SECTION || symbol.st_size.get(LE) >= LARGEST_MARKER {
            continue;
        }
        let name = table.name(symbol);
        for (kind, endings) in brackets.iter().enumerate() {
            for (side, ending) in endings.iter().enumerate() {
                if let Some(stem) = name.strip_suffix(ending.as_bytes()) {
                    found.entry((kind, stem)).or_default()[side] = Symbols::address(symbol);
                }
            }
        }
    }
    // The closing symbol may be a function itself, and its address is the bound.
    found.into_values().filter_map(|[start, end]| Some(start?..end? + 1)).collect()
}

/// Without symbols, OCaml's code cannot be told from C. Its runtime still names the variable that configures it.
fn is_stripped_ocaml(image: &Image<'_>) -> bool {
    let mentions = |section: &Section<'_>| section.data.contains_str("\0OCAMLRUNPARAM\0");
    image.symtab.entries.is_empty() && image.section(".rodata").is_some_and(mentions)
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

/// The text of each Go module. Strip leaves both the table of functions and the `moduledata` that points to it, because
/// the runtime needs them.
fn go(clues: &Clues<'_>) -> Vec<Range<Addr>> {
    let image = clues.image;
    let data = || image.loaded_sections().filter(|section| !section.is_code());
    let mut tables = Vec::new();
    for section in data() {
        // After the magic number come two zeros, the size of the smallest instruction, and the size of a pointer.
        for after_version in section.data.find_iter(b"\xff\xff\xff\0\0").filter(|&offset| offset > 0) {
            if let [version, _, _, _, _, _, 1 | 2 | 4, 8, ..] = section.data[after_version - 1..]
                && GO_TABLE_VERSIONS.contains(&version)
            {
                tables.push(section.address + (after_version as u64 - 1));
            }
        }
    }
    let is_table = |value: u64| tables.binary_search(&Addr(value)).is_ok();
    let mut modules = Vec::new();
    if !tables.is_empty() && image.is_position_independent() {
        modules.extend(image.dynamic.relocations(image).filter(|it| is_table(it.addend as u64)).map(|it| it.place));
    } else if !tables.is_empty() {
        for section in data() {
            let places = (section.address.align_up(8).0..section.end().0).step_by(8).map(Addr);
            modules.extend(places.filter(|&place| image.word(place, 8).is_some_and(is_table)));
        }
    }
    let text_of = |module: Addr| {
        let words = (1..GO_MODULE_WORDS).filter_map(|index| clues.pointers.at(module + 8 * index));
        // Lengths lie among the pointers, and in a fixed-address file one may look like an address. The bounds stand
        // side by side twice, as `minpc`, `maxpc`, `text` and `etext`.
        let words: Vec<_> = words.collect();
        let bounds = words.windows(4).find(|it| it[0] == it[2] && it[0] < it[1] && it[0] < it[3])?;
        Some(bounds[0]..bounds[1].max(bounds[3]))
    };
    let texts: Vec<_> = modules.into_iter().filter_map(text_of).collect();
    let is_go = [".gopclntab", ".go.buildinfo", ".note.go.buildid"].into_iter().any(|it| image.section(it).is_some());
    // If a version of Go lays its tables out in another way, nothing is known to be safe.
    if is_go && texts.is_empty() { vec![clues.functions.span.clone()] } else { texts }
}
