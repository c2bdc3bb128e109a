//! Keeps call sites from referring to functions that lie in many ranges.
//!
//! For a call site whose callee has `DW_AT_ranges`, gdb 13.1 allocates one byte for each range, rounded up to 16, and
//! then stores eight. So a third range corrupts its heap. Compilers give a function two at most, but here it has its hot
//! part, its cold part and its old code.
//!
//! Such a call site is pointed at a declaration of the callee, as if that were in another source file, and gdb takes the
//! address from the symbol. The declarations go in a new unit. Where a reference cannot lead there, it is hidden, which
//! costs the values that the callee's parameters had on entry.

// gimli's constants keep DWARF's spelling.
#![allow(non_upper_case_globals)]

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::OnceLock;

use anyhow::Result;
use gimli::constants::*;
use gimli::{AttributeValue, DebugInfoOffset, UnitHeader, UnitOffset};

use super::edit::{Appendix, Edit, set_word};
use super::indexes::AddedUnit;
use super::lists::new_ranges;
use super::tree::{Tree, Value};
use super::{Reader, Unit, addresses_of, has_type_units};
use crate::base::{Addr, UnitId};
use crate::format::debug_sections::Dwarf;
use crate::place::RangeIndex;
use crate::program::Program;

const MOST_SAFE_RANGES: usize = 2;

/// All units of a file. One is parsed when a call site in another first refers to it.
pub struct Units<'a, 'b> {
    dwarf: &'b Dwarf<'a>,
    headers: &'b [UnitHeader<Reader<'a>>],
    parsed: Vec<OnceLock<Option<Unit<'a>>>>,
    pub has_type_units: bool,
}

/// A function that call sites had better know by a declaration.
#[derive(Clone, Copy)]
pub struct Callee {
    pub entry: Addr,
    /// Whether it has too many ranges. Otherwise it has none, because another unit now describes it.
    pub is_harmful: bool,
}

impl<'a, 'b> Units<'a, 'b> {
    pub fn new(dwarf: &'b Dwarf<'a>, headers: &'b [UnitHeader<Reader<'a>>]) -> Self {
        let has_type_units = has_type_units(dwarf, headers);
        Self { dwarf, headers, parsed: headers.iter().map(|_| OnceLock::new()).collect(), has_type_units }
    }

    pub fn find(&self, offset: DebugInfoOffset) -> Option<(&Unit<'a>, UnitOffset)> {
        let index = self.headers.partition_point(|header| header.offset().0 <= offset.0).checked_sub(1)?;
        let header = self.headers[index];
        Some((
            self.parsed[index].get_or_init(|| self.dwarf.unit(header).ok()).as_ref()?,
            offset.to_unit_offset(&header)?,
        ))
    }
}

impl Callee {
    /// `None` if a call site in `unit` may go on referring to `target`.
    pub fn at<'a>(
        target: AttributeValue<Reader<'a>>,
        (dwarf, unit): (&Dwarf<'a>, &Unit<'a>),
        others: Option<&Units<'a, '_>>,
        addresses: &RangeIndex,
    ) -> Option<Self> {
        let (unit, offset) = match target {
            AttributeValue::UnitRef(offset) => (unit, offset),
            AttributeValue::DebugInfoRef(offset) => others?.find(offset)?,
            _ => return None,
        };
        let old = dwarf.die_ranges(unit, &unit.entry(offset).ok()?).ok()?;
        let (old, mut new): (Vec<_>, _) = (old.map_while(Result::ok).map(addresses_of).collect(), Vec::new());
        let entry = old.first().filter(|first| !addresses.is_discarded(first))?.start;
        new_ranges(addresses, &old, &mut new);
        (new.is_empty() || new.len() > MOST_SAFE_RANGES).then_some(Self { entry, is_harmful: !new.is_empty() })
    }
}

pub fn symbol_name(program: Program<'_>, unit: UnitId) -> String {
    let mut name = program.name(unit);
    // A local symbol is numbered after a slash.
    name.truncate(name.find('/').unwrap_or(name.len()));
    name
}

/// Appends a unit with the declarations that `edit` needs, if any, and makes its call sites refer to them.
pub fn declare(program: Program<'_>, edit: &mut Edit, appendix: &mut Appendix<'_>) -> Result<Option<AddedUnit>> {
    if edit.callees.is_empty() {
        return Ok(None);
    }
    let mut tree = Tree::new(4, &[]);
    let language = Value::Unsigned(DW_LANG_C99.0.into());
    let root = vec![(DW_AT_name, tree.string(b"<artificial>")), (DW_AT_language, language)];
    tree.write(DW_TAG_compile_unit, true, &root)?;
    let mut offsets = BTreeMap::new();
    for &(_, entry) in &edit.callees {
        if let Entry::Vacant(slot) = offsets.entry(entry) {
            let name = program.unit_at(entry).map(|unit| symbol_name(program, unit)).unwrap_or_default();
            let [plain, linkage] = [DW_AT_name, DW_AT_linkage_name].map(|it| (it, tree.string(name.as_bytes())));
            slot.insert(tree.write(
                DW_TAG_subprogram,
                false,
                &vec![plain, linkage, (DW_AT_declaration, Value::PRESENT)],
            )?);
        }
    }
    let place = appendix.append(tree.finish(None)?)?;
    for (at, entry) in std::mem::take(&mut edit.callees) {
        set_word(&mut edit.info, at, place.start + offsets[&entry])?;
    }
    Ok(Some(AddedUnit { place, ranges: Vec::new(), sources: Vec::new() }))
}
