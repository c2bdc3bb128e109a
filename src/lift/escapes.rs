//! Decides whether control could pass from a unit's new copy back into its old one. If it could, the old bytes must not
//! be reused for other code.

use super::Lifter;
use super::tables::{Jump, ProvedTable};
use crate::program::survey::pinning::lifted::Lifted as _;

impl Lifter<'_> {
    /// Whether every way into the old code is either a reference that the survey lists or a link in the new code, both
    /// of which can be redirected.
    pub(super) fn never_leads_to_old_code(&self) -> bool {
        let stays_new = |jump: &Jump| match jump {
            Jump::Table(table) => !table.may_leave() || self.has_every_case(table),
            Jump::Plain => true,
            Jump::Computed | Jump::Refuted => false,
        };
        !self.listing.has_unreached()
            && !self.has_unknown_labels()
            && self.jumps.values().all(stays_new)
            && (!self.has_unproved_jump() || self.unproved_table_targets().is_empty())
    }

    /// Whether the copy of a jump table with no proved bound holds all of this unit's cases.
    ///
    /// A table's entries are contiguous. So the copy is complete unless the word before it, or one of the words after
    /// it, also reads as a case of this unit. The search goes on past entries that lead into other functions, and stops
    /// at one that leads outside the code or at the next address that code takes.
    fn has_every_case(&self, table: &ProvedTable) -> bool {
        let (program, dispatch) = (self.program, &table.dispatch);
        let width = dispatch.entry.bits / 8;
        let target = |index: i64| {
            let word = program.image.word(dispatch.table.offset(index * i64::from(width)), width)?;
            Some(dispatch.anchor + (dispatch.entry.apply(word) << dispatch.shift))
        };
        let first = table.targets.len() as i64;
        let end = program.survey.next_base(dispatch.table).from(dispatch.table).max(0) / i64::from(width);
        let after = (first..end.max(first + 1)).map_while(target).take_while(|it| program.functions.span.contains(it));
        !after.chain(target(-1)).any(|target| self.listing.is_boundary(target))
    }
}
