//! What the program does with the address of a function's entry.

use super::instructions::Instructions;
use super::{Clues, Pins};
use crate::ir::Obstacle;
use crate::program::survey::usage::Purpose;

/// A leaf of at most this many bytes is two or three instructions, which no layout improves.
const LARGEST_TINY_LEAF: u64 = 8;
/// A routine that is written to fault is an access and a return, with perhaps a value for when it fails.
const LARGEST_PROBE: u64 = 16;

pub fn pin(clues: &Clues<'_>, instructions: &mut Instructions<'_>, pins: &mut Pins) {
    let Clues { image, functions, survey, .. } = *clues;
    let dynsym = image.dynsym;
    let asks_unwinder_for_entries =
        dynsym.entries.iter().any(|it| dynsym.is_named(it, &[b"_Unwind_FindEnclosingFunction"]));
    for mention in clues.mentions {
        let Some(id) = functions.starting_at(mention.target) else { continue };
        let is_own = clues.unit_at(mention.site) == Some(survey.units.of(id));
        let why = match mention.purpose {
            _ if functions.get(id).is_plt() => continue,
            // Rust's `Backtrace::capture` takes its own address, to find its own frame among those that it captures.
            _ if is_own && asks_unwinder_for_entries => Obstacle::AddressComputed,
            _ if is_own => continue,
            // It is copied as a template, hashed or patched.
            Purpose::Read => Obstacle::ReadAsData,
            // The program finds one of its instructions, its end or its page.
            Purpose::Offset | Purpose::Bound => Obstacle::AddressComputed,
            // A signal handler recognises a fault in HotSpot's SafeFetch so. Ordinary code compares function pointers
            // too, but a leaf that starts with a memory access is seldom worth the risk.
            Purpose::Compared if survey.behaviour(id).is_leaf && instructions.may_fault(mention.target) => {
                Obstacle::EntryCompared
            }
            _ => continue,
        };
        pins.add(id, why.at(mention.target));
    }

    // Without static relocations pointers may keep the old entry. Each indirect call would take one more jump, and a program
    // counter in the new copy would not equal a stored pointer.
    if !image.has_relocations {
        for id in functions.ids().filter(|&id| survey.behaviour(id).is_leaf) {
            let function = functions.get(id);
            let size = function.end - function.start;
            let is_at_risk = match survey.behaviour(id).is_called {
                true => size <= LARGEST_PROBE && clues.is_taken(function) && instructions.may_fault(function.start),
                false => size <= LARGEST_TINY_LEAF && clues.is_taken(function),
            };
            if is_at_risk {
                pins.add(id, Obstacle::TinyLeaf.at(function.start));
            }
        }
    }
}
