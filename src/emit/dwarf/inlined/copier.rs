//! Makes one new unit. It copies the DIEs of each function, and puts a copy of each inlined callee's DIEs into the
//! innermost scope around its call.

// gimli's constants keep DWARF's spelling.
#![allow(non_upper_case_globals)]

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Result, ensure};
use gimli::constants::*;
use gimli::{AttributeValue, EntriesTreeNode, Section, SectionId};
use rustc_hash::FxHashMap;

use super::expressions::Frame;
use super::imports::{is_about_frame, is_part};
use super::line_table::{LineTable, folder_of};
use super::sources::{Die, Entry, Source, Sources};
use super::{Function, NewUnit};
use crate::base::{Addr, UnitId, coalesce};
use crate::emit::dwarf::Reader;
use crate::emit::dwarf::calls::symbol_name;
use crate::emit::dwarf::lists::{LocationEntry, read_locations};
use crate::emit::dwarf::tree::{Attributes, NodeId, ROOT, Tree, Value};
use crate::place::{InlinedCopy, RangeIndex};
use crate::program::Program;

/// DIEs that are nested more deeply than this are taken for damaged. It bounds the recursion.
pub const DEEPEST: usize = 200;
/// The rank of DIEs with code, which follow the declarations that they refer to.
const LAST: usize = usize::MAX;

pub struct Copier<'a, 's> {
    pub program: Program<'s>,
    pub sources: &'s Sources<'a>,
    pub tree: Tree<'a>,
    pub lines: LineTable<'a>,
    pub imported: FxHashMap<Die, NodeId>,
    /// The imported DIEs that have no attributes yet, each with the index of its unit.
    pub incomplete: Vec<(NodeId, usize, Entry<'a>)>,
    pub callees: FxHashMap<UnitId, NodeId>,
    pub base_types: FxHashMap<Die, u64>,
}

/// One function's code, or one inlined copy of that.
#[derive(Clone, Copy)]
struct Instance<'a, 's> {
    source: &'s Source<'a>,
    code: &'s RangeIndex,
    frame: Frame,
}

pub fn has_code(entry: &Entry<'_>) -> bool {
    entry.has_attr(DW_AT_low_pc) || entry.has_attr(DW_AT_ranges)
}

impl<'a, 's> Copier<'a, 's> {
    /// The new unit takes its name and its language from the unit with the index `home`.
    pub(super) fn describe(
        program: Program<'s>,
        sources: &'s Sources<'a>,
        home: usize,
        functions: &'s [Function],
    ) -> Result<NewUnit> {
        let involved = functions.iter().flat_map(|it| it.copies.iter().map(|copy| copy.callee).chain([it.unit]));
        let used: BTreeSet<_> = involved.filter_map(|unit| sources.unit_at(program.entry(unit))).collect();
        let (home, used) = (sources.get(home)?, used.iter().map(|&it| sources.get(it)).collect::<Result<Vec<_>>>()?);
        // Another unit's relative folder cannot be given relative to this one's.
        let is_expressible = |it: &&Source<'a>| folder_of(it) == folder_of(home) || folder_of(it).starts_with(b"/");
        let folder = if used.iter().all(is_expressible) { folder_of(home) } else { b"" };
        let mut ranges = Vec::new();
        for function in functions {
            ranges.extend(function.code.all_mappings().iter().map(|it| it.new.clone()));
            ranges.extend(program.parts(function.unit).flat_map(|it| function.code.remains_in_output(&it.range())));
        }
        coalesce(&mut ranges);

        let mut tree = Tree::new(home.skeleton.header.version().max(4), sources.dwarf.debug_str.reader().slice());
        // readelf wants every table of location lists to have an index, if the first has one.
        tree.locations.indexes_all = home.skeleton.loclists_base.0 != 0;
        let (lines, (imported, incomplete, callees, base_types)) =
            (LineTable::new(sources.dwarf, folder), Default::default());
        let mut copier = Self { program, sources, tree, lines, imported, incomplete, callees, base_types };
        let mut root = home.unit().entry(home.unit().header.root_offset())?;
        root.attrs.retain(|it| matches!(it.name(), DW_AT_producer | DW_AT_language | DW_AT_name));
        let mut attributes = copier.attributes(home, &root, Frame::Own)?;
        attributes.extend((!folder.is_empty()).then(|| (DW_AT_comp_dir, copier.tree.string(folder))));
        attributes.extend([
            (DW_AT_low_pc, Value::address(0)),
            (DW_AT_ranges, Value::Ranges(copier.tree.ranges.add_output_ranges(&ranges))),
            (DW_AT_stmt_list, Value::Added(DW_FORM_sec_offset, SectionId::DebugLine, 0)),
        ]);
        copier.tree.write(DW_TAG_compile_unit, true, &attributes)?;

        functions.iter().try_for_each(|it| copier.function(it))?;
        home.context.iter().try_for_each(|&offset| copier.import(Die { unit: home.index, offset }).map(drop))?;
        copier.complete_imports()?;
        Ok(NewUnit {
            edit: copier.tree.finish(Some(copier.lines.finish()?))?,
            functions: functions.iter().map(|it| it.unit).collect(),
            ranges,
            sources: used.iter().map(|it| it.skeleton.header.offset().0).collect(),
        })
    }

    fn source_of(&self, unit: UnitId) -> Result<Option<&'s Source<'a>>> {
        self.sources.unit_at(self.program.entry(unit)).map(|index| self.sources.get(index)).transpose()
    }

    fn function(&mut self, function: &'s Function) -> Result<()> {
        let Function { unit, ref code, ref copies } = *function;
        if let Some(source) = self.source_of(unit)? {
            let parts: Vec<_> = self.program.parts(unit).map(|it| it.range()).collect();
            self.lines.add_function(source, &parts, code)?;
        }
        let node = self.tree.add(ROOT, LAST, DW_TAG_subprogram, Vec::new());
        let (mut unplaced, mut placed) = (copies.iter().collect(), Vec::new());
        let attributes = self.instance(node, unit, code, Frame::Own, &mut unplaced, &mut placed)?;
        self.tree.set(node, attributes);

        for (scope, copy) in placed.into_iter().chain(unplaced.into_iter().map(|copy| (node, copy))) {
            let node = self.tree.add(scope, LAST, DW_TAG_inlined_subroutine, Vec::new());
            let mut attributes =
                self.instance(node, copy.callee, &copy.code, Frame::Borrowed, &mut Vec::new(), &mut Vec::new())?;
            let sources = [self.source_of(unit)?, self.source_of(copy.callee)?];
            let place = match self.lines.add_copy(sources, copy, self.program.entry(copy.callee))? {
                Some(call) => [call.file, call.line, call.column],
                // gdb shows no frame for an inlined call that lacks these attributes.
                None => [self.lines.unknown_file(), 0, 0],
            };
            let names = [DW_AT_call_file, DW_AT_call_line, DW_AT_call_column];
            attributes.extend(names.into_iter().zip(place.map(|number| Value::Unsigned(number.into()))));
            self.tree.set(node, attributes);
        }
        Ok(())
    }

    /// Gives `node` the children of a function's DIE, and returns its attributes. Each of the `unplaced` copies whose
    /// call lies in one of those children is moved to `placed`.
    fn instance(
        &mut self,
        node: NodeId,
        unit: UnitId,
        code: &'s RangeIndex,
        frame: Frame,
        unplaced: &mut Vec<&'s InlinedCopy>,
        placed: &mut Vec<(NodeId, &'s InlinedCopy)>,
    ) -> Result<Attributes> {
        let entry = self.program.entry(unit);
        let mut parts: Vec<_> = self.program.parts(unit).map(|it| it.range()).collect();
        parts.sort_by_key(|part| part.start != entry);
        let mut attributes = match self.source_of(unit)?.and_then(|it| Some((it, it.function_at(entry)?))) {
            Some((source, function)) => {
                let is_covered = |address| function.ranges.iter().any(|range| range.contains(&address));
                let mut own = code.all_mappings().iter().filter(|it| it.is_own);
                ensure!(own.all(|it| is_covered(it.old.start)), "one entry does not cover {}", self.program.name(unit));
                let mut tree = source.unit().unit.entries_tree(Some(function.offset))?;
                let (instance, root) = (Instance { source, code, frame }, tree.root()?);
                let attributes = self.function_attributes(instance, root.entry().clone())?;
                self.children(instance, root, node, unplaced, placed)?;
                attributes
            }
            None => {
                let origin = self.declare_symbol(unit, (DW_AT_inline, Value::Unsigned(DW_INL_inlined.0.into())));
                vec![(DW_AT_abstract_origin, Value::Node(origin))]
            }
        };
        if frame == Frame::Borrowed {
            // A jump that was added to the copy may stand for the address after the callee's end.
            parts.extend(code.all_mappings().iter().filter(|it| !it.is_own).map(|it| it.old.clone()));
        }
        attributes.push((DW_AT_ranges, Value::Ranges(self.tree.ranges.add_ranges(code, &parts))));
        attributes.push((DW_AT_entry_pc, Value::address(code.entry(entry).unwrap_or(entry.in_output()).0)));
        Ok(attributes)
    }

    fn function_attributes(&mut self, instance: Instance<'a, 's>, mut entry: Entry<'a>) -> Result<Attributes> {
        let has_origin = entry.has_attr(DW_AT_abstract_origin);
        entry.attrs.retain(|it| match it.name() {
            DW_AT_abstract_origin | DW_AT_name | DW_AT_linkage_name | DW_AT_MIPS_linkage_name => has_origin,
            name => is_about_frame(name) && instance.frame == Frame::Own,
        });
        let mut attributes = self.located_attributes(instance, &entry)?;
        if !has_origin {
            let origin = self.import(Die { unit: instance.source.index, offset: entry.offset })?;
            attributes.push((DW_AT_abstract_origin, Value::Node(origin)));
        }
        Ok(attributes)
    }

    /// Declares a function by the name of its symbol. `kind` says whether the DIE is abstract or a mere declaration.
    pub(super) fn declare_symbol(&mut self, unit: UnitId, kind: (DwAt, Value)) -> NodeId {
        let name = symbol_name(self.program, unit);
        let name = name.as_bytes();
        let mut attributes = vec![(DW_AT_name, self.tree.string(name))];
        if name.starts_with(b"_Z") || name.starts_with(b"_R") {
            attributes.push((DW_AT_linkage_name, self.tree.string(name)));
        }
        attributes.push(kind);
        self.tree.add(ROOT, 0, DW_TAG_subprogram, attributes)
    }

    fn children(
        &mut self,
        instance: Instance<'a, 's>,
        old: EntriesTreeNode<'_, '_, Reader<'a>>,
        parent: NodeId,
        unplaced: &mut Vec<&'s InlinedCopy>,
        placed: &mut Vec<(NodeId, &'s InlinedCopy)>,
    ) -> Result<()> {
        ensure!(old.entry().depth <= DEEPEST as isize, "its entries are nested too deeply");
        let mut children = old.children();
        while let Some(child) = children.next()? {
            let (entry, tag) = (child.entry(), child.entry().tag);
            let is_scope =
                matches!(tag, DW_TAG_lexical_block | DW_TAG_inlined_subroutine | DW_TAG_try_block | DW_TAG_catch_block);
            let ranges = if is_scope { instance.source.ranges(entry)? } else { Vec::new() };
            let Some(addresses) = self.addresses(instance, entry, is_scope, &ranges)? else { continue };
            let mut attributes = self.located_attributes(instance, entry)?;
            attributes.extend(addresses);
            let node = self.tree.add(parent, LAST, tag, attributes);

            let holds = |copy: &mut &InlinedCopy| ranges.iter().any(|it| it.contains(&copy.call.end.offset(-1)));
            let inside = if tag == DW_TAG_inlined_subroutine {
                let mut inside = unplaced.extract_if(.., holds).collect();
                self.children(instance, child, node, &mut inside, placed)?;
                inside
            } else {
                // Symbolizers look for inlined calls in a block even if its ranges leave them out, as gcc's may.
                self.children(instance, child, node, unplaced, placed)?;
                if is_scope { unplaced.extract_if(.., holds).collect() } else { Vec::new() }
            };
            placed.extend(inside.into_iter().map(|copy| (node, copy)));
        }
        Ok(())
    }

    /// The attributes that say where a DIE inside a function is now. Returns `None` if it is not to be copied.
    fn addresses(
        &mut self,
        Instance { source, code, frame }: Instance<'a, 's>,
        entry: &Entry<'a>,
        is_scope: bool,
        ranges: &[Range<Addr>],
    ) -> Result<Option<Attributes>> {
        let is_call = matches!(entry.tag, DW_TAG_call_site | DW_TAG_GNU_call_site);
        // Without a location, an argument is named by its parameter's DIE, which must be in the same unit.
        let is_argument = matches!(entry.tag, DW_TAG_call_site_parameter | DW_TAG_GNU_call_site_parameter)
            && entry.has_attr(DW_AT_location);
        if !(is_scope || is_part(entry.tag) || is_argument || is_call && frame == Frame::Own) {
            return Ok(None);
        }
        let mut attributes = Vec::new();
        if is_scope && has_code(entry) {
            let is_present = |range| code.mappings(range).next().is_some() || code.remains(range).next().is_some();
            if !ranges.iter().any(is_present) {
                return Ok(None);
            }
            attributes.push((DW_AT_ranges, Value::Ranges(self.tree.ranges.add_ranges(code, ranges))));
        }
        for attribute in &entry.attrs {
            let name = attribute.name();
            let is_end = name == DW_AT_call_return_pc || name == DW_AT_low_pc && is_call;
            if !(is_end || matches!(name, DW_AT_entry_pc | DW_AT_call_pc) || name == DW_AT_low_pc && !is_scope) {
                continue;
            }
            let Some(old) = source.unit().attr_address(attribute.value())?.map(Addr) else { continue };
            let has_moved = !code.all_mappings().is_empty();
            match if !has_moved {
                Some(old.in_output())
            } else if is_end {
                code.end(old)
            } else {
                code.start(old)
            } {
                Some(new) => attributes.push((name, Value::address(new.0))),
                None if is_call => return Ok(None),
                None => {}
            }
        }
        Ok(Some(attributes))
    }

    /// Copies a DIE's attributes, with its location lists.
    fn located_attributes(&mut self, instance: Instance<'a, 's>, entry: &Entry<'a>) -> Result<Attributes> {
        let Instance { source, code, frame } = instance;
        let mut attributes = self.attributes(source, entry, frame)?;
        for attribute in entry.attrs.iter().filter(|it| it.name() != DW_AT_GNU_locviews) {
            let value = attribute.value();
            if !matches!(value, AttributeValue::LocationListsRef(_) | AttributeValue::DebugLocListsIndex(_)) {
                continue;
            }
            let mut kept = Vec::new();
            for LocationEntry { range, expression } in read_locations(source.unit().dwarf, source.unit().unit, value)? {
                // gdb applies an empty range at the entry of a frame's function, which an inlined callee is not. A
                // default would also apply where an entry has been left out.
                let applies = range.as_ref().is_some_and(|range| !range.is_empty() || frame == Frame::Own);
                if applies && let Some(expression) = self.expression(source, expression, frame)? {
                    kept.push((range, expression));
                }
            }
            let kept: Vec<_> =
                kept.iter().map(|(range, expression)| LocationEntry { range: range.clone(), expression }).collect();
            attributes.push((attribute.name(), Value::Locations(self.tree.locations.add_locations(code, &kept)?)));
        }
        Ok(attributes)
    }
}
