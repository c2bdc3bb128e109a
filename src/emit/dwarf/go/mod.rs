//! Describes moved Go functions, in a form that both gdb and Delve can use.
//!
//! Patching their DIEs in place would not do. Go's DWARF 5 gives bounds in as little as two bytes, which leaves no room
//! for a list of ranges, and Delve needs DIEs that the input does not have. So each unit of Go code gets a new unit for
//! its moved functions, and their old DIEs are erased. Nothing refers to those from outside: types and abstract
//! functions have DIEs of their own, which stay where they are.

mod copier;
mod function;

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use gimli::constants::*;
use gimli::{AttributeValue, Format, SectionId, UnitHeader, UnitRef};
use rayon::prelude::*;

use self::copier::Copier;
use self::function::{Die, Function};
use super::calls::Units;
use super::tree::{Tree, Value};
use super::{NewUnit, Reader, lines};
use crate::base::coalesce;
use crate::format::debug_sections::Dwarf;
use crate::place::{Layout, Patch};

/// The DIEs that a unit is to lose, as sorted ranges of offsets in it, by the unit's offset.
pub type Erased = BTreeMap<usize, Vec<Range<usize>>>;

/// Makes the new units. Where one cannot be made, a line is added to `left`, and the old unit is treated like any other.
pub fn describe<'a>(
    layout: &Layout<'_>,
    dwarf: &Dwarf<'a>,
    headers: &[UnitHeader<Reader<'a>>],
    others: &Units<'a, '_>,
    left: &mut Vec<String>,
) -> (Vec<NewUnit>, Erased) {
    let (mut new_units, mut erased) = (Vec::new(), Erased::new());
    if layout.program.image.go.module().is_none() {
        return (new_units, erased);
    }
    let ports = layout.patches().ports;
    // A unit that cannot be read is reported when it is patched.
    let units = headers.par_iter().with_max_len(1).filter_map(|&header| dwarf.unit(header).ok());
    let results = units.map(|unit| (unit.header.offset().0, new_unit(layout, unit.unit_ref(dwarf), others, &ports)));
    for (offset, result) in results.collect::<Vec<_>>() {
        match result {
            Ok(Some((unit, old_entries))) => {
                new_units.push(unit);
                erased.insert(offset, old_entries);
            }
            Ok(None) => {}
            Err(error) => left.push(format!("the Go functions of the unit at {offset:#x}: {error:#}")),
        }
    }
    (new_units, erased)
}

/// The unit that describes the moved Go functions of `old`, if it has any, and where their DIEs are in `old`.
fn new_unit<'a>(
    layout: &Layout<'_>,
    old: UnitRef<'_, Reader<'a>>,
    others: &Units<'a, '_>,
    ports: &[Patch],
) -> Result<Option<(NewUnit, Vec<Range<usize>>)>> {
    let language = old.entry(old.header.root_offset())?.attr_value(DW_AT_language);
    if language != Some(AttributeValue::Language(DW_LANG_Go)) {
        return Ok(None);
    }
    let (root, mut functions) = function::read(layout, old, others, ports)?;
    if functions.is_empty() {
        return Ok(None);
    }
    let encoding = old.encoding();
    ensure!(
        encoding.version >= 4 && encoding.format == Format::Dwarf32 && encoding.address_size == 8,
        "it is not encoded as Go's linker does it"
    );
    let old_entries = functions.iter().map(|it| it.extent.clone()).collect();
    functions.sort_by_key(|it| it.old.start);
    let mut ranges: Vec<_> = functions.iter().flat_map(|it| it.pieces.iter().map(|it| it.range.clone())).collect();
    coalesce(&mut ranges);

    let mut tree = Tree::new(encoding.version, &[]);
    // Delve takes the start of a unit's first range for its base address.
    tree.locations.unit_base = None;
    let mut attributes = identity(&root);
    attributes.extend([
        (DW_AT_low_pc, Value::address(0)),
        (DW_AT_ranges, Value::Ranges(tree.ranges.add_output_ranges(&ranges))),
        (DW_AT_stmt_list, Value::Added(DW_FORM_sec_offset, SectionId::DebugLine, 0)),
    ]);
    tree.write(DW_TAG_compile_unit, true, &attributes)?;
    let mut copier = Copier::new(old, tree);
    functions.iter().try_for_each(|it| copier.function(it).with_context(|| layout.program.name(it.unit)))?;
    let edit = copier.tree.finish(Some(line_program(old, &functions).context("its line program")?))?;
    let (functions, sources) = (functions.iter().map(|it| it.unit).collect(), vec![old.header.offset().0]);
    Ok(Some((NewUnit { edit, functions, ranges, sources }, old_entries)))
}

/// The attributes that a new unit takes from the old. The package's name is not one, or Delve would list it twice.
fn identity(root: &Die<'_>) -> Vec<(DwAt, Value)> {
    let kept = [DW_AT_name, DW_AT_language, DW_AT_comp_dir, DW_AT_producer];
    root.fields.iter().filter(|it| kept.contains(&it.name())).filter_map(|it| Some((it.name(), it.copy()?))).collect()
}

/// `functions` are in the order of their old addresses.
fn line_program(old: UnitRef<'_, Reader<'_>>, functions: &[Function<'_>]) -> Result<Vec<u8>> {
    let program = old.line_program.clone().context("it has none")?;
    lines::rewrite_with(old.dwarf, program, |writer, rows, range| {
        let rest = &functions[functions.partition_point(|it| it.old.end <= range.start)..];
        let mut mappings = Vec::new();
        for function in rest.iter().take_while(|it| it.old.start < range.end) {
            let live = function.live.start.max(range.start)..function.live.end.min(range.end);
            writer.old_sequence(rows, &live, &function.code);
            mappings.extend(function.code.mappings(range));
        }
        mappings
    })
}
