//! Writes the DIEs of moved Go functions into a new unit.
//!
//! A function gets one DIE with all its ranges, which is what gdb needs. Delve reads only the first range, and without a
//! function for a pc it shows no line or variable there. So each other piece gets a copy of the function's DIEs, as a
//! function of its own. The copies are arranged so that nothing else changes:
//!
//! - They lie in a DIE with a vendor's tag. Delve looks inside such a DIE, and gdb does not.
//! - They are named like their symbols, as in `F.cold.0`, or a breakpoint on `F` would be set in each. Symbolizers that
//!   come upon one prefer its linkage name, which is `F`.
//! - Their inlined calls lie in a lexical block. Delve finds them there by pc, but does not take them for more calls on
//!   which to set breakpoints.
//! - The jump at the old entry is marked as a trampoline, so Delve sets no breakpoint for a line in it. The
//!   rest of the old body has no DIE: it never runs, and a breakpoint meant for it could land inside the jump.

use std::ops::Range;

use anyhow::{Context, Result};
use gimli::constants::*;
use gimli::{AttributeValue, UnitRef};
use rustc_hash::FxHashMap;

use super::function::{Die, Field, Function, Piece};
use crate::base::{Addr, OutAddr};
use crate::emit::dwarf::Reader;
use crate::emit::dwarf::lists::{List, new_ranges, read_locations};
use crate::emit::dwarf::tree::{Attributes, NodeId, ROOT, Tree, Value};

/// The tag of the DIE that holds the copies. It is in the vendor range, at a number that no vendor uses.
const PIECES: DwTag = DwTag(0x7d01);

pub struct Copier<'a, 'b> {
    old: UnitRef<'b, Reader<'a>>,
    pub tree: Tree<'a>,
    pieces: NodeId,
    /// The new location lists of the current function, by the offset of the old. Its copies share them.
    locations: FxHashMap<usize, List>,
}

fn text(parts: &[&[u8]]) -> Value {
    Value::Encoded(DW_FORM_string, parts.iter().copied().flatten().chain(&[0]).copied().collect())
}

/// The parts of these pieces that stand for the `old` ranges. The one with the first instruction is first.
fn ranges_in(function: &Function<'_>, pieces: &[Piece], old: &[Range<Addr>]) -> Vec<Range<OutAddr>> {
    let mut all = Vec::new();
    new_ranges(&function.code, old, &mut all);
    let parts = all.iter().flat_map(|range| {
        let pieces = pieces.iter().filter(|it| !it.is_port);
        pieces.map(|it| range.start.max(it.range.start)..range.end.min(it.range.end))
    });
    parts.filter(|part| !part.is_empty()).collect()
}

impl<'a, 'b> Copier<'a, 'b> {
    pub fn new(old: UnitRef<'b, Reader<'a>>, mut tree: Tree<'a>) -> Self {
        let pieces = tree.add(ROOT, 1, PIECES, Vec::new());
        Self { old, tree, pieces, locations: FxHashMap::default() }
    }

    pub fn function(&mut self, function: &Function<'a>) -> Result<()> {
        let Function { name, entries, pieces, .. } = function;
        self.locations.clear();
        self.tree.locations.omits_old_code = pieces.iter().any(|it| it.is_port);

        let ranges: Vec<_> = pieces.iter().map(|it| it.range.clone()).collect();
        let mut attributes = self.attributes(function, &entries[0], &FxHashMap::default())?;
        attributes.push((DW_AT_entry_pc, Value::address(ranges[0].start.0)));
        attributes.push((DW_AT_ranges, Value::Ranges(self.tree.ranges.add_output_ranges(&ranges))));
        let node = self.tree.add(ROOT, 0, DW_TAG_subprogram, attributes);
        self.children(function, pieces, node, false)?;

        for piece in &pieces[1..] {
            let mut attributes = vec![
                (DW_AT_name, text(&[name, piece.suffix.as_bytes()])),
                (DW_AT_linkage_name, text(&[name])),
                (DW_AT_low_pc, Value::address(piece.range.start.0)),
                (DW_AT_high_pc, Value::Unsigned(piece.range.end - piece.range.start)),
            ];
            if piece.is_port {
                attributes.push((DW_AT_trampoline, Value::PRESENT));
                self.tree.add(self.pieces, 0, DW_TAG_subprogram, attributes);
                continue;
            }
            // Delve keeps one instance of each abstract function, so a copy must not claim to be one.
            let others = self.attributes(function, &entries[0], &FxHashMap::default())?.into_iter();
            attributes.extend(others.filter(|it| ![DW_AT_name, DW_AT_abstract_origin].contains(&it.0)));
            let node = self.tree.add(self.pieces, 0, DW_TAG_subprogram, attributes);
            self.children(function, std::slice::from_ref(piece), node, true)?;
        }
        Ok(())
    }

    /// Gives `top` the DIEs below the function's own, but for the scopes that have no code in these pieces.
    fn children(&mut self, function: &Function<'a>, pieces: &[Piece], top: NodeId, hides_calls: bool) -> Result<()> {
        // For each DIE around the current one, its copy, if it has one.
        let (mut around, mut block, mut copies) = (vec![Some(top)], None, FxHashMap::default());
        let mut pending = Vec::new();
        for die in &function.entries[1..] {
            around.truncate((die.depth - function.entries[0].depth) as usize);
            let ranges = die.ranges.as_ref().map(|old| ranges_in(function, pieces, old));
            let parent = around.last().copied().flatten().filter(|_| ranges.as_ref().is_none_or(|it| !it.is_empty()));
            let node = parent.map(|mut parent| {
                if hides_calls && parent == top && die.tag == DW_TAG_inlined_subroutine {
                    // With ranges, the block would overlap its siblings. Delve gives it those of its children.
                    parent = *block.get_or_insert_with(|| self.tree.add(top, 0, DW_TAG_lexical_block, Vec::new()));
                }
                self.tree.add(parent, 0, die.tag, Vec::new())
            });
            around.push(node);
            if let Some(node) = node {
                copies.insert(die.offset, node);
                pending.push((node, die, ranges));
            }
        }
        for (node, die, ranges) in pending {
            let mut attributes = self.attributes(function, die, &copies)?;
            attributes.extend(ranges.map(|it| (DW_AT_ranges, Value::Ranges(self.tree.ranges.add_output_ranges(&it)))));
            self.tree.set(node, attributes);
        }
        Ok(())
    }

    /// `copies` has the nodes of the function's DIEs, by their old offsets.
    fn attributes(
        &mut self,
        function: &Function<'a>,
        die: &Die<'a>,
        copies: &FxHashMap<usize, NodeId>,
    ) -> Result<Attributes> {
        die.fields.iter().map(|field| Ok((field.name(), self.value(function, field, copies)?))).collect()
    }

    fn value(
        &mut self,
        function: &Function<'a>,
        field: &Field<'a>,
        copies: &FxHashMap<usize, NodeId>,
    ) -> Result<Value> {
        match field.attribute.value() {
            value @ AttributeValue::LocationListsRef(offset) => {
                if !self.locations.contains_key(&offset.0) {
                    let old = read_locations(self.old.dwarf, self.old.unit, value)?;
                    self.locations.insert(offset.0, self.tree.locations.add_locations(&function.code, &old)?);
                }
                return Ok(Value::Locations(self.locations[&offset.0]));
            }
            // A generic function declares the types of its parameters.
            AttributeValue::DebugInfoRef(offset) => {
                let offset = offset.0.wrapping_sub(self.old.header.offset().0);
                if function.extent.contains(&offset) {
                    return Ok(Value::Node(*copies.get(&offset).context("it refers to an entry that has no copy")?));
                }
            }
            _ => {}
        }
        field.copy().with_context(|| format!("its {} has the form {}", field.name(), field.attribute.form()))
    }
}
