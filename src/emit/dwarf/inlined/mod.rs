//! Describes inlined calls. Each needs a `DW_TAG_inlined_subroutine` inside its caller's DIE, and there is no room for one.
//!
//! So the caller is described afresh in a new unit, and its old DIE is left with no code, like that of a discarded
//! function. A unit that covered only the inlined code would not do: gdb identifies a frame by the entry of its function's
//! DIE, so `next` would take the inlined code for another function, and `break caller` would stop in it.
//!
//! One new unit takes all such callers of one old unit. It has its own copies of the declarations of functions, with
//! their namespaces and classes, because gdb 13 loses the scopes of a name that comes from another unit. Types stay
//! where they are, unless that is a `.dwo` file, which nothing outside can refer to, or the file has type units.

mod copier;
mod expressions;
mod imports;
mod line_table;
mod sources;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use gimli::UnitHeader;
use rayon::prelude::*;

use self::copier::Copier;
use self::sources::Sources;
use super::split::SplitFiles;
use super::{NewUnit, Reader};
use crate::base::UnitId;
use crate::format::debug_sections::Dwarf;
use crate::place::{InlinedCopy, Layout, RangeIndex};

/// A function that is described afresh.
struct Function {
    unit: UnitId,
    code: RangeIndex,
    copies: Vec<InlinedCopy>,
}

/// Makes the new units. Where one cannot be made, a line is added to `left`, and the old units describe the inlined code
/// as the callee's alone.
pub fn describe(
    layout: &Layout<'_>,
    dwarf: &Dwarf<'_>,
    headers: &[UnitHeader<Reader<'_>>],
    files: &SplitFiles<'_>,
    left: &mut Vec<String>,
) -> Vec<NewUnit> {
    let (program, moved) = (layout.program, layout.map.moved());
    let function = |unit, moved| {
        let (code, copies) = RangeIndex::of_function(layout, unit, moved);
        Function { unit, code, copies }
    };
    let callers = moved.par_iter().filter(|it| RangeIndex::has_inlined_code(it));
    let callers: Vec<_> = callers.map(|it| function(it.unit, Some(it))).collect();
    if callers.is_empty() {
        return Vec::new();
    }
    let involved = callers.iter().flat_map(|it| it.copies.iter().map(|copy| copy.callee).chain([it.unit]));
    let wanted = involved.flat_map(|unit| program.parts(unit)).map(|part| part.range()).collect();
    let split_files: Vec<_> = headers.iter().map(|_| OnceLock::new()).collect();
    let split_sections: Vec<_> = headers.iter().map(|_| OnceLock::new()).collect();
    let sources = Sources::new(program, dwarf, headers, wanted, (files, &split_files, &split_sections));

    // A caller without debug information goes with its first callee that has some.
    let mut by_home = BTreeMap::<_, Vec<_>>::new();
    for caller in callers {
        let mut involved = [caller.unit].into_iter().chain(caller.copies.iter().map(|it| it.callee));
        if let Some(home) = involved.find_map(|unit| sources.unit_at(program.entry(unit))) {
            by_home.entry(home).or_default().push(caller);
        }
    }
    let by_unit: BTreeMap<_, _> = moved.iter().map(|it| (it.unit, it)).collect();
    let results = by_home.into_par_iter().map(|(home, mut functions)| {
        let name = program.name(functions[0].unit);
        let mut new_unit = || -> Result<_> {
            // gcc nests lambdas in their function's DIE, and gdb does not look inside a DIE that has no code.
            let (source, mut nested) = (sources.get(home)?, BTreeSet::new());
            for entry in functions.iter().flat_map(|it| source.nested_in(program.entry(it.unit))) {
                nested.extend(program.unit_at(entry).filter(|&it| sources.unit_at(program.entry(it)) == Some(home)));
            }
            functions.iter().for_each(|it| _ = nested.remove(&it.unit));
            functions.extend(nested.into_iter().map(|unit| function(unit, by_unit.get(&unit).copied())));
            Copier::describe(program, &sources, home, &functions)
        };
        new_unit().with_context(|| format!("the calls that were inlined into {name} and the rest of its unit"))
    });
    let results: Vec<_> = results.collect();
    results.into_iter().filter_map(|result| result.map_err(|error| left.push(format!("{error:#}"))).ok()).collect()
}
