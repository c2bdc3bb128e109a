//! Finds the functions that a profile knows by another name.
//!
//! Only a function that the profile does not name can be one. The candidates are those of the same size, those whose
//! name differs only in a suffix, and those that the old function's callers now call. Their blocks decide.

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::{FuncId, UnitId};
use crate::format::yaml::{Document, Entry, Hashes};
use crate::lift::lift;
use crate::profile::from_yaml::Space;
use crate::profile::hash;
use crate::profile::hash::BlockHash;
use crate::program::Program;

/// How many candidates of each kind are looked at.
const CANDIDATES: usize = 16;

/// Fills in `functions`, which has the function of each entry that has one.
pub(in crate::profile) fn find_renamed(program: Program<'_>, document: &Document, functions: &mut [Option<FuncId>]) {
    if document.header.hashes != Hashes::Own || functions.iter().all(Option::is_some) {
        return;
    }
    let units = &program.survey.units;
    let mut claimed: FxHashSet<_> = functions.iter().flatten().map(|&function| units.of(function)).collect();
    let size = |unit| Space::of_unit(program, unit).size() as u16;
    let (mut by_size, mut by_stem) = (FxHashMap::<_, Vec<_>>::default(), FxHashMap::<_, Vec<_>>::default());
    let is_free = |unit: &UnitId| !claimed.contains(unit) && !program.is_plt(program.entry(*unit));
    for unit in (0..units.len()).map(UnitId::new).filter(is_free) {
        by_size.entry(size(unit)).or_default().push(unit);
        let names = program.functions.plain_names(program.image, program.functions.get(units.leader(unit)));
        names.for_each(|name| by_stem.entry(hash::stem(name)).or_default().push(unit));
    }
    let mut by_caller = vec![Vec::new(); functions.len()];
    let callers = document.entries.par_iter().zip(&*functions).filter_map(|(entry, function)| {
        let lost: FxHashSet<_> =
            entry.calls.iter().filter_map(|call| call.callee()).filter(|&it| functions[it].is_none()).collect();
        let cfg = lift(program, units.of(function.filter(|_| !lost.is_empty())?)).ok()?;
        let callees = cfg.blocks.iter().flat_map(|block| hash::callees(&cfg, block));
        Some((lost, callees.filter_map(|to| program.unit_at(to)).filter(is_free).collect::<Vec<_>>()))
    });
    for (lost, callees) in callers.collect::<Vec<_>>() {
        lost.into_iter().for_each(|index| by_caller[index].extend(&callees));
    }

    let lost = by_caller.into_par_iter().enumerate().filter(|&(index, _)| functions[index].is_none());
    let scored = lost.flat_map_iter(|(index, mut called): (_, Vec<UnitId>)| {
        let entry = &document.entries[index];
        called.sort_unstable_by_key(|&unit| (size(unit).abs_diff(entry.hash as u16), unit));
        called.dedup();
        let related = [&called[..], by_stem.get(hash::stem(&entry.name)).map_or(&[], |units| units)];
        let related = related.into_iter().flat_map(|units| units.iter().take(CANDIDATES));
        let mut scores: Vec<_> = related.filter_map(|&unit| Some((score(program, entry, unit)?, unit))).collect();
        // With nothing else to go by, it must be the only one with the same instructions.
        let duplicates = by_size.get(&(entry.hash as u16)).into_iter().flatten().take(16 * CANDIDATES);
        let duplicates: Vec<_> = duplicates.filter(|&&unit| hash::of_unit(program, unit) == entry.hash).collect();
        scores.extend(duplicates.first().filter(|_| duplicates.len() == 1).map(|&&unit| (100, unit)));
        scores.into_iter().map(move |(score, unit)| (std::cmp::Reverse(score), index, unit))
    });
    let mut scored: Vec<_> = scored.collect();
    scored.sort_unstable();
    for (_, index, unit) in scored {
        if functions[index].is_none() && claimed.insert(unit) {
            functions[index] = Some(units.leader(unit));
        }
    }
}

/// The percentage of the entry's instructions that lie in blocks which the unit has too, if that is most of them.
fn score(program: Program<'_>, entry: &Entry, unit: UnitId) -> Option<u64> {
    if hash::of_unit(program, unit) == entry.hash {
        return Some(101);
    }
    let cfg = lift(program, unit).ok()?;
    let present: FxHashSet<_> = hash::of_blocks(program, &cfg).iter().map(|block| block.hash.loose).collect();
    let found = entry.blocks.iter().filter(|block| present.contains(&BlockHash::unpack(block.hash).loose));
    let found: u64 = found.map(|block| u64::from(block.insns)).sum();
    let all: u64 = entry.blocks.iter().map(|block| u64::from(block.insns)).sum();
    (100 * found).checked_div(all).filter(|&percent| percent >= 60)
}
