//! The record and the tables of one Go function that has moved.
//!
//! One record describes all of a function's fragments: its tables run on from the entry, across whatever lies between
//! them. So the runtime finds the same function, with the same entry, wherever a pc is. If the function's address has
//! kept its old value, the tables start with the old code.

use std::ops::Range;

use anyhow::{Context, Result};
use object::pod::bytes_of_slice;
use object::{LittleEndian, U32};

use crate::base::{Addr, OutAddr};
use crate::format::go::pc_values::{self, NO_VALUE, Step, step_at};
use crate::format::go::{InlinedCall, PREEMPTION, RESTARTABLE, Record, UNSAFE_POINT};
use crate::ir::code::{Held, Origin, Run};
use crate::optimize::Moved;
use crate::optimize::lower::find_marks;
use crate::place::Layout;
use crate::program::elf::LE;
use crate::program::go::Function;

/// The tables of stack depths, files and lines come before the pcdata.
pub const FIXED_TABLES: usize = 3;

/// A function's new description, before its parts have their places.
pub struct Described<'a> {
    pub old: Function<'a>,
    pub entry: OutAddr,
    /// The offsets of its tables are still the old ones.
    pub record: Record,
    /// In the order of [`Function::table_offsets`]. One that is absent is empty.
    pub tables: Vec<Vec<u8>>,
    pub inline_tree: Vec<u8>,
}

/// A function's code in the output, as its tables must describe it.
struct Code {
    /// The function's code in the input.
    old: Range<Addr>,
    entry: OutAddr,
    /// In address order, with gaps between fragments.
    runs: Vec<Run>,
    /// Where the last fragment's trailer ends.
    end: OutAddr,
    /// The longest replacement of an instruction that may be preempted wherever that instruction may.
    longest_preemptible: u32,
}

pub fn describe<'a>(layout: &Layout<'_>, moved: &Moved, old: Function<'a>) -> Result<Described<'a>> {
    let image = layout.program.image;
    let describe = || {
        let code = Code::new(layout, moved, old)?;
        let mut offsets: Vec<_> = old.table_offsets().collect();
        // A function that could be preempted anywhere may now have code that cannot.
        offsets.resize(offsets.len().max(FIXED_TABLES + PREEMPTION + 1), 0);
        let tables = offsets.into_iter().enumerate().map(|(index, offset)| {
            let (steps, mut bytes) = (code.steps(&old.table(offset)?, index == FIXED_TABLES + PREEMPTION), Vec::new());
            if steps.iter().any(|step| step.value != NO_VALUE) {
                pc_values::encode(&steps, old.module.header.quantum, &mut bytes);
            }
            Some(bytes)
        });
        let tables: Vec<_> = tables.collect::<Option<_>>()?;

        let marks = old.marks(image)?;
        let mut places = vec![None; marks.len()];
        code.runs.iter().for_each(|run| find_marks(&marks, run, &mut places));
        let inline_tree = old.inline_tree(image)?.iter().map(|call| {
            Some(InlinedCall { mark: code.offset(places[marks.binary_search(&old.mark_of(call)).ok()?]?), ..*call })
        });
        let inline_tree = bytes_of_slice(&inline_tree.collect::<Option<Vec<_>>>()?).to_vec();

        let record = Record {
            entry: U32::new(LE, (code.entry - old.module.text.start.in_output()) as u32),
            defer_return: code.offset(old.defer_return().map_or(Some(code.entry), |it| moved.lowered.entry_point(it))?),
            pc_data_count: U32::new(LE, (tables.len() - FIXED_TABLES) as u32),
            ..*old.record
        };
        Some(Described { old, entry: code.entry, record, tables, inline_tree })
    };
    describe().with_context(|| format!("internal error: the Go function at {} cannot be described", old.entry()))
}

impl Code {
    fn new(layout: &Layout<'_>, moved: &Moved, old: Function<'_>) -> Option<Self> {
        let (range, code, arch) = (old.range()?, &moved.lowered.code, layout.program.arch);
        let run = |start, len, origin| Run { start, len, origin, source: origin };
        let (entry, mut runs) = (layout.map.pointer(range.start), Vec::new());
        if entry == range.start.in_output() {
            runs.push(run(
                entry,
                (range.end - range.start) as u32,
                Origin { copied: true, ..Origin::added(range.start) },
            ));
        }
        code.fragments.iter().for_each(|fragment| code.runs(fragment, |run| runs.push(run)));
        let (last, quantum) = (code.fragments.last()?, arch.facts().code_alignment);
        let trailer = last.address + code.size(last);
        for (&mark, index) in moved.lowered.lost_marks.iter().zip(0..) {
            runs.push(run(trailer + u64::from(index * quantum), quantum, Origin::added(mark)));
        }
        let longest_preemptible =
            if arch.capabilities().go?.preemption_scratch().is_empty() { u32::MAX } else { quantum };
        let end = trailer + last.trailer.into();
        let is_in_order = runs.first()?.start == entry && runs.is_sorted_by_key(|run| run.start);
        is_in_order.then_some(Self { old: range, entry, runs, end, longest_preemptible })
    }

    fn offset(&self, address: OutAddr) -> U32<LittleEndian> {
        U32::new(LE, (address - self.entry) as u32)
    }

    /// The steps of a new table, given those of the old.
    fn steps(&self, old: &[Step], is_preemption: bool) -> Vec<Step> {
        let mut steps: Vec<Step> = Vec::with_capacity(old.len() + self.runs.len());
        let size = (self.old.end - self.old.start) as u32;
        let value_of = |index: usize| old.get(index).map_or(NO_VALUE, |step| step.value);
        for (position, run) in self.runs.iter().enumerate() {
            let (start, from) = (self.offset(run.start).get(LE), ({ run.origin.address } - self.old.start) as u32);
            if run.origin.copied {
                for index in step_at(old, from)..=step_at(old, from + run.len - 1) {
                    let old_start = index.checked_sub(1).map_or(0, |before| old[before].end);
                    let old_end = old.get(index).map_or(u32::MAX, |step| step.end);
                    // The runtime backs up to where the value starts, so that must still be where the sequence does.
                    let is_whole = from <= old_start && old_end <= from + run.len;
                    let is_apart = steps.last().is_none_or(|last| last.value != value_of(index));
                    let is_broken = is_preemption && RESTARTABLE.contains(&value_of(index)) && !(is_whole && is_apart);
                    let end = start + (old_end - from).min(run.len);
                    steps.push(Step { end, value: if is_broken { UNSAFE_POINT } else { value_of(index) } });
                }
            } else {
                // The jump that follows a function's last instruction stands for the address after it.
                let value = value_of(step_at(old, from.min(size - 1)));
                // New code is unsafe only where it has to be: a loop with no safe instruction would stall the collector.
                let is_unsafe = run.origin.spill.held == Held::Hidden
                    || (run.origin.replaced > 0 && run.len > self.longest_preemptible)
                    || RESTARTABLE.contains(&value);
                steps.push(Step {
                    end: start + run.len,
                    value: if is_preemption && is_unsafe { UNSAFE_POINT } else { value },
                });
            }
            // The gap up to the next fragment keeps the last value, unless that would prolong a restartable sequence.
            let next = self.offset(self.runs.get(position + 1).map_or(self.end, |next| next.start)).get(LE);
            if let Some(&Step { value, .. }) = steps.last().filter(|last| last.end < next) {
                let is_restartable = is_preemption && RESTARTABLE.contains(&value);
                steps.push(Step { end: next, value: if is_restartable { UNSAFE_POINT } else { value } });
            }
        }
        steps
    }
}
