//! Checks that every address of the output has the same unwind row and exception handler as its origin.
//!
//! Rows and handlers are constant over ranges, so it is enough to compare them at each address where either file's
//! changes.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashSet;

use super::Subject;
use super::exceptions::{ExceptionTable, Filter};
use super::file::File;
use super::flow::Checker;
use super::frames::{Fde, FdeEntry, Frames, Row};
use super::map::{Fragment, Run, holding};
use crate::arch::verify::{Op, Step};
use crate::base::Addr;

/// One FDE, evaluated: its rows and its exception table.
pub struct EvaluatedFde<'a> {
    code: Range<Addr>,
    fde: Fde<'a>,
    rows: Vec<(Addr, Row<'a>)>,
    exceptions: Option<ExceptionTable<'a>>,
}

/// The handlers that have already been found to agree, each as its landing pad and action in the original and in the
/// output.
type Handlers = FxHashSet<[(Addr, u64); 2]>;

impl<'a> EvaluatedFde<'a> {
    fn read(file: &File<'a>, frames: &'a Frames<'a>, entry: &FdeEntry) -> Result<Self> {
        let fde = frames.fde(entry)?;
        let rows = frames.rows(&fde).context("its unwind rows are malformed")?;
        let exceptions =
            frames.lsda(&fde).map(|address| ExceptionTable::read(file, frames.table_place(address), &entry.code));
        let exceptions = exceptions.map(|it| it.context("its exception table is malformed")).transpose()?;
        Ok(Self { code: entry.code.clone(), fde, rows, exceptions })
    }

    fn row_at(&self, address: Addr) -> Option<&Row<'a>> {
        self.rows[..self.rows.partition_point(|row| row.0 <= address)].last().map(|row| &row.1)
    }

    /// The addresses after `start` and before `end` at which the row changes.
    fn row_changes(&self, Range { start, end }: Range<Addr>) -> impl Iterator<Item = Addr> {
        let rows = &self.rows[self.rows.partition_point(|row| row.0 <= start)..];
        rows.iter().map(|row| row.0).take_while(move |&address| address < end)
    }

    fn handler_changes(&self, Range { start, end }: Range<Addr>) -> impl Iterator<Item = Addr> {
        let sites = self.exceptions.as_ref().map_or(&[][..], |it| &it.sites);
        let sites = &sites[sites.partition_point(|site| site.code.end <= start)..];
        let bounds = sites.iter().flat_map(|site| [site.code.start, site.code.end]);
        bounds.take_while(move |&address| address < end).filter(move |&address| address > start)
    }

    fn action(&self, action: u64) -> Option<Vec<Filter>> {
        self.exceptions.as_ref()?.action(action)
    }

    /// The landing pad and action for an exception at `address`. `None` if the exception ends the program, and
    /// `Some(None)` if it passes on to the caller.
    fn handler_at(&self, address: Addr) -> Option<Option<(Addr, u64)>> {
        let Some(exceptions) = &self.exceptions else { return Some(None) };
        exceptions.site_at(address).map(|site| site.pad.map(|pad| (pad, site.action)))
    }
}

fn same_row<'a>(old: &EvaluatedFde<'a>, source: Addr, new: &EvaluatedFde<'a>, at: Addr) -> Result<()> {
    match (old.row_at(source), new.row_at(at)) {
        (Some(old), Some(new)) if old != new => {
            bail!("the unwind row at {at} is {new:?}, but the original's is {old:?}")
        }
        (Some(_), Some(_)) => Ok(()),
        _ => bail!("there is no unwind row at {at}"),
    }
}

/// The new addresses at which a run must be compared: its start, and wherever `old` or `new` lists a change.
fn points(run: Run, old: impl Iterator<Item = Addr>, new: impl Iterator<Item = Addr>) -> impl Iterator<Item = Addr> {
    let old = old.take_while(move |_| run.is_copy).map(move |address| run.start + (address - run.origin));
    [run.start].into_iter().chain(old).chain(new)
}

impl<'a> Checker<'a> {
    /// Checks that two addresses of the original, in functions that were folded, unwind alike. `frames` caches the last
    /// FDE of each. If they have landing pads, the pair is pushed on `pads`, to be compared too. Returns the ends of
    /// the two FDEs.
    pub fn same_state(
        &mut self,
        places: [Addr; 2],
        frames: &mut [Option<EvaluatedFde<'a>>; 2],
        pads: &mut Vec<[Addr; 2]>,
    ) -> Result<Option<[Addr; 2]>> {
        let Subject { original, frames: [before, _], .. } = self.subject;
        for (place, frame) in places.into_iter().zip(&mut *frames) {
            if frame.as_ref().is_none_or(|frame| !frame.code.contains(&place)) {
                let entry = before.before(place).filter(|it| it.code.contains(&place));
                let Ok(read) = entry.map(|entry| EvaluatedFde::read(original, before, entry)).transpose() else {
                    self.verdict.unread_frames += 1;
                    return Ok(None);
                };
                *frame = read;
            }
        }
        let (ours, theirs) = match frames {
            [Some(ours), Some(theirs)] => (&*ours, &*theirs),
            [None, None] => return Ok(None),
            _ => bail!("only one of them has unwind information"),
        };
        same_row(theirs, places[1], ours, places[0])?;
        let traits = |it: &EvaluatedFde<'_>| (before.traits(&it.fde), it.exceptions.as_ref().and(it.fde.personality()));
        ensure!(traits(ours) == traits(theirs), "their CIEs have other flags or personalities");
        match (ours.handler_at(places[0]), theirs.handler_at(places[1])) {
            (Some(Some(a)), Some(Some(b))) if ours.action(a.1) == theirs.action(b.1) => pads.push([a.0, b.0]),
            (Some(None), Some(None)) | (None, None) => {}
            _ => bail!("an exception at {} is not handled as at {}", places[0], places[1]),
        }
        Ok(Some([ours.code.end, theirs.code.end]))
    }

    /// Checks that the output describes a range of old code as the original's FDE did.
    pub fn old_frame(&mut self, entry: &FdeEntry) -> Result<()> {
        let place = || format!("{}, the old code", self.subject.original.describe(entry.code.start));
        self.compare_old_frame(entry).with_context(place)
    }

    fn compare_old_frame(&mut self, entry: &FdeEntry) -> Result<()> {
        let Subject { original, output, map, frames: [before, after], .. } = self.subject;
        // Where several FDEs start at one address, an unwinder may use any of them, so only the last is compared.
        if before.before(entry.code.start).is_some_and(|last| !std::ptr::eq(last, entry)) {
            return Ok(());
        } else if map.reuse.touches(&entry.code) {
            return self.stub_frame(entry);
        }
        let copy = after.before(entry.code.start).filter(|it| it.code == entry.code).context("it has lost its FDE")?;
        let (old, new) = (before.fde(entry)?, after.fde(copy)?);
        let personality = |fde: &Fde<'_>| fde.personality().filter(|it| it.pointer() != 0);
        let is_same = (before.traits(&old), before.lsda(&old), personality(&old))
            == (after.traits(&new), after.lsda(&new), personality(&new));
        ensure!(is_same, "its FDE has other flags, or another exception table or personality");

        // A signal can arrive in the middle of a port of several instructions, so the row at the port's start must hold
        // throughout it.
        let ports = &map.ports[map.ports.partition_point(|port| port.start < entry.code.start)..];
        let ports = ports.iter().take_while(|port| port.start < entry.code.end).cloned();
        let mut is_long = |port: &Range<Addr>| {
            self.decoder
                .single(output.from(port.start), port.start)
                .is_some_and(|it| port.start + it.len.into() < port.end)
        };
        let long: Vec<_> = ports.filter(|port| is_long(port)).collect();
        if long.is_empty() && before.is_same_program(&old, after, &new) {
            return Ok(());
        }
        let Ok(old) = EvaluatedFde::read(original, before, entry) else {
            self.verdict.unread_frames += 1;
            return Ok(());
        };
        let new = EvaluatedFde::read(output, after, copy)?;
        let changes = old.row_changes(entry.code.clone()).chain(new.row_changes(entry.code.clone()));
        let resumed = long.iter().map(|port| port.end).filter(|end| entry.code.contains(end));
        changes.chain(resumed).chain([entry.code.start]).try_for_each(|at| {
            let is_skipped = holding(&map.ports, at).is_some_and(|port| port.start != at && !long.contains(port));
            if is_skipped { Ok(()) } else { same_row(&old, holding(&long, at).map_or(at, |it| it.start), &new, at) }
        })
    }

    pub fn new_frame(&mut self, fragment: &Fragment) -> Result<()> {
        let subject @ Subject { original, output, map, frames: [before, after], .. } = self.subject;
        let (start, runs) = (fragment.code.start, &map.runs[fragment.runs.clone()]);
        let covering = |address| before.before(address).filter(|it| it.code.contains(&address));
        let Some(entry) = after.before(fragment.code.end.offset(-1)).filter(|it| it.code.end > start) else {
            let last = |run: &Run| run.origin_of(run.end().offset(-1));
            let described = runs
                .iter()
                .find(|run| run.is_copy && before.before(last(run)).is_some_and(|it| it.code.end > run.origin));
            return described.map_or(Ok(()), |run| bail!("{}: it has lost its FDE", subject.place(run.start)));
        };
        ensure!(entry.code == fragment.code, "{}: its FDE covers other addresses", subject.place(start));
        let new = EvaluatedFde::read(output, after, entry).with_context(|| subject.place(start))?;

        let (mut sources, mut handlers) = (Vec::<EvaluatedFde<'a>>::new(), Handlers::default());
        let mut pending: Vec<_> = runs.iter().rev().copied().collect();
        while let Some(mut run) = pending.pop() {
            // The original's FDE may start after some no-ops. They have no row to compare, so skip them.
            if run.is_copy
                && covering(run.origin).is_none()
                && let Some(Step { op: Op::Nop | Op::Pad, len, .. }) = self.old_step(run.origin)
            {
                let (start, origin) = (run.start + len.into(), run.origin + len.into());
                if start < run.end() {
                    pending.push(Run { start, origin, len: run.len - u32::from(len), ..run });
                }
                continue;
            }
            // A jump that is added after a function's last instruction has the row that the function ends with.
            let ended = before.before(run.origin.offset(-1)).filter(|it| !run.is_copy && it.code.end == run.origin);
            let mut outcome = Err(None);
            for entry in covering(run.origin).into_iter().chain(ended) {
                let known = sources.iter().position(|frame| frame.code == entry.code);
                let Some(index) = known.or_else(|| {
                    sources.push(EvaluatedFde::read(original, before, entry).ok()?);
                    Some(sources.len() - 1)
                }) else {
                    self.verdict.unread_frames += 1;
                    return Ok(());
                };
                // A copied run may continue from one part of a function into the next, which has another FDE.
                let held = entry.code.end - run.origin;
                if run.is_copy && held < run.len.into() {
                    let len = run.len - held as u32;
                    pending.push(Run { start: run.start + held, origin: entry.code.end, len, ..run });
                    run.len = held as u32;
                }
                outcome = self.compare_run(&sources[index], &new, run, &mut handlers).map_err(Some);
                if outcome.is_ok() {
                    break;
                }
            }
            let outcome = outcome.or_else(|error| error.map_or_else(|| bail!("the original has no FDE there"), Err));
            outcome.with_context(|| subject.place(run.start))?;
        }
        Ok(())
    }

    fn compare_run(
        &mut self,
        old: &EvaluatedFde<'a>,
        new: &EvaluatedFde<'a>,
        run: Run,
        handlers: &mut Handlers,
    ) -> Result<()> {
        let [before, after] = &self.subject.frames;
        ensure!(before.traits(&old.fde) == after.traits(&new.fde), "its CIE has other flags than the original's");
        let (source, code) = (run.origin..run.origin + run.len.into(), run.start..run.end());
        points(run, old.row_changes(source.clone()), new.row_changes(code.clone()))
            .try_for_each(|at| same_row(old, run.origin_of(at), new, at))?;
        if run.origin == old.code.end || (old.exceptions.is_none() && new.exceptions.is_none()) {
            return Ok(());
        }
        let personalities = [old, new].map(|frame| frame.fde.personality());
        ensure!(old.exceptions.is_none() || personalities[0] == personalities[1], "it has another personality routine");
        for at in points(run, old.handler_changes(source), new.handler_changes(code)) {
            match (old.handler_at(run.origin_of(at)), new.handler_at(at)) {
                (Some(Some(was)), Some(Some(is))) if !handlers.contains(&[was, is]) => {
                    self.landing(was.0, is.0).with_context(|| format!("the landing pad for {at}"))?;
                    ensure!(old.action(was.1) == new.action(is.1), "the handler for {at} catches other types");
                    handlers.insert([was, is]);
                }
                (Some(Some(_)), Some(Some(_))) | (Some(None), Some(None)) | (None, None) => {}
                _ => bail!("an exception at {at} is not handled as in the original"),
            }
        }
        Ok(())
    }
}
