//! Copies attributes into a new unit, and with them the DIEs without code that they refer to.

// gimli's constants keep DWARF's spelling.
#![allow(non_upper_case_globals)]

use anyhow::{Result, ensure};
use gimli::constants::*;
use gimli::{Attribute, AttributeValue};

use super::copier::{Copier, DEEPEST, has_code};
use super::expressions::Frame;
use super::sources::{Die, Entry, Source};
use crate::emit::dwarf::Reader;
use crate::emit::dwarf::tree::{Attributes, NodeId, ROOT, Value};

/// Whether a DIE with this tag is part of what its parent declares, and so is copied with that.
pub fn is_part(tag: DwTag) -> bool {
    matches!(tag, DW_TAG_formal_parameter | DW_TAG_unspecified_parameters | DW_TAG_GNU_formal_parameter_pack)
        || matches!(tag, DW_TAG_template_type_parameter | DW_TAG_template_value_parameter)
        || matches!(tag, DW_TAG_variable | DW_TAG_constant | DW_TAG_lexical_block | DW_TAG_label)
        || matches!(tag, DW_TAG_imported_module | DW_TAG_imported_declaration)
        || matches!(tag, DW_TAG_member | DW_TAG_inheritance | DW_TAG_variant_part | DW_TAG_variant)
        || matches!(tag, DW_TAG_enumerator | DW_TAG_subrange_type)
}

impl<'a> Copier<'a, '_> {
    /// The copy of a DIE, inside copies of the scopes around it. [`Copier::complete_imports`] fills it in.
    pub(super) fn import(&mut self, die: Die) -> Result<NodeId> {
        if let Some(&known) = self.imported.get(&die) {
            return Ok(known);
        }
        let source = self.sources.get(die.unit)?;
        let outwards: Vec<_> = std::iter::successors(Some(die.offset), |&it| source.scope_of(it)).collect();
        ensure!(outwards.len() <= DEEPEST, "its entries are nested too deeply");
        outwards.into_iter().rev().try_fold(ROOT, |parent, offset| self.import_into(parent, Die { offset, ..die }))
    }

    fn import_into(&mut self, parent: NodeId, die: Die) -> Result<NodeId> {
        if let Some(&known) = self.imported.get(&die) {
            return Ok(known);
        }
        let entry = self.sources.get(die.unit)?.unit().entry(die.offset)?;
        let node = self.tree.add(parent, die.offset.0, entry.tag, Vec::new());
        self.imported.insert(die, node);
        self.incomplete.push((node, die.unit, entry));
        Ok(node)
    }

    pub(super) fn complete_imports(&mut self) -> Result<()> {
        while let Some((node, unit, mut entry)) = self.incomplete.pop() {
            let source = self.sources.get(unit)?;
            let is_class = matches!(entry.tag, DW_TAG_structure_type | DW_TAG_class_type | DW_TAG_union_type);
            let mut added = None;
            if is_class && (entry.has_attr(DW_AT_name) || entry.has_attr(DW_AT_signature)) {
                // Debuggers find the definition by its name.
                entry.attrs.retain(|it| matches!(it.name(), DW_AT_name | DW_AT_signature));
                added = Some((DW_AT_declaration, Value::PRESENT));
            } else if has_code(&entry) {
                // What is left serves as an abstract function. Each instance declares its variables for itself.
                entry.attrs.retain(|it| !is_about_frame(it.name()) && it.name() != DW_AT_object_pointer);
                let is_unmarked = entry.tag == DW_TAG_subprogram && !entry.has_attr(DW_AT_inline);
                added = is_unmarked.then_some((DW_AT_inline, Value::Unsigned(DW_INL_inlined.0.into())));
            } else if !matches!(entry.tag, DW_TAG_namespace | DW_TAG_module) {
                let mut tree = source.unit().unit.entries_tree(Some(entry.offset))?;
                let mut children = tree.root()?.children();
                while let Some(child) = children.next()? {
                    if is_part(child.entry().tag) && !has_code(child.entry()) {
                        self.import_into(node, Die { unit, offset: child.entry().offset })?;
                    }
                }
            }
            let mut attributes = self.attributes(source, &entry, Frame::Own)?;
            attributes.extend(added);
            self.tree.set(node, attributes);
        }
        Ok(())
    }

    /// Copies a DIE's attributes, except for those that give addresses of code.
    pub(super) fn attributes(&mut self, source: &Source<'a>, entry: &Entry<'a>, frame: Frame) -> Result<Attributes> {
        let mut attributes = Vec::with_capacity(entry.attrs.len());
        for attribute in &entry.attrs {
            let name = if attribute.name() == DW_AT_MIPS_linkage_name { DW_AT_linkage_name } else { attribute.name() };
            let is_left_out = matches!(name, DW_AT_low_pc | DW_AT_high_pc | DW_AT_ranges | DW_AT_entry_pc)
                || matches!(name, DW_AT_call_return_pc | DW_AT_call_pc | DW_AT_start_scope)
                || matches!(name, DW_AT_sibling | DW_AT_GNU_locviews | DW_AT_GNU_entry_view);
            if !is_left_out {
                attributes.extend(self.value(source, entry.tag, attribute, frame)?.map(|value| (name, value)));
            }
        }
        Ok(attributes)
    }

    /// Declares the function that a call site leads to, if its DIE has code. That DIE may be losing its code, and gdb
    /// needs the callee's address to recover arguments. For a declaration, it takes that from the symbol.
    fn declare_callee(&mut self, die: Die) -> Result<Option<NodeId>> {
        let entry = self.sources.get(die.unit)?.function(die.offset).map(|it| it.ranges[0].start);
        let Some(unit) = entry.and_then(|it| self.program.unit_at(it)) else { return Ok(None) };
        if !self.callees.contains_key(&unit) {
            let declaration = self.declare_symbol(unit, (DW_AT_declaration, Value::PRESENT));
            self.callees.insert(unit, declaration);
        }
        Ok(self.callees.get(&unit).copied())
    }

    fn value(
        &mut self,
        source: &Source<'a>,
        tag: DwTag,
        attribute: &Attribute<Reader<'a>>,
        frame: Frame,
    ) -> Result<Option<Value>> {
        match attribute.value() {
            AttributeValue::FileIndex(number) => {
                return Ok(self.lines.file(source, number).ok().map(|it| Value::Unsigned(it.into())));
            }
            AttributeValue::Exprloc(it) => {
                return Ok(self.expression(source, it.0.slice(), frame)?.map(Value::Expression));
            }
            AttributeValue::LocationListsRef(_) => return Ok(None),
            _ => {}
        }
        let value = attribute.raw_value();
        if let Some(die) = self.sources.target(source.index, value) {
            let is_origin = attribute.name() == DW_AT_abstract_origin;
            let is_callee = attribute.name() == DW_AT_call_origin || is_origin && tag == DW_TAG_GNU_call_site;
            if is_callee && let Some(declaration) = self.declare_callee(die)? {
                return Ok(Some(Value::Node(declaration)));
            }
            let is_declaration = is_origin && !is_callee
                || matches!(attribute.name(), DW_AT_specification | DW_AT_object_pointer | DW_AT_discr);
            // gdb 13 crashes on a reference between units if the file has type units.
            return Ok(Some(if is_declaration || source.is_split() || self.sources.has_type_units {
                Value::Node(self.import(die)?)
            } else {
                Value::offset(DW_FORM_ref_addr, self.sources.offset_of(die))
            }));
        }
        Ok(match value {
            AttributeValue::Data1(number) => Some(Value::Fixed(DW_FORM_data1, 1, number.into())),
            AttributeValue::Data2(number) => Some(Value::Fixed(DW_FORM_data2, 2, number.into())),
            AttributeValue::Data4(number) => Some(Value::Fixed(DW_FORM_data4, 4, number.into())),
            AttributeValue::Data8(number) => Some(Value::Fixed(DW_FORM_data8, 8, number.into())),
            AttributeValue::Data16(number) => Some(Value::Block(number.to_le_bytes().into())),
            AttributeValue::Udata(number) => Some(Value::Unsigned(number)),
            AttributeValue::Sdata(number) => Some(Value::Signed(number)),
            AttributeValue::Block(bytes) => Some(Value::Block(bytes.to_vec())),
            AttributeValue::Flag(is_set) => is_set.then_some(Value::PRESENT),
            // Only a unit of the same file can name a type unit.
            AttributeValue::DebugTypesRef(signature) => {
                (!source.is_split()).then_some(Value::Fixed(DW_FORM_ref_sig8, 8, signature.0.into()))
            }
            AttributeValue::DebugInfoRefSup(offset) => Some(Value::offset(attribute.form(), offset.0))
                .filter(|_| matches!(attribute.form(), DW_FORM_GNU_ref_alt | DW_FORM_ref_sup4)),
            AttributeValue::DebugStrRefSup(offset) => Some(Value::offset(attribute.form(), offset.0))
                .filter(|_| matches!(attribute.form(), DW_FORM_GNU_strp_alt | DW_FORM_strp_sup)),
            _ => source.unit().attr_string(value).ok().map(|text| self.tree.string(text.slice())),
        })
    }
}

/// Whether a function's attribute holds only for code that runs in a frame of its own.
pub fn is_about_frame(name: DwAt) -> bool {
    matches!(name, DW_AT_frame_base | DW_AT_static_link | DW_AT_return_addr)
        || matches!(name, DW_AT_call_all_calls | DW_AT_call_all_tail_calls | DW_AT_call_all_source_calls)
        || matches!(name, DW_AT_GNU_all_call_sites | DW_AT_GNU_all_tail_call_sites | DW_AT_GNU_all_source_call_sites)
}
