//! The changes that one unit asks for, which are made only once all of it has been understood.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use gimli::SectionId;

use crate::format::debug_sections::DebugSections;

#[derive(Default)]
pub struct Edit {
    /// The unit's bytes, patched.
    pub info: Vec<u8>,
    /// What it adds to other sections.
    pub added: BTreeMap<SectionId, Vec<u8>>,
    /// The words of `info` that hold an offset in what is added to a section, and must become offsets in the section.
    pub links: Vec<(usize, SectionId)>,
    /// The entries of `.debug_addr` that change, by offset.
    pub addresses: Vec<(usize, u64)>,
    /// The places in what is added to `.debug_loc` that hold an index in what is added to `.debug_addr`.
    pub address_indexes: Vec<usize>,
}

/// The size of such an index, which is padded because its value is known late.
pub const INDEX_SIZE: usize = 5;

pub fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub fn set_word(bytes: &mut [u8], at: usize, value: usize) -> Result<()> {
    let value = u32::try_from(value).ok().context("a section would be larger than 4 GiB")?;
    *bytes.get_mut(at..).and_then(<[u8]>::first_chunk_mut).context("an offset is out of bounds")? = value.to_le_bytes();
    Ok(())
}

/// Fills a field with a LEB128 number, which must fit.
pub fn set_padded(field: &mut [u8], value: u64) {
    for (byte, shift) in field.iter_mut().zip((0..).step_by(7)) {
        *byte = (value >> shift) as u8 | 0x80;
    }
    field.last_mut().into_iter().for_each(|last| *last &= 0x7f);
}

impl Edit {
    /// Makes the word at `at` lead to `offset` in what is added to a section.
    pub fn link(&mut self, at: usize, section: SectionId, offset: usize) -> Result<()> {
        self.links.push((at, section));
        set_word(&mut self.info, at, offset)
    }

    /// Takes what is added to a section, which will be at `base` there.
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
}

impl<'a> Appendix<'a> {
    pub fn new(original: &'a DebugSections<'a>) -> Self {
        Self { original, changed: BTreeMap::new() }
    }

    pub fn section(&mut self, id: SectionId) -> &mut Vec<u8> {
        self.changed.entry(id).or_insert_with(|| self.original.get(id.name()).to_vec())
    }

    /// `offset` is the unit's, in `.debug_info`.
    pub fn apply(&mut self, offset: usize, mut edit: Edit) -> Result<()> {
        while let Some(&id) = edit.added.keys().next() {
            let section = self.section(id);
            section.extend(edit.take(id, section.len())?);
        }
        self.set_addresses(&edit.addresses);
        self.section(SectionId::DebugInfo)[offset..][..edit.info.len()].copy_from_slice(&edit.info);
        Ok(())
    }

    /// Each entry has been read, so it is there.
    pub fn set_addresses(&mut self, addresses: &[(usize, u64)]) {
        for &(offset, address) in addresses {
            self.section(SectionId::DebugAddr)[offset..][..8].copy_from_slice(&address.to_le_bytes());
        }
    }

    pub fn finish(self) -> impl Iterator<Item = (SectionId, Vec<u8>)> {
        self.changed.into_iter()
    }
}
