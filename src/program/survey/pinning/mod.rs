//! Decides which functions must stay where they are. Every rule is in this folder, with its reason.
//!
//! The burden of proof is on moving. A function moves if it looks like what a compiler emits, and nothing in the file
//! reasons about its address. Calling it, storing its address and testing that for equality are all that ordinary code
//! does. Anything else, such as taking its end, subtracting it or keeping the address of one of its instructions, means
//! that some runtime knows the function's place or shape, and a copy elsewhere would be outside that knowledge.
//!
//! The rules look at structure, so that they hold for stripped files and for runtimes that nobody here has seen. Names
//! are the last resort. A rule may be wrong in the safe direction: code that sets these signs off is mostly hand-written
//! or generated, and gains little from layout.
//!
//! | file | pins a function because of |
//! | --- | --- |
//! | `runtimes.rs` | the tables and symbols of OCaml, Haskell, FIPS modules, and Go that is not supported |
//! | `containers.rs` | the section or the object symbol that it lies in |
//! | `bounds.rs` | taken addresses that are not plain entries: ends, labels, and the ranges between them |
//! | `inner.rs` | addresses of its instructions that other code or data holds, as a fault table does |
//! | `entries.rs` | what the program does with its entry's address |
//! | `unwinding.rs` | missing unwind information, or a personality routine that we do not know |
//! | `go.rs` | its record in the tables of a supported Go, which overrules the files above |
//! | `lifted.rs` | what only its control-flow graph shows |
//!
//! All but the last are applied once, after the survey. Their functions are neither moved nor patched.

mod bounds;
mod containers;
mod entries;
mod go;
mod inner;
mod instructions;
pub mod lifted;
mod runtimes;
mod unwinding;

use std::ops::Range;

use super::Survey;
use super::code::Mention;
use super::contents::CodePointers;
use super::data::Distance;
use crate::base::{Addr, FuncId, RangeSet, UnitId};
use crate::format::unwind::{FdeId, FrameTable};
use crate::ir::{Obstacle, Pin};
use crate::program::elf::{Function, Functions, Image, Symbols};

/// All that the rules have to go on.
pub(super) struct Clues<'a> {
    pub image: &'a Image<'a>,
    pub frames: &'a FrameTable<'a>,
    pub functions: &'a Functions,
    pub survey: &'a Survey,
    pub pointers: &'a CodePointers<'a>,
    pub mentions: &'a [Mention],
    /// For each function, the first and the last of the functions that call it.
    pub callers: &'a [Option<[FuncId; 2]>],
    /// The direct calls of functions that have no unwind information, each as its site and its callee.
    pub assembly_calls: &'a [(Addr, FuncId)],
    pub distances: &'a [Distance],
    pub data_in_code: &'a RangeSet,
    pub objects: &'a RangeSet,
}

/// For each function, why it must stay, if it must.
#[derive(Default)]
pub struct Pins {
    by_function: Vec<Option<Pin>>,
    /// For each CIE, whether its personality routine is absent or one that we know.
    has_known_personality: Vec<bool>,
}

impl Pins {
    /// The first rule that applies to a function gives its reason, so the most telling ones come first.
    pub(super) fn find(clues: &Clues<'_>) -> Self {
        let mut pins = Self {
            by_function: vec![None; clues.functions.len()],
            has_known_personality: unwinding::known_personalities(clues),
        };
        let mut instructions = instructions::Instructions::new(clues.image, clues.functions);
        let is_unwind_info_usual = unwinding::is_usual(clues);
        runtimes::pin(clues, &mut pins);
        containers::pin(clues, &mut pins);
        let taken = inner::pin(clues, &mut instructions, &mut pins);
        bounds::pin(clues, &taken, is_unwind_info_usual, &mut instructions, &mut pins);
        entries::pin(clues, &mut instructions, &mut pins);
        unwinding::pin_for_personality(clues, &mut pins);
        if is_unwind_info_usual {
            unwinding::pin_assembly(clues, &mut pins);
        }
        go::decide(clues, &mut pins);
        pins
    }

    pub fn of(&self, function: FuncId) -> Option<Pin> {
        self.by_function[function.index()]
    }

    /// Lets every function be lifted, in a program that is only described and never rewritten.
    pub fn clear(&mut self) {
        self.by_function.fill(None);
    }

    /// Whether the FDE names no personality routine, or one that takes every form of exception table.
    pub fn knows_personality(&self, frames: &FrameTable<'_>, fde: FdeId) -> bool {
        self.has_known_personality[frames.fde(fde).cie as usize]
    }

    fn add(&mut self, function: FuncId, pin: Pin) {
        self.by_function[function.index()].get_or_insert(pin);
    }

    /// Pins every function that has a byte in the ranges.
    fn add_ranges(&mut self, functions: &Functions, ranges: &RangeSet, why: Obstacle) {
        for Range { start, end } in ranges.iter() {
            let first = functions.all().partition_point(|function| function.end <= start);
            for (index, function) in functions.all().iter().enumerate().skip(first) {
                if function.start >= end {
                    break;
                }
                self.add(FuncId::new(index), why.at(function.start));
            }
        }
    }
}

impl Clues<'_> {
    /// The unit that holds an address, counting the gap after each of its functions.
    fn unit_at(&self, address: Addr) -> Option<UnitId> {
        self.functions.around(address).map(|function| self.survey.units.of(function))
    }

    /// Whether an address lies in a unit, or is the end of one of its functions.
    fn belongs_to(&self, address: Addr, unit: UnitId) -> bool {
        self.unit_at(address) == Some(unit) || self.unit_at(address.offset(-1)) == Some(unit)
    }

    /// Unwind information may start after a landing pad or a tracer's no-ops.
    fn has_unwind_info(&self, function: &Function) -> bool {
        function.fde.is_some() || self.frames.first_within(function.range()).is_some()
    }

    /// Whether the function has a symbol with no type, which is what a label in assembly or a linker script gets.
    fn has_label(&self, function: &Function) -> bool {
        let table = Functions::table(self.image);
        let mut symbols = self.functions.symbols(function).iter().map(|&index| &table.entries[index as usize]);
        // Compilers give a size to the untyped symbols of the blocks that they split off.
        symbols.any(|symbol| !Symbols::is_function(symbol) && symbol.st_size.get(crate::program::elf::LE) == 0)
    }

    /// Whether code or data holds the function's entry address, other than to call it or to export it.
    fn is_taken(&self, function: &Function) -> bool {
        self.survey.references_at(function.start).iter().any(|reference| self.takes_address(reference))
    }

    /// The words in data that hold an address.
    fn places_holding(&self, address: Addr) -> impl Iterator<Item = Addr> {
        let sites = self.survey.references_at(address).iter().map(|reference| reference.site);
        // The site of a dynamic relocation is its addend, which lies two words after the place that it applies to.
        let relocated = |site: Addr| self.image.word(site.offset(-16), 8).map(Addr);
        let places = sites.flat_map(move |site| [Some(site), relocated(site)]).flatten();
        places.filter(move |&place| self.pointers.at(place) == Some(address))
    }

    fn takes_address(&self, reference: &super::Reference) -> bool {
        use super::How;
        match reference.how {
            How::Word { .. } | How::Taken(_) | How::Unexplained => true,
            // Most guesses are only reasons to keep an entry's address, such as the bytes before it.
            How::Maybe => self.pointers.at(reference.site) == Some(reference.target),
            _ => false,
        }
    }
}
