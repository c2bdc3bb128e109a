//! Lists the functions that a rewrite changes, which are the suspects when its output fails.

use std::cell::Cell;

use rustc_hash::FxHashMap;

use super::Pinned;
use crate::base::UnitId;
use crate::ir::Obstacle;
use crate::optimize::Moved;
use crate::options::Patterns;
use crate::place::Layout;

/// A function that moves, or that stays and has an instruction patched.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ChangedFunction {
    /// Its name, as a profile spells it.
    pub name: String,
    /// The input address of its entry, as [`Options::skip_addresses`](crate::Options::skip_addresses) takes it.
    pub address: u64,
    /// An entry for `-skip-funcs` that selects this function and no other. It holds no comma, quote or blank.
    pub pattern: String,
    /// Whether the function moves. If not, it is only patched to reach one that does.
    pub moves: bool,
}

/// The functions that move or are patched, in address order.
pub fn changed_functions(layout: &Layout<'_>, pinned: &[Pinned]) -> Vec<ChangedFunction> {
    let program = layout.program;
    let mut units: Vec<UnitId> = layout.map.moved().iter().flat_map(Moved::units).collect();
    units.extend(layout.patches().in_input().filter_map(|patch| program.unit_at(patch.at)));
    // List the functions that were out of reach too. They may move after all when bisection skips others, which makes
    // the new code smaller.
    let out_of_reach = pinned.iter().filter(|pinned| pinned.reason == Obstacle::OutOfReach);
    units.extend(out_of_reach.filter_map(|pinned| program.unit_at(crate::base::Addr(pinned.address))));
    units.sort_unstable_by_key(|&unit| program.entry(unit));
    units.dedup();

    // Names can collide: a global may be called `f/1`, which is also how the first local `f` is spelled.
    let name_of = |unit| program.names.plain(program.survey.units.leader(unit));
    let owners: FxHashMap<_, _> = units.iter().map(|&unit| (name_of(unit), Cell::new(Some(unit)))).collect();
    for function in program.functions.ids() {
        program.names.any(function, |name| {
            if let Some(owner) = owners.get(name)
                && owner.get() != Some(program.survey.units.of(function))
            {
                owner.set(None);
            }
            false
        });
    }

    let describe = |&unit: &UnitId| {
        let (name, entry) = (name_of(unit), program.entry(unit));
        let is_unique = owners[&name].get() == Some(unit);
        ChangedFunction {
            name: program.name(unit),
            address: entry.0,
            pattern: if is_unique { Patterns::for_name(&name) } else { Patterns::for_address(entry.0) },
            moves: layout.map.moved_at(entry).is_some(),
        }
    };
    units.iter().map(describe).collect()
}
