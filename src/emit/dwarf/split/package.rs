//! Updates a `.dwp` package. Its index gives the offset and size of each unit's contribution to each section, so new
//! contributions can be appended and the index pointed at them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use gimli::{DwarfPackage, DwoId, SectionId};

use super::{OWN, SUFFIX, SplitUnit, file};
use crate::emit::dwarf::Reader;
use crate::emit::dwarf::edit::word;
use crate::format::debug_sections::{DebugSections, Dwarf};

const INDEX: &str = ".debug_cu_index";
const HEADER_SIZE: usize = 16;

pub struct Package<'a> {
    bytes: &'a [u8],
    sections: DebugSections<'a>,
}

/// One section's column of the index: for each unit, the offset and the size of its contribution.
type Column = Vec<[u32; 2]>;

/// A section's `DW_SECT_*` number, which for these sections is the same in versions 2 and 5 of the index.
fn column_of(id: SectionId) -> u32 {
    match id {
        SectionId::DebugInfo => 1,
        SectionId::DebugAbbrev => 3,
        SectionId::DebugRngLists => 8,
        _ => 5,
    }
}

impl<'a> Package<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        Ok(Self { bytes, sections: DebugSections::read(bytes)? })
    }

    fn parsed(&self) -> Result<DwarfPackage<Reader<'_>>> {
        let section =
            |id: SectionId| Reader::new(self.sections.get(id.dwo_name().unwrap_or_default()), gimli::LittleEndian);
        DwarfPackage::load(|id| Ok(section(id)), Reader::default())
    }

    pub fn dwarf<'b>(&'b self, id: DwoId, parent: &Dwarf<'b>) -> Result<Dwarf<'b>> {
        self.parsed()?.find_cu(id, parent)?.context("it is not in the package")
    }

    pub fn rewritten(&self, units: Vec<SplitUnit>) -> Result<Vec<u8>> {
        let (index, old) = (self.parsed()?.cu_index, self.sections.get(INDEX));
        let (width, height) = (index.section_count() as usize, index.unit_count() as usize);
        let tables = HEADER_SIZE + 12 * index.slot_count() as usize;
        let cell = |row: usize, column: usize| word(old, tables + 4 * (row * width + column)).unwrap_or(0);
        let column = |at| (cell(0, at), (1..=height).map(|row| [cell(row, at), cell(height + row, at)]).collect());
        let mut columns: BTreeMap<u32, Column> = (0..width).map(column).collect();

        let mut changed = BTreeMap::new();
        let original = |id| self.sections.reader(id, SUFFIX).to_vec();
        for SplitUnit { id, mut edit, .. } in units {
            // The unit was read through this row earlier, so the row is in bounds.
            let row = index.find(id.0).context("a unit is not in the package")? as usize - 1;
            for id in OWN.into_iter().filter(|id| edit.added.contains_key(id)).collect::<Vec<_>>() {
                let (section, part) = (changed.entry(id).or_insert_with(|| original(id)), edit.take(id, 0)?);
                let column = columns.entry(column_of(id)).or_insert_with(|| vec![[0; 2]; height]);
                column[row] = [section.len().try_into()?, part.len().try_into()?];
                section.extend(part);
            }
            let start = columns.get(&column_of(SectionId::DebugInfo)).map_or(0, |column| column[row][0] as usize);
            let info = changed.entry(SectionId::DebugInfo).or_insert_with(|| original(SectionId::DebugInfo));
            info.get_mut(start..start + edit.info.len()).context("the index is damaged")?.copy_from_slice(&edit.info);
        }

        let mut new = old.get(..tables).context("the package has no index")?.to_vec();
        new[4..8].copy_from_slice(&(columns.len() as u32).to_le_bytes());
        let columns = &columns;
        let cells =
            (0..2).flat_map(|table| (0..height).flat_map(move |row| columns.values().map(move |it| it[row][table])));
        new.extend(columns.keys().copied().chain(cells).flat_map(u32::to_le_bytes));
        let named =
            changed.into_iter().map(|(id, bytes)| ([id.name(), SUFFIX].concat(), bytes)).chain([(INDEX.into(), new)]);
        file::with_sections(
            self.bytes,
            named.map(|(name, bytes)| self.sections.replace(&name, bytes)).collect::<Result<_>>()?,
        )
    }
}
