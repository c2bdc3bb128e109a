//! The changes to one compilation unit. They are collected first and applied only if the whole unit was understood, so
//! a failure leaves the unit as it was.
//!
//! No section reaches 4 GiB, so the upper half of an offset of 64-bit DWARF stays zero, and only its first word is set.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result};
use gimli::{Format, SectionId};

use crate::base::Addr;
use crate::format::debug_sections::DebugSections;

#[derive(Default)]
pub struct Edit {
    /// The unit's bytes, patched.
    pub info: Vec<u8>,
    /// The bytes that the unit appends to other sections.
    pub added: BTreeMap<SectionId, Vec<u8>>,
    /// The offsets in `info` of words that point into the bytes in `added`. Each is relative to the start of those
    /// bytes, until their position in the section is known.
    pub links: Vec<(usize, SectionId)>,
    /// The entries of `.debug_addr` that change, each as its offset and its new value.
    pub addresses: Vec<(usize, u64)>,
    /// The offsets, in the bytes added to `.debug_loc`, of indices that refer to the entries added to `.debug_addr`.
    pub address_indexes: Vec<usize>,
    /// The offset in `info` of the unit's `DW_AT_stmt_list`, and the bytes of the input's `.debug_line` that it means.
    pub lines: Option<(usize, Range<usize>)>,
    /// The line program that replaces that one.
    pub new_lines: Option<Vec<u8>>,
    /// The offsets in `info` of references that are to lead to a declaration of the function at an address.
    pub callees: Vec<(usize, Addr)>,
}

/// The size of each index in [`Edit::address_indexes`]. It is a LEB128 number padded to hold any 32-bit value, because
/// it is written before its value is known.
pub const INDEX_SIZE: usize = 5;

pub fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub fn set_word(bytes: &mut [u8], at: usize, value: usize) -> Result<()> {
    let value = u32::try_from(value).ok().context("a section would be larger than 4 GiB")?;
    *bytes.get_mut(at..).and_then(<[u8]>::first_chunk_mut).context("an offset is out of bounds")? = value.to_le_bytes();
    Ok(())
}

/// Fills in the length at the start of a table, which is all of `bytes`.
pub fn set_length(bytes: &mut [u8], format: Format) -> Result<()> {
    let length = bytes.len() - usize::from(format.initial_length_size());
    if format == Format::Dwarf32 {
        return set_word(bytes, 0, length);
    }
    set_word(bytes, 0, u32::MAX as usize)?;
    set_word(bytes, 4, length)
}

/// Writes `value` as a LEB128 number that is padded to fill `field`. The value must fit.
pub fn set_padded(field: &mut [u8], value: u64) {
    for (byte, shift) in field.iter_mut().zip((0..).step_by(7)) {
        *byte = (value >> shift) as u8 | 0x80;
    }
    if let Some(last) = field.last_mut() {
        *last &= 0x7f;
    }
}

impl Edit {
    /// Makes the word at `at` in the unit point to `offset` within the bytes that are added to `section`.
    pub fn link(&mut self, at: usize, section: SectionId, offset: usize) -> Result<()> {
        self.links.push((at, section));
        set_word(&mut self.info, at, offset)
    }

    /// Removes and returns the bytes that are added to `section`, and adjusts the words that point into them for their
    /// being placed at `base`.
    pub fn take(&mut self, section: SectionId, base: usize) -> Result<Vec<u8>> {
        for (at, _) in self.links.extract_if(.., |link| link.1 == section) {
            let offset = word(&self.info, at).unwrap_or(0) as usize;
            set_word(&mut self.info, at, base + offset)?;
        }
        Ok(self.added.remove(&section).unwrap_or_default())
    }
}

/// The sections of the output that differ from the input's.
pub struct Appendix<'a> {
    original: &'a DebugSections<'a>,
    changed: BTreeMap<SectionId, Vec<u8>>,
    has_old_lines: bool,
    /// By the offset of a line program in the input: what replaces it, and where the output has it. Units may share one.
    new_lines: BTreeMap<usize, Vec<u8>>,
    placed_lines: BTreeMap<usize, usize>,
}

impl<'a> Appendix<'a> {
    /// The `emptied` sections lose their old contents, so every unit that refers to one must be applied.
    pub fn new(original: &'a DebugSections<'a>, emptied: &[SectionId]) -> Self {
        let present = emptied.iter().filter(|id| !original.get(id.name()).is_empty());
        Self {
            original,
            changed: present.map(|&id| (id, Vec::new())).collect(),
            has_old_lines: !emptied.contains(&SectionId::DebugLine),
            new_lines: BTreeMap::new(),
            placed_lines: BTreeMap::new(),
        }
    }

    /// Takes a unit's new line program. This comes before any unit is applied.
    pub fn take_lines(&mut self, edit: &mut Edit) {
        self.new_lines.extend(edit.lines.as_ref().map(|(_, old)| old.start).zip(edit.new_lines.take()));
    }

    /// Where the output has the line program that the input has at `old`.
    fn place_lines(&mut self, old: Range<usize>) -> usize {
        if let Some(&offset) = self.placed_lines.get(&old.start) {
            return offset;
        }
        let (original, new) = (self.original.get(SectionId::DebugLine.name()), self.new_lines.remove(&old.start));
        if new.is_none() && self.has_old_lines {
            return old.start;
        }
        let section = self.section(SectionId::DebugLine);
        let offset = section.len();
        section.extend(new.as_deref().unwrap_or(&original[old.clone()]));
        self.placed_lines.insert(old.start, offset);
        offset
    }

    pub fn section(&mut self, id: SectionId) -> &mut Vec<u8> {
        self.changed.entry(id).or_insert_with(|| self.original.get(id.name()).to_vec())
    }

    /// Appends a unit's additions to their sections, and overwrites the unit, which is at `offset` in `.debug_info`.
    pub fn apply(&mut self, offset: usize, mut edit: Edit) -> Result<()> {
        if let Some((at, old)) = edit.lines.take() {
            set_word(&mut edit.info, at, self.place_lines(old))?;
        }
        while let Some(&id) = edit.added.keys().next() {
            let section = self.section(id);
            section.extend(edit.take(id, section.len())?);
        }
        self.set_addresses(&edit.addresses);
        self.section(SectionId::DebugInfo)[offset..][..edit.info.len()].copy_from_slice(&edit.info);
        Ok(())
    }

    /// Appends a new unit to `.debug_info`, and returns where it is.
    pub fn append(&mut self, edit: Edit) -> Result<Range<usize>> {
        let info = self.section(SectionId::DebugInfo);
        let place = info.len()..info.len() + edit.info.len();
        info.resize(place.end, 0);
        self.apply(place.start, edit)?;
        Ok(place)
    }

    /// Overwrites entries of `.debug_addr`. Each offset is in bounds, because its entry was read earlier.
    pub fn set_addresses(&mut self, addresses: &[(usize, u64)]) {
        for &(offset, address) in addresses {
            self.section(SectionId::DebugAddr)[offset..][..8].copy_from_slice(&address.to_le_bytes());
        }
    }

    pub fn finish(self) -> impl Iterator<Item = (SectionId, Vec<u8>)> {
        self.changed.into_iter()
    }
}
