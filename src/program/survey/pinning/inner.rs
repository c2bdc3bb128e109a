//! Addresses inside a function, or just past it, that other functions or data hold.
//!
//! A compiler stores such addresses for one purpose, which is the function's own indirect jumps. Any other is there for
//! a signal handler or a collector to compare with a program counter, and a moved instruction would never match it.

use rustc_hash::FxHashSet;

use super::bounds::{Taken, TakenAt};
use super::instructions::Instructions;
use super::{Clues, Pins};
use crate::base::{Addr, FuncId, UnitId};
use crate::ir::Obstacle;
use crate::program::elf::{Functions, Symbols};
use crate::program::side_tables::SideTable;
use crate::program::survey::How;
use crate::program::survey::code::Mention;
use crate::program::survey::usage::Purpose;

/// Words that point into one unit are taken for one table if no more than this many bytes apart.
const LARGEST_ROW: u64 = 64;
/// Code may reach a table from an address this far below it: by a biased index, or by a section anchor.
const LARGEST_BIAS: u64 = 1 << 12;
/// The sizes of a row of a fault table that holds distances: a site and a handler, and perhaps a word of flags.
const FAULT_ROW_SIZES: [u64; 2] = [8, 12];

/// A word in data that holds an address of code which is not a function's entry.
#[derive(Clone, Copy)]
struct Stored {
    place: Addr,
    target: Addr,
    may_be_number: bool,
}

/// Pins the functions whose instructions are named from outside, and returns every other address that is taken.
pub fn pin(clues: &Clues<'_>, instructions: &mut Instructions<'_>, pins: &mut Pins) -> Vec<Taken> {
    let mut rule = Rule { clues, instructions, pins, labels: None, taken: Vec::new() };
    for mention in clues.mentions {
        rule.mentioned(mention);
    }
    let stored = stored_words(clues);
    let same_table =
        |a: &Stored, b: &Stored| b.place - a.place <= LARGEST_ROW && owner(clues, a.target) == owner(clues, b.target);
    for table in stored.chunk_by(same_table) {
        rule.stored(table);
    }
    rule.tables_of_distances();
    rule.taken
}

/// The unit that an address lies in, or is the end of.
fn owner(clues: &Clues<'_>, target: Addr) -> Option<UnitId> {
    clues.unit_at(target.offset(-1)).or(clues.unit_at(target))
}

/// In the order of their places.
fn stored_words(clues: &Clues<'_>) -> Vec<Stored> {
    let Clues { image, functions, pointers, .. } = *clues;
    let is_plain_entry = |target| functions.starting_at(target).is_some_and(|id| !clues.has_label(functions.get(id)));
    let mut stored = Vec::new();
    if image.is_position_independent() {
        stored.extend(pointers.relocated().map(|(place, target)| Stored { place, target, may_be_number: false }));
        stored.retain(|word| !is_plain_entry(word.target));
    } else {
        for reference in clues.survey.all_references() {
            let (place, target) = (reference.site, reference.target);
            let may_be_number = match reference.how {
                How::Word { .. } => false,
                How::Maybe if !image.has_relocations && pointers.at(place) == Some(target) => true,
                _ => continue,
            };
            if !is_plain_entry(target) {
                stored.push(Stored { place, target, may_be_number });
            }
        }
        // The survey guesses at aligned words only, but assembly often leaves a table unaligned.
        let starts = clues.survey.bases.chunk_by(|a, b| a.0 == b.0).map(|referrers| referrers[0].0);
        for start in starts.filter(|start| !image.has_relocations && !start.0.is_multiple_of(8)) {
            let places = (start.0..clues.survey.next_base(start).0).step_by(8).map(Addr);
            let words =
                places.map_while(|place| Some(Stored { place, target: pointers.at(place)?, may_be_number: true }));
            stored.extend(words.filter(|word| !is_plain_entry(word.target)));
        }
        // The survey lists references to functions only, and the end of the code lies in none.
        let end = functions.span.end;
        for neighbour in stored.iter().map(|word| word.place + 8).collect::<Vec<_>>() {
            if pointers.at(neighbour) == Some(end) {
                stored.push(Stored { place: neighbour, target: end, may_be_number: false });
            }
        }
    }
    // A word in code is an immediate or a literal, and the instruction that uses it has been recorded. The loader's
    // lists and the tracers' name places to call or to patch.
    stored.retain(|word| {
        image.section_at(word.place).is_some_and(|section| {
            section.kind == object::elf::SHT_PROGBITS
                && !section.is_code()
                && SideTable::of_relocated_words(section).is_none()
        })
    });
    stored.sort_unstable_by_key(|word| word.place);
    stored.dedup_by_key(|word| word.place);
    stored
}

struct Rule<'a, 'b> {
    clues: &'a Clues<'a>,
    instructions: &'a mut Instructions<'b>,
    pins: &'a mut Pins,
    /// The addresses of the untyped symbols, once they are needed.
    labels: Option<FxHashSet<Addr>>,
    taken: Vec<Taken>,
}

impl Rule<'_, '_> {
    /// The function that has an instruction at this address, if that is not its first.
    fn interior(&mut self, target: Addr) -> Option<FuncId> {
        let functions = self.clues.functions;
        let id = functions.around(target)?;
        let function = functions.get(id);
        let is_inside = function.start < target && target < function.end && !function.is_plt();
        (is_inside && !self.instructions.is_trailing_padding(target, function.end)).then_some(id)
    }

    fn pin(&mut self, function: FuncId, target: Addr) {
        if self.instructions.is_boundary(target) && !self.clues.data_in_code.contains(target) {
            self.pins.add(function, Obstacle::InteriorReference.at(target));
        }
    }

    /// Whether there is more to say for a number being this address than that it falls in the code.
    fn is_likely_address(&mut self, target: Addr) -> bool {
        let Clues { image, functions, .. } = *self.clues;
        let labels = self.labels.get_or_insert_with(|| {
            let table = Functions::table(image);
            let labels =
                table.entries.iter().filter(|it| it.st_type() == object::elf::STT_NOTYPE && !table.is_marker(it));
            labels.filter_map(Symbols::address).collect()
        });
        let Some(function) = functions.around(target).map(|id| functions.get(id)) else { return true };
        labels.contains(&target)
            || target == function.start
            || ((function.fde.is_none() || target >= function.end) && self.instructions.is_boundary(target))
    }

    fn mentioned(&mut self, mention: &Mention) {
        let &Mention { site, target, purpose, may_be_number } = mention;
        let clues = self.clues;
        let unit = clues.unit_at(site);
        let is_entry = clues.functions.starting_at(target).is_some();
        // A function's own labels, constants and end are the business of its control-flow graph.
        if unit.is_some_and(|unit| clues.unit_at(target) == Some(unit) || (!is_entry && clues.belongs_to(target, unit)))
        {
            return;
        }
        if may_be_number && !self.is_credible(mention) {
            return;
        }
        match self.interior(target) {
            // It may be a constant that lies there. If it is an instruction, lifting finds that out.
            Some(_) if purpose == Purpose::Read => {}
            Some(function) => self.pin(function, target),
            None => self.taken.push(Taken { target, at: TakenAt::Code(unit), purpose }),
        }
    }

    /// Whether an immediate, or a word that an instruction loads, is an address.
    fn is_credible(&mut self, mention: &Mention) -> bool {
        /// Sizes, limits and masks are multiples of this, or one less.
        const ROUND: u64 = 1 << 8;
        const LONGEST_INSTRUCTION: u64 = 15;
        let &Mention { site, target, purpose, .. } = mention;
        let clues = self.clues;
        if clues.functions.around(target).is_none() {
            return true;
        }
        if clues.image.has_relocations {
            let is_relocated = |it: &crate::program::survey::Reference| match it.how {
                How::Word { .. } => it.site - site < LONGEST_INSTRUCTION || clues.functions.around(it.site).is_none(),
                _ => false,
            };
            if clues.survey.references_at(target).iter().any(is_relocated) {
                return true;
            }
        }
        let is_round = target.0.is_multiple_of(ROUND) || (target.0 + 1).is_multiple_of(ROUND);
        let is_compared = matches!(purpose, Purpose::Compared | Purpose::Bound);
        self.is_likely_address(target) || (is_compared && !is_round && self.instructions.looks_like_fault_site(target))
    }

    /// Judges words that lie together and point into one unit.
    fn stored(&mut self, table: &[Stored]) {
        let clues = self.clues;
        if owner(clues, table[0].target).is_some_and(|unit| self.is_jump_table(table, unit)) {
            return;
        }
        for word in table {
            // One number in thousands hits an instruction by chance, but two side by side hardly ever do.
            if word.may_be_number && !self.has_credible_neighbour(word) {
                continue;
            }
            match self.interior(word.target) {
                Some(function) => self.pin(function, word.target),
                None => {
                    let at = TakenAt::Data(word.place);
                    self.taken.push(Taken { target: word.target, at, purpose: Purpose::Passed });
                }
            }
        }
    }

    fn has_credible_neighbour(&mut self, word: &Stored) -> bool {
        let clues = self.clues;
        let neighbours = [-8, 8].map(|distance| clues.pointers.at(word.place.offset(distance)));
        let is_likely = self.is_likely_address(word.target);
        neighbours.into_iter().flatten().filter(|&other| other != word.target).any(|other| {
            let is_in_same_unit =
                owner(clues, other) == owner(clues, word.target) || clues.unit_at(other) == clues.unit_at(word.target);
            if is_likely && self.is_likely_address(other) {
                return true;
            }
            is_in_same_unit
                && self.instructions.is_boundary(other)
                && self.instructions.is_boundary(word.target)
                && [other, word.target].into_iter().any(|it| self.instructions.looks_like_fault_site(it))
        })
    }

    /// Whether the words are the targets of the unit's own switches or computed gotos, and nothing else.
    fn is_jump_table(&mut self, table: &[Stored], unit: UnitId) -> bool {
        let survey = self.clues.survey;
        let is_own = |function: FuncId| survey.units.of(function) == unit;
        let (start, end) = (table[0].place, table[table.len() - 1].place + 8);
        let jumps = survey.units.parts(unit).iter().any(|&part| survey.behaviour(part).switches);
        if !jumps || !survey.referrers(Addr(start.0.saturating_sub(LARGEST_BIAS))..end).any(is_own) {
            return false;
        }
        // A fault table may lie beside the unit's own. It starts where only other functions take an address.
        let is_own_taken = survey.referrers(start..end).any(is_own);
        !table.iter().enumerate().any(|(index, word)| {
            let referrers = || survey.referrers(word.place..word.place + 1);
            let starts_other_table =
                (referrers().next().is_some() && !referrers().any(is_own)) || (index == 0 && !is_own_taken);
            starts_other_table && self.instructions.looks_like_fault_site(word.target)
        })
    }

    /// Finds fault tables whose rows are distances from themselves, which need no relocation at run time.
    fn tables_of_distances(&mut self) {
        let Clues { image, survey, distances, .. } = *self.clues;
        let relocated: FxHashSet<_> = distances.iter().map(|distance| distance.place).collect();
        for referrers in survey.bases.chunk_by(|a, b| a.0 == b.0) {
            let start = referrers[0].0;
            if !start.0.is_multiple_of(4) || (image.has_relocations && !relocated.contains(&start)) {
                continue;
            }
            let Some((first, _)) = self.row_at(start) else { continue };
            // The first entry of a switch's table reads as a distance from itself too.
            if referrers.iter().any(|&(_, referrer)| survey.units.of(referrer) == survey.units.of(first)) {
                continue;
            }
            for row_size in FAULT_ROW_SIZES {
                let mut place = start;
                while let Some((function, site)) = self.row_at(place) {
                    if !self.instructions.looks_like_fault_site(site) {
                        break;
                    }
                    self.pins.add(function, Obstacle::InteriorReference.at(site));
                    place = place + row_size;
                    // A table that starts here gets a turn of its own, so stopping keeps the work linear.
                    if survey.referrers(place..place + 1).next().is_some() {
                        break;
                    }
                }
            }
        }
    }

    /// The function and the first instruction that two distances name, if both name instructions of one unit.
    fn row_at(&mut self, place: Addr) -> Option<(FuncId, Addr)> {
        let clues = self.clues;
        let target = |place: Addr| Some(place.offset((clues.image.word(place, 4)? as i32).into()));
        let (site, handler) = (target(place)?, target(place + 4)?);
        let function = clues.functions.around(site).filter(|&id| site < clues.functions.get(id).end)?;
        // Two slots of a relative vtable that hold the same function read as its entry and the word after it.
        let is_vtable = site == clues.functions.get(function).start && handler == site + 4;
        let is_row = !is_vtable
            && clues.unit_at(handler) == clues.unit_at(site)
            && self.instructions.is_boundary(site)
            && self.instructions.is_boundary(handler);
        is_row.then_some((function, site))
    }
}
