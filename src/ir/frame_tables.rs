//! Turns a unit's unwind rows and call sites into the tables of one of its new fragments.

use gimli::Register;

use super::Frame;
use super::code::{Held, Run, Spill};
use crate::base::{Addr, OutAddr};
use crate::format::unwind::row::{Cfa, Row, Rule, rule_of};
use crate::format::unwind::{CallSite, Cie, FragmentTables, FrameTable, Lsda, cfi};

impl Frame {
    /// Describes the fragment made of `runs`. `pad` gives a landing pad's new address.
    pub fn encode(
        &self,
        table: &FrameTable<'_>,
        stack_pointer: Register,
        runs: &[Run],
        pad: impl Fn(Addr) -> OutAddr,
    ) -> Option<FragmentTables> {
        // The unwind codecs read and write with the same types, so to them an address in the output is an `Addr` too.
        let start_of = |run: &Run| Addr(run.start.0);
        let end_of = |run: &Run| start_of(run) + run.len.into();
        let code = start_of(runs.first()?)..end_of(runs.last()?);
        let cie = &table.cies[self.cie as usize];
        let mut writer = cfi::Writer::new(cie, &self.pool, self.initial, code.start);
        let mut sites: Vec<CallSite> = Vec::new();
        let mut first = 0;
        for run in runs {
            let origin = run.origin.address;
            let old = origin..origin + if run.origin.copied { run.len.into() } else { 1 };
            let new = |old: Addr| start_of(run) + (old.max(origin) - origin);
            // Most runs start in the row that the one before them did.
            if origin < self.rows[first].0 || self.rows.get(first + 1).is_some_and(|next| next.0 <= origin) {
                first = self.row_index(origin);
            }
            let rows = self.rows[first..].iter().enumerate();
            for (_, &(at, row)) in rows.take_while(|&(index, row)| index == 0 || row.0 < old.end) {
                let (row, link) = self.after_spill(row, run.origin.spill, cie, stack_pointer);
                writer.row(new(at), row, link);
            }
            for site in self.exceptions.iter().flat_map(|exceptions| exceptions.within(old.clone())) {
                let end = if site.range.end < old.end { new(site.range.end) } else { end_of(run) };
                let (start, mut handler) = (new(site.range.start), site.handler);
                handler.pad = handler.pad.map(|old| Addr(pad(old).0));
                match sites.last_mut() {
                    Some(last) if last.range.end == start && last.handler == handler => last.range.end = end,
                    _ => sites.push(CallSite { range: start..end, handler }),
                }
            }
        }
        let lsda = self
            .exceptions
            .as_ref()
            .map_or(Lsda::None, |exceptions| Lsda::New(exceptions.encode(code.clone(), &sites)));
        Some(FragmentTables { code, cie: self.cie, program: writer.bytes, lsda })
    }

    /// The row inside added code, and the rule for a return address that such code has put on the stack.
    fn after_spill(&self, row: Row, spill: Spill, cie: &Cie<'_>, stack_pointer: Register) -> (Row, Option<Rule>) {
        match row.cfa {
            Cfa::Register(register, offset) if register == stack_pointer => {
                let offset = offset.saturating_add(spill.depth.into());
                let in_register =
                    || matches!(rule_of(self.pool.rules(row.rules), cie.return_address), None | Some(Rule::Same));
                let link = (spill.held == Held::Link && in_register()).then(|| Rule::Offset(offset.saturating_neg()));
                (Row { cfa: Cfa::Register(register, offset), ..row }, link)
            }
            _ => (row, None),
        }
    }
}
