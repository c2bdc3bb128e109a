//! Finds the references to code from data, relocations, dynamic symbols and notes.
//!
//! Linkers do not always update the static relocations that they emit when they relax code. So a static relocation is
//! trusted only if applying it would give the bytes that are in the file.

use std::ops::Range;

use object::elf;
use rayon::prelude::*;

use super::{Behaviour, How, Reference, Survey, next_base};
use crate::arch::Relocation;
use crate::base::{Addr, FuncId};
use crate::ir::Obstacle;
use crate::program::elf::{Functions, Image, LE, Rela, Section, Symbols};
use crate::program::side_tables::SideTable;

/// How many of the addresses that code takes, going down from a relative word, are tried as the start of its table. The
/// nearest may not be the right one: a compiler can bias a neighbouring table's address so that it points into the
/// middle of this one. Too small a value leaves real jump tables unexplained.
const BASES_TRIED: usize = 32;
/// How far, in bytes, a slot of a relative vtable may lie from the table's start. This allows for a thousand virtual
/// functions.
const LARGEST_VTABLE: u64 = 1 << 12;

#[derive(Default)]
pub struct DataScan {
    pub references: Vec<Reference>,
    pub distances: Vec<Distance>,
    pub head_references: Vec<Addr>,
}

/// A 32-bit word in data that, by its relocation, is a relative offset to code. The relocation does not say what the
/// program adds the word to: the word's own address, or the start of a table.
pub struct Distance {
    pub place: Addr,
    stored: i32,
    symbol: Addr,
    /// Whether the relocation's symbol is a function. A relocation for a label within a function uses a section symbol.
    names_function: bool,
    /// The symbol plus the addend.
    named: Addr,
}

struct DataScanner<'a> {
    image: &'a Image<'a>,
    functions: &'a Functions,
    found: DataScan,
}

/// The range of `.interp` and the notes at the start of the file. They may have to move up when the program header
/// table grows.
pub fn head(image: &Image<'_>) -> Range<Addr> {
    let mut sections = image.loaded_sections().take_while(|it| it.kind == elf::SHT_NOTE || it.name == b".interp");
    sections.next().map_or(Addr(0)..Addr(0), |first| first.address..sections.last().unwrap_or(first).end())
}

pub fn scan(image: &Image<'_>, functions: &Functions) -> DataScan {
    let scanner = || DataScanner { image, functions, found: DataScan::default() };
    let lists: Vec<_> =
        image.static_relocations().filter(|(section, _)| !describes_frames(section) && !lists_traps(section)).collect();
    let chunks =
        lists.par_iter().flat_map(|&(section, list)| list.par_chunks(1 << 14).map(move |chunk| (section, chunk)));
    let chunks = chunks.map(|(section, chunk)| {
        let mut scanner = scanner();
        chunk.iter().for_each(|rela| scanner.static_relocation(section, rela));
        scanner.found
    });
    let chunks: Vec<_> = chunks.collect();
    let mut scanner = scanner();
    scanner.dynamic_relocations();
    scanner.exports();
    scanner.parsed_side_tables();
    for section in image.loaded_sections().filter(|section| holds_data(section)) {
        scanner.words(section);
    }
    for chunk in chunks {
        scanner.found.references.extend(chunk.references);
        scanner.found.distances.extend(chunk.distances);
    }
    scanner.found
}

/// Whether a section holds unwind or exception tables. Their references need no redirecting: they go on describing the
/// old code, and the new code gets tables of its own.
pub fn describes_frames(section: &Section<'_>) -> bool {
    [&b".eh_frame"[..], b".gcc_except_table", b".sframe"].iter().any(|name| section.name.starts_with(name))
}

/// Whether a section is the list of `-fsanitize=kcfi`'s checks. Only the Linux kernel's trap handler reads it, and a
/// program has no way to find it, so its references are ignored.
fn lists_traps(section: &Section<'_>) -> bool {
    section.name == b".kcfi_traps"
}

pub fn holds_data(section: &Section<'_>) -> bool {
    let kinds = [elf::SHT_PROGBITS, elf::SHT_INIT_ARRAY, elf::SHT_FINI_ARRAY, elf::SHT_PREINIT_ARRAY];
    kinds.contains(&section.kind) && !section.is_code() && !describes_frames(section)
}

/// Whether a section may be an array that the program walks. For a section whose name has no leading dot, linkers
/// define `__start_NAME` and `__stop_NAME`.
fn is_registry(section: &Section<'_>) -> bool {
    !section.name.starts_with(b".")
}

impl DataScanner<'_> {
    fn refer(&mut self, target: Addr, site: Addr, how: How) {
        if self.functions.span.contains(&target) {
            self.found.references.push(Reference::new(target, site, how));
        }
    }

    /// Records a pointer of `len` bytes that is stored at `site`, and that the program reads at `place`. The two differ
    /// when `site` is the addend of a dynamic relocation. `len` is 0 if the pointer cannot be changed.
    fn pointer(&mut self, target: Addr, site: Addr, len: u8, place: Addr) {
        let Some(function) = self.functions.around(target).map(|id| self.functions.get(id)) else { return };
        let section = self.image.section_at(place);
        let how = if let Some(table) = section.and_then(SideTable::of_relocated_words) {
            // An entry in the padding after one function belongs to the next, and lies before its start.
            if let Some(obstacle) = table.obstacle_outside_prefix()
                && target >= function.end
            {
                self.refer(function.limit, site, How::Pins(obstacle));
            }
            // An entry that cannot be changed cannot follow its instruction.
            if len == 0 { How::Pins(Obstacle::InteriorReference) } else { How::Listed(table) }
        } else if section.is_some_and(|section| section.name == b".llvm_stackmaps") {
            // A garbage collector adds offsets from this table to the function's address, so the function's layout must
            // not change.
            How::Pins(Obstacle::ForeignRuntime)
        } else {
            How::Word { ordinary: !section.is_some_and(is_registry) }
        };
        self.found.references.push(Reference { len, ..Reference::new(target, site, how) });
    }

    fn static_relocation(&mut self, section: &Section<'_>, rela: &Rela) {
        let fixed = !self.image.is_position_independent();
        let class = self.image.arch.relocation(rela.r_type(LE, false));
        match class {
            Relocation::Harmless => return,
            Relocation::Distance(_) if section.is_code() => return,
            Relocation::Absolute(_) | Relocation::Relaxable if !fixed => return,
            _ => {}
        }
        let place = Addr(rela.r_offset.get(LE));
        let symbol = self.image.symtab.entries.get(rela.r_sym(LE, false) as usize);
        let is_named = symbol.is_some_and(|symbol| symbol.st_type() != elf::STT_SECTION);
        let names_function = symbol.is_some_and(Symbols::is_function);
        let symbol = symbol.map_or(Addr(0), |symbol| Addr(symbol.st_value.get(LE)));
        let named = symbol.offset(rela.r_addend.get(LE));
        let stored = |width| self.image.word(place, width).map_or(Addr(0), Addr);
        match class {
            Relocation::Absolute(width) if stored(width) == named => self.pointer(named, place, width, place),
            Relocation::Absolute(width) => self.refer(stored(width), place, How::Maybe),
            Relocation::Relaxable if stored(4) == symbol => self.pointer(symbol, place, 4, place),
            Relocation::Relaxable => {}
            // Half of an address that two instructions form. If the sweep of the code has found the pair, its reference
            // replaces this guess.
            Relocation::Half(back) => self.refer(named, place.offset(-i64::from(back)), How::Maybe),
            Relocation::Distance(4) if self.functions.span.contains(&symbol) => {
                let symbol = if is_named { symbol } else { named };
                self.found.distances.push(Distance {
                    place,
                    stored: stored(4).0 as i32,
                    symbol,
                    names_function,
                    named,
                });
            }
            // A program that keeps a section of offsets to instructions, as XRay does, uses it to patch them.
            _ if is_registry(section) && !section.is_code() && place + stored(8).0 == named => {
                self.refer(named, place, How::Unexplained);
            }
            _ => {
                self.refer(named, place, How::Maybe);
                self.refer(if is_named { symbol } else { named }, place, How::Maybe);
            }
        }
    }

    fn dynamic_relocations(&mut self) {
        let (image, head) = (self.image, head(self.image));
        for relocation in image.dynamic.relocations(image) {
            let place = relocation.place;
            for byte in [place, place + 7] {
                self.refer(byte, place, How::Pins(Obstacle::TextRelocation));
            }
            let value = Addr(relocation.addend as u64);
            let (site, len) = relocation.addend_at.map_or((place, 0), |site| (site, 8));
            if relocation.kind == image.arch.facts().relative_relocation {
                self.pointer(value, site, len, place);
                // Some linkers store the value at the relocated place as well as in the addend. Both must be updated.
                if self.functions.span.contains(&value) && image.word(place, 8) == Some(value.0) {
                    self.pointer(value, place, len, place);
                }
                if head.contains(&value) {
                    self.found.head_references.push(value);
                }
            } else if image.arch.relocation(relocation.kind) == Relocation::Resolver {
                self.pointer(value, site, len, place);
            } else if relocation.addend != 0
                && let Some(symbol) = image.dynsym.entries.get(relocation.symbol as usize).and_then(Symbols::address)
            {
                self.refer(symbol, place, How::Maybe);
                self.refer(symbol + value.0, place, How::Unexplained);
            }
        }
    }

    fn exports(&mut self) {
        let image = self.image;
        for symbol in image.dynsym.entries.iter().filter(|symbol| symbol.st_type() != elf::STT_SECTION) {
            if let Some(address) = Symbols::address(symbol) {
                self.refer(address, Addr(0), if Symbols::is_function(symbol) { How::Export } else { How::Unexplained });
            }
        }
        let tags = [elf::DT_INIT, elf::DT_FINI].into_iter().filter_map(|tag| image.dynamic.value(tag));
        for address in tags.map(Addr).chain([image.entry()]) {
            self.refer(address, Addr(0), How::Export);
        }
    }

    fn parsed_side_tables(&mut self) {
        for entry in self.image.sections.iter().flat_map(SideTable::parse) {
            self.refer(entry.instruction, Addr(0), How::Listed(entry.table));
        }
    }

    /// Scans a section's aligned words for addresses of code that no relocation describes.
    fn words(&mut self, section: &Section<'_>) {
        let aligned = |width: u64| {
            let first = section.address.align_up(width);
            let data = section.data.get((first - section.address) as usize..).unwrap_or_default();
            data.chunks_exact(width as usize).zip((0..).map(move |index| first + index * width))
        };
        let guessing = !self.image.has_relocations && is_registry(section);
        if !self.image.is_position_independent() {
            for (bytes, place) in aligned(8) {
                let value = bytes.first_chunk().map_or(Addr(0), |bytes| Addr(u64::from_le_bytes(*bytes)));
                if section.name.starts_with(b".got") {
                    self.pointer(value, place, 8, place);
                } else {
                    self.refer(value, place, if guessing { How::Unexplained } else { How::Maybe });
                }
            }
        }
        if guessing {
            for (bytes, place) in aligned(4) {
                let distance = bytes.first_chunk().map_or(0, |bytes| i32::from_le_bytes(*bytes));
                self.refer(place.offset(distance.into()), place, How::Unexplained);
            }
        }
    }
}

/// Finds where jump tables may lead out of their function, as they do into a cold part. Each data address that a
/// function with an indirect jump takes is read as a table of 32-bit offsets from itself.
pub fn table_entries(
    image: &Image<'_>,
    functions: &Functions,
    bases: &[(Addr, FuncId)],
    behaviours: &[Behaviour],
) -> Vec<Reference> {
    let switching = bases.par_iter().filter(|(_, user)| behaviours[user.index()].switches);
    let entries = switching.flat_map_iter(|&(base, user)| {
        let owner = functions.get(user);
        let targets = (0..(next_base(bases, base) - base) / 4)
            .map_while(move |index| Some(base.offset((image.word(base + index * 4, 4)? as i32).into())))
            .take_while(|target| functions.span.contains(target));
        let foreign = targets.filter(|target| !(owner.start..owner.limit).contains(target));
        foreign.map(|target| Reference::new(target, owner.start, How::TableEntry))
    });
    entries.collect()
}

/// Returns references for the relative words that are not entries of a jump table. The base of such a word is unknown,
/// so each address that it might denote gets a reference.
pub fn unexplained_distances(functions: &Functions, survey: &Survey, distances: &[Distance]) -> Vec<Reference> {
    let unit_at = |address| functions.around(address).map(|function| survey.units.of(function));
    let switches =
        |user: FuncId| survey.units.parts(survey.units.of(user)).iter().any(|&part| survey.behaviour(part).switches);
    let is_below = |count: usize, place: Addr| survey.bases.get(count).is_some_and(|&(base, _)| base <= place);
    let references = distances.par_iter().map_with(0, |below, distance| {
        // The words of one table follow each other, and have the same bases below them.
        if is_below(*below, distance.place) || (*below > 0 && !is_below(*below - 1, distance.place)) {
            *below = survey.bases.partition_point(|&(base, _)| base <= distance.place);
        }
        let before = &survey.bases[..*below];
        let nearest = || before.iter().rev().take(BASES_TRIED);
        let is_case = nearest().any(|&(base, user)| {
            // An entry for a case that cannot happen may point just past its function.
            let target = base.offset(distance.stored.into());
            [target, target.offset(-1)].into_iter().any(|it| unit_at(it) == Some(survey.units.of(user)))
                && switches(user)
        });
        let readings = (!is_case).then(|| readings(functions, distance, nearest().map(|&(base, _)| base)));
        readings.map(|readings| readings.map(|(target, how)| Reference::new(target, distance.place, how)))
    });
    references.flatten_iter().flatten_iter().collect()
}

/// The addresses that a relative word may denote, given that it is not a jump table's entry. `bases` are the addresses
/// below it that code takes, nearest first.
fn readings(functions: &Functions, distance: &Distance, bases: impl Iterator<Item = Addr> + Clone) -> [(Addr, How); 3] {
    let from = |base: Addr| base.offset(distance.stored.into());
    let (from_itself, from_base) = (from(distance.place), from(bases.clone().next().unwrap_or(distance.place)));
    // A slot of a relative vtable holds a function's offset from the table's start. Its relocation looks the same as
    // one for an offset from the slot itself to a point a few bytes into the function.
    let mut slot_targets = bases.filter(|&table| distance.place - table < LARGEST_VTABLE).map(from);
    let slot_target = match distance.names_function {
        true => Some(distance.symbol),
        false => slot_targets.find(|&target| functions.starting_at(target).is_some()),
    };
    match slot_target {
        Some(entry) if entry != from_itself => [entry, from_base, from_itself].map(|target| (target, How::Maybe)),
        _ => [
            (distance.symbol, How::Maybe),
            (from_base, How::Maybe),
            (distance.named, if distance.named == from_itself { How::Unexplained } else { How::Maybe }),
        ],
    }
}
