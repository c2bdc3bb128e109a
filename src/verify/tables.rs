//! The copies of jump tables, and the code that reads them.

use anyhow::{Context, Result, ensure};

use super::Subject;
use super::code::Cursor;
use super::flow::Checker;
use super::map::Table;
use crate::arch::verify::{Lookup, Step, Whereabouts};
use crate::base::Addr;

/// The most instructions that a rewritten table lookup takes, with its guard, a far jump and the load.
const LONGEST_LOOKUP: usize = 16;

/// The state after a load from a copy whose entries are wider than the original's. The instruction that adds the entry
/// to the anchor must then have changed to match.
pub struct Widened<'a> {
    lookup: Lookup,
    table: &'a Table,
}

fn target(table: &Table, entry: u64, width: u8, is_signed: bool) -> Addr {
    let unused = 64 - 8 * u32::from(width);
    table.anchor + ((if is_signed { ((entry << unused) as i64 >> unused) as u64 } else { entry }) << table.shift)
}

/// Whether a lookup reads this table's copy, with the right width and bound.
fn reads(lookup: &Lookup, table: &Table) -> bool {
    let copy = match lookup.copy {
        Whereabouts::At(address) => address,
        Whereabouts::After(distance) => table.original + distance,
    };
    (copy, lookup.width) == (table.copy, table.width)
        && lookup.originals.iter().all(|&address| address == table.original)
        && lookup.guard.as_ref().is_none_or(|guard| guard.bytes == u64::from(table.len) * u64::from(table.width))
}

impl Subject<'_> {
    /// The targets of entry `index` in the original table and in its copy.
    pub(super) fn table_entry(&self, table: &Table, index: u64) -> Option<[Addr; 2]> {
        let (width, is_signed) = if table.width < 4 { (4, true) } else { (table.width, table.is_signed) };
        let new = self.output.word(table.copy + index * u64::from(width), width)?;
        // A copy may be padded beyond the end of the original's memory.
        let old = self.original.word(table.original + index * u64::from(table.width), table.width).unwrap_or(0);
        Some([target(table, old, table.width, table.is_signed), target(table, new, width, is_signed)])
    }
}

impl<'a> Checker<'a> {
    pub fn table(&mut self, table: &Table) -> Result<()> {
        let Subject { original, output, .. } = self.subject;
        let place = || format!("{}, the jump table at {}", original.describe(table.function), table.copy);
        ensure!(output.load_at(table.copy).is_some_and(|load| !load.is_write()), "{} is not read-only", place());
        for index in 0..u64::from(table.len) {
            let [old, new] =
                self.subject.table_entry(table, index).with_context(|| format!("{} is cut short", place()))?;
            if old != new {
                self.landing(old, new).with_context(|| format!("{}, entry {index}", place()))?;
            }
        }
        self.verdict.tables += 1;
        Ok(())
    }

    /// Checks new code at `at` that differs from the instruction at `source`, which it stands for. The only difference
    /// allowed is that it reads a jump table's copy, or uses an entry from one.
    pub fn table_access(&mut self, cursor: &mut Cursor<'a>, at: Addr, source: Addr, step: &Step) -> Result<()> {
        let Subject { original, output, map, reader, .. } = self.subject;
        let runs = map.runs[cursor.fragment.runs.clone()].iter().skip_while(|run| run.end() <= at);
        let end = runs.take_while(|run| !run.is_copy && run.origin == source).last().map_or(at, |run| run.end());
        let old = self.decoder.lines(original.from(source), source, 1);
        let new = self.decoder.lines(output.read(at..end).unwrap_or_default(), at, LONGEST_LOOKUP);
        let (Some(old), Some(first)) = (old.first(), new.first()) else { return Err(self.difference(source, at)) };
        cursor.expected = (!step.stops).then(|| old.end());

        if let Some(Widened { lookup, table }) = cursor.widened.take() {
            let form = reader
                .capabilities()
                .widened_tables
                .and_then(|it| it.widened_sum(&lookup, old, first))
                .ok_or_else(|| self.difference(source, at))?;
            ensure!(form == (table.shift, table.is_signed), "it does not scale the entry as the map says");
            cursor.at = first.end();
            return Ok(());
        }
        let lookup = reader.lookup(old, &new).ok_or_else(|| self.difference(source, at))?;
        let table = map.tables_of(cursor.fragment.function).find(|table| reads(&lookup, table));
        let table = table.context("it reads none of its function's jump tables, or has the wrong bound for it")?;
        if let Some(guard) = &lookup.guard {
            self.edge(source, guard.fallback)?;
            let is_original = matches!(self.settle_new(guard.fallback)?, Some((_, Some(run))) if run.is_copy);
            ensure!(is_original, "an index beyond the copy does not lead to the original load");
        }
        cursor.at = lookup.end;
        cursor.widened = lookup.widened.is_some().then_some(Widened { lookup, table });
        Ok(())
    }
}
