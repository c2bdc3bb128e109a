//! Holds the DIEs of a new unit, and encodes them with their abbreviations.

use anyhow::Result;
use gimli::constants::*;
use gimli::{Encoding, Format, SectionId};
use rustc_hash::FxHashMap;

use crate::base::{OutAddr, put_sleb, put_uleb};
use crate::emit::dwarf::edit::{Edit, set_word};
use crate::emit::dwarf::lists::{List, ListKind, ListReference, ListWriter};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct NodeId(usize);

/// The unit's own DIE.
pub const ROOT: NodeId = NodeId(0);

pub enum Value {
    /// A value of a form that has this many bytes.
    Fixed(DwForm, usize, u128),
    /// The bytes of a value of this form.
    Encoded(DwForm, Vec<u8>),
    Unsigned(u64),
    Signed(i64),
    Block(Vec<u8>),
    Expression(Vec<u8>),
    /// An offset in the bytes that the unit adds to a section.
    Added(DwForm, SectionId, usize),
    Ranges(List),
    Locations(List),
    Node(NodeId),
}

impl Value {
    pub const PRESENT: Self = Self::Fixed(DW_FORM_flag_present, 0, 0);

    pub fn address(address: u64) -> Self {
        Self::Fixed(DW_FORM_addr, 8, address.into())
    }

    pub fn offset(form: DwForm, offset: usize) -> Self {
        Self::Fixed(form, 4, offset as u128)
    }
}

pub type Attributes = Vec<(DwAt, Value)>;

struct Node {
    tag: DwTag,
    attributes: Attributes,
    /// Each with its rank among them.
    children: Vec<(usize, NodeId)>,
}

pub struct Tree<'a> {
    nodes: Vec<Node>,
    pub ranges: ListWriter,
    pub locations: ListWriter,
    edit: Edit,
    /// The input's `.debug_str`, and the offsets of the strings that are added to it.
    old_strings: &'a [u8],
    new_strings: FxHashMap<Vec<u8>, usize>,
    /// The code of each abbreviation, by its encoding.
    codes: FxHashMap<Vec<u8>, u64>,
    /// The words that refer to nodes, to be filled in once all have offsets.
    references: Vec<(usize, NodeId)>,
}

impl<'a> Tree<'a> {
    /// `version` is 4 or 5. The first DIE that is [written](Self::write) must be the unit's own, and give it a base
    /// address of 0 if it has lists.
    pub fn new(version: u16, old_strings: &'a [u8]) -> Self {
        let (info, abbreviations) = match version {
            5 => (vec![0, 0, 0, 0, 5, 0, DW_UT_compile.0, 8, 0, 0, 0, 0], 8),
            _ => (vec![0, 0, 0, 0, 4, 0, 0, 0, 0, 0, 8], 6),
        };
        let [ranges, locations] = [ListKind::Ranges, ListKind::Locations].map(|kind| {
            let mut lists =
                ListWriter::new(kind, Encoding { version, format: Format::Dwarf32, address_size: 8 }, false);
            lists.unit_base = Some(OutAddr(0));
            lists
        });
        Self {
            nodes: vec![Node { tag: DW_TAG_compile_unit, attributes: Vec::new(), children: Vec::new() }],
            ranges,
            locations,
            edit: Edit { info, links: vec![(abbreviations, SectionId::DebugAbbrev)], ..Edit::default() },
            old_strings,
            new_strings: FxHashMap::default(),
            codes: FxHashMap::default(),
            references: Vec::new(),
        }
    }

    /// Adds a child to `parent`. Children are written by rank, and those of equal rank in the order of their adding.
    pub fn add(&mut self, parent: NodeId, rank: usize, tag: DwTag, attributes: Attributes) -> NodeId {
        let id = NodeId(self.nodes.len());
        self.nodes.push(Node { tag, attributes, children: Vec::new() });
        self.nodes[parent.0].children.push((rank, id));
        id
    }

    pub fn set(&mut self, node: NodeId, attributes: Attributes) {
        self.nodes[node.0].attributes = attributes;
    }

    pub fn string(&mut self, text: &[u8]) -> Value {
        let offset = text.as_ptr().addr().wrapping_sub(self.old_strings.as_ptr().addr());
        if self.old_strings.get(offset..).and_then(|it| it.get(text.len())) == Some(&0) {
            return Value::offset(DW_FORM_strp, offset);
        }
        let added = self.edit.added.entry(SectionId::DebugStr).or_default();
        let offset = self.new_strings.entry(text.to_vec()).or_insert_with(|| {
            added.extend(text.iter().chain(&[0]));
            added.len() - text.len() - 1
        });
        Value::Added(DW_FORM_strp, SectionId::DebugStr, *offset)
    }

    /// Encodes a DIE now, ahead of all nodes, and returns its offset in the unit.
    pub fn write(&mut self, tag: DwTag, has_children: bool, attributes: &Attributes) -> Result<usize> {
        let mut abbreviation = Vec::new();
        put_uleb(&mut abbreviation, tag.0.into());
        abbreviation.push(has_children.into());
        for (name, value) in attributes {
            let form = match *value {
                Value::Fixed(form, ..) | Value::Encoded(form, _) | Value::Added(form, ..) => form,
                Value::Unsigned(_) => DW_FORM_udata,
                Value::Signed(_) => DW_FORM_sdata,
                Value::Block(_) => DW_FORM_block,
                Value::Expression(_) => DW_FORM_exprloc,
                Value::Ranges(_) | Value::Locations(_) => DW_FORM_sec_offset,
                Value::Node(_) => DW_FORM_ref4,
            };
            [name.0, form.0].iter().for_each(|&it| put_uleb(&mut abbreviation, it.into()));
        }
        let (next_code, offset) = (self.codes.len() as u64 + 1, self.edit.info.len());
        let code = self.codes.entry(abbreviation).or_insert_with_key(|abbreviation| {
            let table = self.edit.added.entry(SectionId::DebugAbbrev).or_default();
            put_uleb(table, next_code);
            table.extend(abbreviation.iter().chain(&[0, 0]));
            next_code
        });
        put_uleb(&mut self.edit.info, *code);
        attributes.iter().try_for_each(|(_, value)| self.write_value(value))?;
        Ok(offset)
    }

    fn write_value(&mut self, value: &Value) -> Result<()> {
        let (at, out) = (self.edit.info.len(), &mut self.edit.info);
        if matches!(value, Value::Added(..) | Value::Ranges(_) | Value::Locations(_) | Value::Node(_)) {
            out.extend([0; 4]);
        }
        match *value {
            Value::Fixed(_, size, number) => out.extend(&number.to_le_bytes()[..size]),
            Value::Encoded(_, ref bytes) => out.extend(bytes),
            Value::Unsigned(number) => put_uleb(out, number),
            Value::Signed(number) => put_sleb(out, number),
            Value::Block(ref bytes) | Value::Expression(ref bytes) => {
                put_uleb(out, bytes.len() as u64);
                out.extend(bytes);
            }
            Value::Added(_, section, offset) => self.edit.link(at, section, offset)?,
            Value::Ranges(list) => self.ranges.refer(ListReference::Offset(at), list),
            Value::Locations(list) => self.locations.refer(ListReference::Offset(at), list),
            Value::Node(node) => self.references.push((at, node)),
        }
        Ok(())
    }

    pub fn finish(mut self, line_program: Option<Vec<u8>>) -> Result<Edit> {
        let (mut nodes, mut pending) = (std::mem::take(&mut self.nodes), vec![Some(ROOT)]);
        let mut offsets = vec![0; nodes.len()];
        while let Some(next) = pending.pop() {
            let Some(id) = next else {
                self.edit.info.push(0);
                continue;
            };
            let Node { tag, attributes, children } = &mut nodes[id.0];
            if id != ROOT {
                offsets[id.0] = self.write(*tag, !children.is_empty(), attributes)?;
            }
            if id == ROOT || !children.is_empty() {
                children.sort_by_key(|child| child.0);
                pending.extend([None].into_iter().chain(children.iter().rev().map(|child| Some(child.1))));
            }
        }
        let Self { mut edit, ranges, locations, references, .. } = self;
        references.iter().try_for_each(|&(at, node)| set_word(&mut edit.info, at, offsets[node.0]))?;
        let length = edit.info.len() - 4;
        set_word(&mut edit.info, 0, length)?;
        edit.added.entry(SectionId::DebugAbbrev).or_default().push(0);
        edit.added.extend(line_program.map(|bytes| (SectionId::DebugLine, bytes)));
        ranges.finish(&mut edit)?;
        locations.finish(&mut edit)?;
        Ok(edit)
    }
}
