//! Checks that nothing still leads to old code that `-use-old-text` has overwritten.
//!
//! New code needs no separate search, because following an edge into an overwritten byte fails when the code is
//! compared. This file searches everything else: old code that may still run, addresses that relocations describe,
//! symbols, and unwind tables.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use goblin::elf::SectionHeader;
use goblin::elf::dynamic::{DT_FINI, DT_INIT};
use goblin::elf::header::ET_EXEC;
use goblin::elf::section_header::{SHN_LORESERVE, SHT_DYNSYM, SHT_RELA, SHT_SYMTAB};

use super::Subject;
use super::exceptions::ExceptionTable;
use super::file::{File, RELOCATION_SIZE, SHT_RELR, range_of, word};
use super::flow::{Checker, MOST_JUMPS};
use super::frames::FdeEntry;
use super::map::{Table, holding};
use crate::arch::verify::{Op, Step};
use crate::base::Addr;
use crate::format::android_relocations::{self, SHT_ANDROID_RELA, SHT_ANDROID_RELR};
use crate::format::verifier_map::{OVERWRITTEN, SHARED_TRAP};

/// The origin given to the shared trap, which stands for no address of the original.
pub const NOWHERE: Addr = Addr(u64::MAX);

#[derive(Default)]
pub struct Reuse {
    /// The overwritten ranges, in address order.
    pub spans: Vec<Range<Addr>>,
    /// The address of the one trap that stands for whatever followed a call that never returns.
    pub trap: Option<Addr>,
}

impl Reuse {
    pub fn record(&mut self, tag: u64, [first, second]: [Addr; 2]) -> Option<()> {
        match tag {
            OVERWRITTEN if second.0 > 0 => {
                let start = self.spans.last().map_or(0, |last| last.end.0).checked_add(first.0)?;
                self.spans.push(Addr(start)..Addr(start.checked_add(second.0)?));
                Some(())
            }
            SHARED_TRAP => self.trap.replace(first).is_none().then_some(()),
            _ => None,
        }
    }

    pub fn holds(&self, address: Addr) -> bool {
        holding(&self.spans, address).is_some()
    }

    /// The part of a range before its first overwritten byte.
    fn survivor(&self, range: &Range<Addr>) -> Range<Addr> {
        let next = self.spans.get(self.spans.partition_point(|span| span.end <= range.start));
        range.start..next.map_or(range.end, |span| span.start.clamp(range.start, range.end))
    }

    pub fn touches(&self, range: &Range<Addr>) -> bool {
        self.survivor(range) != *range
    }
}

/// Each relocation's place, symbol and addend.
pub fn relocations<'a>(file: &File<'a>, section: &SectionHeader) -> impl Iterator<Item = (Addr, usize, u64)> + use<'a> {
    let entries = file.contents(section).chunks_exact(RELOCATION_SIZE as usize);
    entries.map(|it| (Addr(word(&it[..8])), word(&it[12..16]) as usize, word(&it[16..])))
}

/// The addresses that a RELR table relocates.
fn packed_places(bytes: &[u8]) -> Vec<Addr> {
    let (mut places, mut next) = (Vec::new(), Addr(0));
    for entry in bytes.chunks_exact(8).map(word) {
        if entry & 1 == 0 {
            places.push(Addr(entry));
            next = Addr(entry) + 8;
        } else {
            places.extend((1..64).filter(|bit| entry >> bit & 1 == 1).map(|bit| next + 8 * (bit - 1)));
            next = next + 8 * 63;
        }
    }
    places
}

impl Subject<'_> {
    /// Finds the `pc_range` fields of the original's FDEs for overwritten code, and checks that they are now zero. A
    /// static program still passes the old `.eh_frame` to its unwinder, which must not apply those FDEs to the new
    /// code.
    pub(super) fn retired_lengths(&self) -> Result<Vec<Range<Addr>>> {
        let before = &self.frames[0];
        let is_kept = self.output.section(".bolt.org.eh_frame").is_none_or(|section| section.sh_size > 0);
        let retired =
            before.entries.iter().filter(|entry| is_kept && self.map.reuse.touches(&entry.code)).map(|entry| {
                let fields = [2, 4, 8].map(|width: u8| (before.address_of(entry) + 8 + width.into(), width));
                let is_length = |&(at, width): &(Addr, u8)| {
                    self.original.word(at, width) == Some(entry.code.end - entry.code.start)
                        && self.output.word(at, width) == Some(0)
                };
                let (at, width) = fields.into_iter().rfind(is_length).with_context(|| {
                    format!("the original .eh_frame still describes the overwritten code at {}", entry.code.start)
                })?;
                Ok(at..at + width.into())
            });
        retired.collect()
    }

    /// How many FDEs the output must have for old code.
    pub(super) fn surviving_frames(&self) -> usize {
        let (reuse, before) = (&self.map.reuse, &self.frames[0]);
        let is_last = |entry: &FdeEntry| before.before(entry.code.start).is_some_and(|last| std::ptr::eq(last, entry));
        let survives = |it: &&FdeEntry| !reuse.touches(&it.code) || (!reuse.holds(it.code.start) && is_last(it));
        before.entries.iter().filter(survives).count()
    }

    /// The ranges of old code that may still run. Only code that an FDE or a function symbol covers is listed, since
    /// elsewhere the instruction boundaries are unknown.
    pub(super) fn surviving_code(&self) -> Vec<Range<Addr>> {
        let (original, before) = (&self.original, &self.frames[0]);
        if self.map.reuse.spans.is_empty() {
            return Vec::new();
        }
        let tables = original.sections.iter().filter(|it| it.sh_type == SHT_SYMTAB);
        let functions = tables.flat_map(|table| original.symbols(table)).filter(|it| it.is_function());
        let functions = functions.map(|it| Addr(it.st_value)..Addr(it.st_value.saturating_add(it.st_size)));
        let bare = functions.filter(|code| before.before(code.start).is_none_or(|it| it.code.end <= code.start));
        let mut all: Vec<_> = before.entries.iter().map(|it| it.code.clone()).chain(bare).collect();
        all.sort_by_key(|code| (code.start, code.end));
        let mut next = Addr(u64::MAX);
        for code in all.iter_mut().rev() {
            *code = self.map.reuse.survivor(&(code.start..code.end.min(next)));
            next = code.start;
        }
        all.retain(|code| !code.is_empty());
        all
    }

    /// Checks that no address which the linker or the loader stores still leads to overwritten code.
    pub(super) fn check_stored_addresses(&self) -> Result<()> {
        let Self { original, output, map, reader, .. } = self;
        let reuse = &map.reuse;
        if reuse.spans.is_empty() {
            return Ok(());
        }
        let is_trap = |at: Addr| {
            reuse.holds(at) && map.fragment_at(at).is_none() && output.word(at, 1) == Some(reader.filler().into())
        };
        ensure!(reuse.trap.is_none_or(is_trap), "the map misplaces its trap");
        for table in &map.tables {
            self.check_table_entries(table)
                .with_context(|| format!("{}, its jump table", original.describe(table.function)))?;
        }
        // The original of a copied table may keep its stale addresses, since only the overwritten code read it.
        let tables = map.tables.iter().filter(|it| it.anchor == Addr(0));
        let mut tables: Vec<_> =
            tables.map(|it| it.original..it.original + u64::from(it.len) * u64::from(it.width)).collect();
        tables.sort_by_key(|table| table.start);
        tables.dedup_by(|next, first| {
            first.end = if next.start < first.end { first.end.max(next.end) } else { first.end };
            next.start < first.end
        });
        let stale = |value: Addr, describe_source: &dyn Fn() -> String| {
            ensure!(!reuse.holds(value), "{} still leads to {value}, which has been overwritten", describe_source());
            Ok(())
        };
        let check = |place: Addr, old: Option<u64>, new: Option<u64>| match old {
            Some(value) if old == new && holding(&tables, place).is_none() => {
                stale(Addr(value), &|| format!("the address stored at {place}"))
            }
            _ => Ok(()),
        };
        let check_word = |place, width| check(place, original.word(place, width), output.word(place, width));

        for (old, new) in original.counterparts(output)? {
            match old.sh_type {
                SHT_RELA => relocations(original, old)
                    .zip(relocations(output, new))
                    .filter(|(old, _)| old.1 == 0)
                    .try_for_each(|(old, new)| check(old.0, Some(old.2), Some(new.2)))?,
                SHT_ANDROID_RELA => android_relocations::unpack(output.contents(new), output.bytes.len())
                    .context("its packed relocations are damaged")?
                    .into_iter()
                    .filter(|it| it.info >> 32 == 0)
                    .try_for_each(|it| check(Addr(it.offset), Some(it.addend as u64), Some(it.addend as u64)))?,
                SHT_RELR | SHT_ANDROID_RELR => {
                    packed_places(original.contents(old)).into_iter().try_for_each(|it| check_word(it, 8))?
                }
                SHT_DYNSYM => original
                    .symbols(old)
                    .zip(output.symbols(new))
                    .filter(|(old, new)| {
                        (1..SHN_LORESERVE as usize).contains(&old.st_shndx)
                            && old.is_function()
                            && old.st_value == new.st_value
                    })
                    .try_for_each(|(it, _)| {
                        stale(Addr(it.st_value), &|| format!("the dynamic symbol {}", original.symbol_name(old, &it)))
                    })?,
                _ if original.header.e_type == ET_EXEC && original.name(old).starts_with(b".got") => {
                    let places = (0..old.sh_size / 8).map(|index| range_of(old).start + 8 * index);
                    places.into_iter().try_for_each(|place| check_word(place, 8))?
                }
                _ => {}
            }
        }
        let after = &self.frames[1];
        for routine in after.entries.iter().filter_map(|entry| after.fde(entry).ok()?.personality()) {
            stale(Addr(routine.pointer()), &|| "a CIE".into())?;
        }
        if original.header.e_entry == output.header.e_entry {
            stale(Addr(output.header.e_entry), &|| "the entry point".into())?;
        }
        for (tag, _) in original
            .tags
            .iter()
            .zip(&output.tags)
            .filter(|(old, new)| old == new && matches!(old.d_tag, DT_INIT | DT_FINI))
        {
            stale(Addr(tag.d_val), &|| "a dynamic tag".into())?;
        }
        let words = self.absolute_words();
        words.iter().filter(|it| !reuse.holds(it.0)).try_for_each(|&(place, width)| check_word(place, width))?;
        for run in map.runs.iter().filter(|run| run.is_copy) {
            let inside = words[words.partition_point(|it| it.0 < run.origin)..].iter();
            for &(place, width) in inside.take_while(|it| it.0 - run.origin < run.len.into()) {
                check(place, original.word(place, width), output.word(run.start + (place - run.origin), width))?;
            }
        }
        Ok(())
    }

    /// Checks the entries that are the same in a table and its copy, which comparing the two does not follow. Such an
    /// entry may lead to overwritten code only if it is padding, which extends a table to the range of its index and so
    /// comes last.
    fn check_table_entries(&self, table: &Table) -> Result<()> {
        // Only a table whose index has at most this many values is padded.
        const MOST_PADDED: u32 = 256;
        let mut is_padding = false;
        for index in 0..u64::from(table.len) {
            let [old, new] = self.table_entry(table, index).context("it is cut short")?;
            ensure!(!is_padding || old == new, "an entry before entry {index} leads to overwritten code");
            // A block's new copy may happen to lie at the block's old address.
            let is_own_copy =
                self.map.fragment_at(new).is_some_and(|it| self.map.run_in(it, new).origin_of(new) == old);
            if old == new && self.map.reuse.holds(old) && !is_own_copy {
                ensure!(index > 0 && table.len <= MOST_PADDED, "entry {index} leads to overwritten code");
                is_padding = true;
            }
        }
        Ok(())
    }

    /// The words of a fixed-address program that, by a static relocation, hold an address of overwritten code. Each
    /// comes with its width in bytes.
    fn absolute_words(&self) -> Vec<(Addr, u8)> {
        let original = &self.original;
        let Some(table) =
            original.sections.iter().find(|it| it.sh_type == SHT_SYMTAB && original.header.e_type == ET_EXEC)
        else {
            return Vec::new();
        };
        let values: Vec<_> = original.symbols(table).map(|it| it.st_value).collect();
        let is_program = |section: &SectionHeader| {
            let name = original.name(section);
            section.is_alloc()
                && ![&b".eh_frame"[..], b".gcc_except_table", b".sframe"].iter().any(|it| name.starts_with(it))
        };
        let lists = original.sections.iter().filter(|it| {
            it.sh_type == SHT_RELA
                && !it.is_alloc()
                && original.sections.get(it.sh_info as usize).is_some_and(is_program)
        });
        let words = lists.flat_map(|list| relocations(original, list)).filter_map(|(place, symbol, addend)| {
            let value = Some(values.get(symbol)?.wrapping_add(addend)).filter(|&it| self.map.reuse.holds(Addr(it)))?;
            [8, 4].into_iter().find(|&width| original.word(place, width) == Some(value)).map(|width| (place, width))
        });
        let mut words: Vec<_> = words.collect();
        words.sort_unstable();
        words
    }
}

impl Checker<'_> {
    /// Checks that an operand which still has its original value, `step.target`, does not refer to overwritten code.
    /// `source` is the instruction's address in the original.
    pub fn still_there(&mut self, source: Addr, step: &Step) -> Result<()> {
        let Subject { original, map, .. } = self.subject;
        if !map.reuse.holds(step.target) {
            return Ok(());
        }
        // The high half of an address and a table's anchor are only used in arithmetic, so it does not matter what lies
        // there.
        let first = self.decoder.single(original.from(source), source);
        let is_half = first.is_some_and(|it| matches!(it.op, Op::Upper { .. }) && it.len == step.len);
        let is_number = is_half || map.tables.iter().any(|table| table.anchor == step.target);
        ensure!(is_number, "it refers to {}, which has been overwritten", step.target);
        Ok(())
    }

    /// Whether the original cannot go on from `address`: it leads to a trap, or to the end of a function whose last
    /// instruction is a call, which is assumed not to return.
    pub fn is_dead_end(&mut self, mut address: Addr) -> bool {
        let Subject { original, reader, frames: [before, _], .. } = self.subject;
        for _ in 0..MOST_JUMPS {
            let ended = before.before(address.offset(-1)).filter(|entry| entry.code.end == address);
            if ended.is_some_and(|entry| {
                self.sweep(&entry.code).rfind(|it| it.1.op != Op::Nop).is_some_and(|it| it.1.op == Op::Call)
            }) {
                return true;
            }
            match self.old_step(address) {
                Some(Step { op: Op::Nop, len, .. }) => address = address + len.into(),
                Some(Step { op: Op::Jump, target, .. }) => address = target,
                step => {
                    let bytes = original.read(address..address + step.map_or(2, |it| it.len.into()));
                    return bytes.is_some_and(|bytes| bytes.iter().all(|&byte| byte == reader.filler()));
                }
            }
        }
        false
    }

    /// The original's instructions in a range, up to any that does not decode.
    fn sweep(&mut self, code: &Range<Addr>) -> std::vec::IntoIter<(Addr, Step)> {
        let (mut steps, mut at) = (Vec::new(), code.start);
        while let Some(step) = self.subject.original.read(at..code.end).and_then(|bytes| self.decoder.step(bytes, at)) {
            steps.push((at, step));
            at = at + step.len.into();
        }
        steps.into_iter()
    }

    /// Checks that a range of old code that may still run does not lead into overwritten code.
    pub fn survivor(&mut self, code: &Range<Addr>) -> Result<()> {
        let Subject { original, output, map, frames: [before, _], .. } = self.subject;
        // A redirected instruction is checked elsewhere, against the one that it replaced.
        let is_changed = |field: &Range<Addr>| original.read(field.clone()) != output.read(field.clone());
        let place = |at: Addr| format!("{}, the old code at {at}", original.describe(at));
        if let Some(entry) = before.before(code.start).filter(|entry| entry.code == *code)
            && let Some(table) = before.fde(entry).ok().and_then(|fde| before.lsda(&fde))
        {
            let mut pads = ExceptionTable::read(original, before.table_place(table), code)
                .into_iter()
                .flat_map(|it| it.sites)
                .filter_map(|it| it.pad);
            ensure!(
                !pads.any(|pad| map.reuse.holds(pad)),
                "{} has a landing pad that has been overwritten",
                place(code.start)
            );
        }
        let (mut end, mut last) = (code.start, None);
        for (at, step) in self.sweep(code) {
            end = at + step.len.into();
            if holding(&map.ports, at).is_some() {
                last = None;
                continue;
            } else if step.op != Op::Nop {
                last = Some(step);
            }
            match step.op {
                _ if holding(&map.fields, at).is_some_and(is_changed) => Ok(()),
                Op::Jump | Op::Call | Op::Branch { .. } if map.reuse.holds(step.target) => {
                    self.edge(step.target, step.target)
                }
                Op::Address | Op::Memory => self.still_there(at, &step),
                _ => Ok(()),
            }
            .with_context(|| place(at))?;
        }
        if end < code.end {
            let is_ported = holding(&map.ports, end).is_some_and(|port| port.end == code.end);
            self.verdict.unsearched_bytes += if is_ported { 0 } else { code.end - end };
        } else if last.is_some_and(|it| !it.stops && it.op != Op::Jump) && !self.is_dead_end(end) {
            while let Some(nop) = self.old_step(end).filter(|it| it.op == Op::Nop && !map.reuse.holds(end)) {
                end = end + nop.len.into();
            }
            ensure!(!map.reuse.holds(end), "{} runs on into overwritten code", place(code.start));
        }
        Ok(())
    }

    /// Checks an FDE whose code has been overwritten. All that may be left is a jump at the entry, which must have the
    /// unwind row that the entry had.
    pub fn stub_frame(&mut self, entry: &FdeEntry) -> Result<()> {
        let Subject { map, frames: [before, after], .. } = self.subject;
        let stub = map.reuse.survivor(&entry.code);
        let is_rest_gone = holding(&map.reuse.spans, stub.end).is_some_and(|span| entry.code.end <= span.end);
        ensure!(is_rest_gone, "only some of it has been overwritten");
        if stub.is_empty() {
            return Ok(());
        }
        let port = holding(&map.ports, stub.end.offset(-1)).context("it runs on into overwritten code")?;
        let copy = after.before(stub.start).filter(|it| it.code == stub).context("its entry has lost its FDE")?;
        let (old, new) = (before.fde(entry)?, after.fde(copy)?);
        let Ok(old) = before.rows(&old) else {
            self.verdict.unread_frames += 1;
            return Ok(());
        };
        let new = after.rows(&new)?;
        let is_kept = (stub.start.0..stub.end.0).map(Addr).all(|at| {
            let was = old.iter().rfind(|row| row.0 <= at.min(port.start));
            was.map(|row| &row.1) == new.iter().rfind(|row| row.0 <= at).map(|row| &row.1)
        });
        ensure!(is_kept, "the jump at its entry has the wrong unwind row");
        Ok(())
    }
}
