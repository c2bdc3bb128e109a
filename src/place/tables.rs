//! The places and the bytes of the copies of jump tables.

use super::Layout;
use crate::optimize::lower::TableCopy;
use crate::options::JumpTables;

impl Layout<'_> {
    /// Gives each copy its offset, once the functions are in order, and returns the size of them all.
    pub(super) fn place_tables(&mut self, how: JumpTables) -> u64 {
        let mut owners: Vec<_> = self.order.iter().filter(|it| it.1 == 0).map(|it| it.0 as usize).collect();
        if how == JumpTables::InOrder {
            owners.sort_unstable();
        }
        let mut end = 0;
        for goes_first in [true, false] {
            for &owner in &owners {
                for table in &mut self.moved[owner].lowered.tables {
                    if goes_first == (table.is_used || how != JumpTables::ByUse) {
                        table.offset = end;
                        end = (end + u64::from(table.len) * table.dispatch.copy_width()).next_multiple_of(8);
                    }
                }
            }
        }
        end
    }

    /// The bytes of one of a unit's tables, unless an entry cannot reach its target.
    pub fn table_bytes(&self, owner: usize, table: &TableCopy) -> Option<Vec<u8>> {
        let (dispatch, mut bytes) = (&table.dispatch, Vec::new());
        let (width, old_width) = (dispatch.copy_width() as usize, dispatch.entry.bits / 8);
        for &target in &table.targets {
            let entry = self.resolve(owner, target).from(dispatch.anchor) >> dispatch.shift;
            (dispatch.copy_entry().apply(entry as u64) == entry as u64).then_some(())?;
            bytes.extend(&entry.to_le_bytes()[..width]);
        }
        for index in table.targets.len() as u64..table.len.into() {
            let entry = self.program.image.word(dispatch.table + index * u64::from(old_width), old_width).unwrap_or(0);
            bytes.extend(&dispatch.entry.apply(entry).to_le_bytes()[..width]);
        }
        Some(bytes)
    }
}
