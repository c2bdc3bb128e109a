//! Checks that the runtime finds at each pc of a Go function, old or new, what it found at that pc's origin.
//!
//! Values are constant over ranges, so it is enough to compare them at each address where either file's changes.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::Go;
use super::record::{FILES, INLINE_INDICES, LINES, NO_VALUE, Record, STACK_DEPTHS, Table, UNSAFE_POINTS};
use crate::base::Addr;
use crate::verify::file::word;
use crate::verify::flow::Checker;
use crate::verify::map::{Fragment, Run};

/// `FUNCDATA_InlTree`, the size of one of its nodes, and where a node has its `parentPc`.
const INLINE_TREE: usize = 3;
const NODE_SIZE: u64 = 16;
const PARENT_PC: Range<usize> = 8..12;

/// Values of `PCDATA_UnsafePoint`: a goroutine may not be preempted, or goes on from the start of the step if it is.
const UNSAFE: i32 = -2;
const RESTARTABLE: [i32; 2] = [-3, -4];

const TABLE_NAMES: [&str; 7] =
    ["stack depth", "file", "line", "unsafe-point value", "stack map", "inline index", "argument liveness"];

/// A record of the original, and one of the output that must say the same of `runs`.
struct Pair<'a> {
    go: &'a Go<'a>,
    old: Record<'a>,
    new: Record<'a>,
    /// The function's old code.
    body: Range<Addr>,
    runs: Vec<Run>,
}

impl<'a> Checker<'a> {
    /// Checks the original's functions at these positions of its index.
    pub fn go_functions(&mut self, positions: Range<usize>) -> Result<()> {
        let Some(go) = &self.subject.go else { return Ok(()) };
        for position in positions {
            let old = go.old.record(position).context("the original has a malformed record of a Go function")?;
            self.go_function(go, position, old).with_context(|| format!("in {}", old.name()))?;
        }
        Ok(())
    }

    fn go_function(&mut self, go: &'a Go<'a>, position: usize, old: Record<'a>) -> Result<()> {
        let map = &self.subject.map;
        let extent = go.old.start(position)..go.old.start(position + 1);
        let [first, end] = [extent.start, extent.end].map(|at| go.fragments.partition_point(|it| it.0 < at));
        let fragments: Vec<_> = go.fragments[first..end.max(first)].iter().map(|it| &map.fragments[it.1]).collect();
        let kept = go.new.record(position).context("its old code has no record")?;
        let is_unchanged = kept.bytes == old.bytes && go.keeps_tables;
        if is_unchanged && fragments.is_empty() {
            return Ok(());
        }
        let depths = old.table(STACK_DEPTHS).context("the original's tables are malformed")?;
        let body = old.entry()..depths.range().end.min(extent.end);
        ensure!(body.start == extent.start && !body.is_empty(), "the original's record does not describe its code");
        let in_place =
            Run { start: body.start, origin: body.start, len: (body.end - body.start) as u32, is_copy: true };

        let moved = fragments.first().map(|first| go.new.record_at(first.code.start).context("it has no record"));
        let moved = moved.transpose()?;
        let is_shared = moved.is_some_and(|new| new.offset == kept.offset);
        ensure!(kept.entry() == old.entry(), "the record of its old code has the entry {}", kept.entry());
        if !is_unchanged && !is_shared {
            self.compare_records(&Pair { go, old, new: kept, body: body.clone(), runs: vec![in_place] })?;
        }
        let Some(new) = moved else { return Ok(()) };
        let (entry, pointer) = (new.entry(), map.pointer_to(old.entry()));
        ensure!(entry == pointer, "its record has the entry {entry}, but pointers to it have the value {pointer}");
        let runs = fragments.iter().flat_map(|it| &map.runs[it.runs.clone()]).copied();
        let pair = Pair { go, old, new, body, runs: is_shared.then_some(in_place).into_iter().chain(runs).collect() };
        fragments.iter().try_for_each(|fragment| pair.owns_fragment(fragment))?;
        self.compare_records(&pair)
    }

    fn compare_records(&mut self, pair: &Pair<'_>) -> Result<()> {
        let Pair { old, new, .. } = pair;
        ensure!(old.fixed_fields() == new.fixed_fields(), "a field of its record has changed");
        let mut tables = Vec::new();
        for number in 0..old.table_count().max(new.table_count()).max(INLINE_INDICES + 1) {
            let both = [
                old.table(number).context("the original's tables are malformed")?,
                new.table(number).context("one of its tables is malformed")?,
            ];
            pair.runs.iter().try_for_each(|&run| pair.compare_run(number, &both, run))?;
            tables.extend((number <= INLINE_INDICES).then_some(both));
        }
        let nodes = (i64::from(tables[INLINE_INDICES][0].largest_value()) + 1) as u64;
        for index in 0..old.func_data_count() {
            match (old.func_data(index), new.func_data(index)) {
                (Some(was), Some(is)) if index == INLINE_TREE && nodes > 0 => {
                    let before = self.subject.original.read(was..was + nodes * NODE_SIZE);
                    let after = self.subject.output.read(is..is + nodes * NODE_SIZE);
                    let (before, after) = before.zip(after).context("its inline tree is not loaded")?;
                    pair.compare_inline_trees(before, after, &tables)?;
                }
                (was, is) => ensure!(was == is, "its funcdata {index} has changed"),
            }
        }
        match (old.defer_return(), new.defer_return()) {
            (None, None) => Ok(()),
            // The runtime goes on at this address, and also looks up the frame's stack map there.
            (Some(was), Some(is)) if pair.origin_of(is) == Some(was) => {
                self.landing(was, is).context("its deferreturn")
            }
            _ => bail!("its deferreturn does not lead to the original's"),
        }
    }

    /// Control falls through to new code that comes from `origin`, where the original goes on at `next`. If that is after
    /// a call, the runtime takes the size of the caller's frame from there, even if the call never returns.
    pub fn keeps_go_frame(&mut self, function: Addr, next: Addr, origin: Addr) -> Result<()> {
        let Some(go) = self.subject.go.as_ref().filter(|go| go.old.holds(function)) else { return Ok(()) };
        if self.stack_depths.as_ref().is_none_or(|depths| depths.range().start != function) {
            self.stack_depths = go.old.record_at(function).and_then(|record| record.table(STACK_DEPTHS));
        }
        let depths = self.stack_depths.as_ref().context("the original's tables are malformed")?;
        let [was, is] = [next, origin].map(|at| depths.value_at(last_within(&depths.range(), at)));
        ensure!(was == is, "Go's runtime would find another stack depth than at {next}, where the original goes on");
        Ok(())
    }
}

/// A jump that is added after a function's last instruction has the values that the function ends with.
fn last_within(body: &Range<Addr>, origin: Addr) -> Addr {
    if origin == body.end { origin.offset(-1) } else { origin }
}

impl Pair<'_> {
    /// The runtime adds one to the pc of a sample or an inlined call, as if it were a return address, before it looks
    /// the function up. So the next byte must be the function's too.
    fn owns(&self, pc: Addr) -> bool {
        [pc, pc + 1].into_iter().all(|pc| self.go.new.record_at(pc).is_some_and(|it| it.offset == self.new.offset))
    }

    fn owns_fragment(&self, fragment: &Fragment) -> Result<()> {
        let (first, last) = (fragment.code.start, fragment.code.end.offset(-i64::from(self.go.new.quantum)));
        let is_owned = fragment.function == self.body.start && self.owns(first) && self.owns(last);
        ensure!(is_owned, "Go's runtime would not find its record throughout the code at {first}, and just after it");
        Ok(())
    }

    fn origin_of(&self, pc: Addr) -> Option<Addr> {
        let run = self.runs.iter().find(|run| run.start == pc || run.is_copy && (run.start..run.end()).contains(&pc));
        run.map(|run| run.origin_of(pc))
    }

    fn compare_run(&self, number: usize, [old, new]: &[Table; 2], run: Run) -> Result<()> {
        let mut at = run.start;
        while at < run.end() {
            let origin = if run.is_copy { run.origin_of(at) } else { last_within(&self.body, run.origin) };
            ensure!(self.body.contains(&origin), "the code at {at} comes from {origin}, outside the function");
            let name = TABLE_NAMES.get(number).unwrap_or(&"pcdata");
            let (was, before) = old.step_at(origin).unwrap_or((NO_VALUE, origin..self.body.end));
            let (is, after) = new.step_at(at).with_context(|| format!("Go's tables have no {name} for {at}"))?;
            let is_right = if number != UNSAFE_POINTS {
                is == was
            } else if !run.is_copy {
                // Where instructions have one size, the runtime overwrites a scratch register when it preempts, and
                // several instructions that stand for one may be using it.
                let quantum = u32::from(self.go.new.quantum);
                let may_be_unsafe = RESTARTABLE.contains(&was) || (quantum > 1 && run.len > quantum);
                (is == was && !RESTARTABLE.contains(&was)) || (is == UNSAFE && may_be_unsafe)
            } else if RESTARTABLE.contains(&was) {
                // The runtime backs up to the start of the step, so that must be the start of the sequence.
                let start = (run.origin <= before.start).then(|| run.start + (before.start - run.origin));
                let is_whole = before.end <= run.origin_of(run.end());
                let stands_alone = is_whole && start.is_some_and(|start| new.value_at(start.offset(-1)) != Some(was));
                (is == was && start == Some(after.start)) || (is == UNSAFE && !stands_alone)
            } else {
                is == was
            };
            ensure!(is_right || is != was, "a goroutine that is preempted at {at} would restart at {}", after.start);
            ensure!(is_right, "Go's {name} at {at} is {is}, but the original's at {origin} is {was}");
            let old_len = if run.is_copy { before.end.min(self.body.end) - origin } else { u64::MAX };
            at = at + old_len.min(after.end.min(run.end()) - at);
        }
        Ok(())
    }

    /// A node's `parentPc` is never run. The runtime only asks for the source position there, which is that of the call.
    fn compare_inline_trees(&self, before: &[u8], after: &[u8], tables: &[[Table; 2]]) -> Result<()> {
        let nodes = before.chunks(NODE_SIZE as usize).zip(after.chunks(NODE_SIZE as usize));
        for (index, (old, new)) in nodes.enumerate() {
            let is_same =
                old[..PARENT_PC.start] == new[..PARENT_PC.start] && old[PARENT_PC.end..] == new[PARENT_PC.end..];
            ensure!(is_same, "node {index} of its inline tree has changed");
            let [was, is] = [(self.old, old), (self.new, new)]
                .map(|(record, node)| record.entry().offset((word(&node[PARENT_PC]) as i32).into()));
            let is_placed = [FILES, LINES, INLINE_INDICES].into_iter().all(|number| {
                let [old, new] = &tables[number];
                old.value_at(was) == new.value_at(is)
            });
            ensure!(
                is_placed && self.owns(is),
                "the parentPc of node {index} of its inline tree is {is}, which has not the source position of {was}"
            );
        }
        Ok(())
    }
}
