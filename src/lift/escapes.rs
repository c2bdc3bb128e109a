//! Decides whether a unit's own code could lead from its new copy back into its old one.

use super::Lifter;
use super::tables::{Jump, ProvedTable};
use crate::program::survey::pinning::lifted::Lifted as _;

impl Lifter<'_> {
    /// Whether every way into the old body is a reference that the survey lists, or a link of the new code.
    pub(super) fn never_leads_to_old_code(&self) -> bool {
        let stays_new = |jump: &Jump| match jump {
            Jump::Table(table) => !table.may_leave() || self.is_whole(table),
            Jump::Plain => true,
            Jump::Computed | Jump::Refuted => false,
        };
        !self.listing.has_unreached()
            && !self.has_unknown_labels()
            && self.jumps.values().all(stays_new)
            && (!self.has_unproved_jump() || self.unproved_table_targets().is_empty())
    }

    /// Whether the copy of a table with no proved bound has all of this unit's cases. A table has no holes, so it has
    /// if nothing beside it reads as one. Cases in other functions do not end the search.
    fn is_whole(&self, table: &ProvedTable) -> bool {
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
