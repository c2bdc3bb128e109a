//! Checks replacements: new code that stands for one instruction of the original without being a copy of it.
//!
//! The map makes one claim for all of them, that these new bytes stand for the instruction at that address, and does
//! not say which pass made them. Three equivalences can bear a claim out. An instruction is the same as a shorter encoding of it. A call is the same as the callee's own code,
//! which may lie anywhere in any order, and may at any point call the rest of the callee. An indirect branch is the same as a test for one target that leads there, or
//! else to the original branch.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashSet;

use super::Subject;
use super::file::File;
use super::flow::{Checker, MOST_JUMPS};
use crate::arch::verify::{Line, Op, Step};
use crate::base::Addr;

/// An address, a comparison and a branch take no more instructions.
const LONGEST_TEST: usize = 4;

impl<'a> Checker<'a> {
    /// Checks the replacement that is entered at `code`, for the original's instruction at `source`. If control runs off
    /// the end of `code` unchecked, gives the address in the original that the next instruction must stand for.
    pub fn replacement(&mut self, code: Range<Addr>, source: Addr) -> Result<Option<Addr>> {
        self.has_one_origin(&code, source)?;
        let old = self.old_step(source).context("the original does not decode")?;
        if let Some(new) = self.shorter_form(&code, source, &old)? {
            self.replaced.push([code.start, source]);
            let next = source + old.len.into();
            if new.op == Op::Call {
                self.compare(source, &old, code.start, &new)?;
                self.keeps_return_pad(source, next, code.end)?;
            }
            return Ok(Some(next));
        }
        ensure!(!self.subject.is_go(source), "it inlines or promotes a call in Go code, which Go's tables do not show");
        if old.op == Op::Call {
            self.callee_in_place(code.start, source, &old)?;
            return Ok(None);
        }
        self.replaced.push([code.start, source]);
        if self.tested_target(code.clone(), source)? == Tested::Jump {
            return Ok(Some(source));
        }
        let next = source + old.len.into();
        self.keeps_return_pad(source, next, code.end)?;
        Ok(Some(next))
    }

    /// The one instruction that is all of `code`, if it is a call as the original is, or else does the same as that.
    fn shorter_form(&mut self, code: &Range<Addr>, source: Addr, old: &Step) -> Result<Option<Step>> {
        let Subject { original, output, reader, .. } = self.subject;
        let new = self.decoder.single(output.from(code.start), code.start);
        let new = new.filter(|new| code.start + new.len.into() == code.end && new.op == old.op && !old.stops);
        let (Some(new), Some(forms)) = (new, reader.capabilities().short_forms) else { return Ok(None) };
        let is_same = match new.op {
            Op::Call => true,
            Op::Plain => forms.is_same_operation(&self.line(original, source)?, &self.line(output, code.start)?),
            _ => false,
        };
        Ok(is_same.then_some(new))
    }

    fn has_one_origin(&self, code: &Range<Addr>, source: Addr) -> Result<()> {
        let runs = &self.subject.map.runs;
        let from_start = runs[runs.partition_point(|run| run.end() <= code.start)..].iter();
        let mut inside = from_start.take_while(|run| run.start < code.end);
        ensure!(inside.all(|run| !run.is_copy && run.origin == source), "the map gives a replacement two origins");
        Ok(())
    }

    /// Follows the callee of the `call` at `call_at` and the new code from `start` side by side. They must do the same,
    /// neither may see that no call was made, and each return must lead to what followed the call.
    fn callee_in_place(&mut self, start: Addr, call_at: Addr, call: &Step) -> Result<()> {
        let Subject { original, output, reader, map, .. } = self.subject;
        let (after_call, first_line) = (call_at + call.len.into(), self.replaced.len());
        let entry = self.settle_old(call.target, true).context("the callee is an endless loop")?;
        let (mut pending, mut seen) = (vec![(entry, start)], FxHashSet::default());
        let mut stretches = FxHashSet::default();
        while let Some((source, at)) = pending.pop() {
            let source = self.settle_old(source, false).context("the callee has an endless loop")?;
            if !seen.is_empty()
                && let Some((at, late)) = self.late_call(at, call_at)?
            {
                ensure!(late.shape == call.shape, "it leaves the callee's code by another kind of call");
                self.edge(source, late.target)?;
                self.edge(after_call, at + late.len.into())?;
                self.keeps_return_pad(call_at, after_call, at + late.len.into())?;
                self.replaced.push([at, call_at]);
                continue;
            }
            let old = self.old_step(source).context("the callee does not decode")?;
            let line = if old.is_unknown { Line::default() } else { self.line(original, source)? };
            if !old.is_unknown && reader.returns_from(call, &line) {
                // A callee that does nothing leaves only no-ops, and its start must not be taken for the call again.
                let at = if seen.is_empty() { self.skip_jumps(at, call_at)? } else { at };
                self.edge(after_call, at)?;
                continue;
            }
            let at = self.skip_jumps(at, call_at)?;
            if !seen.insert((source, at)) {
                continue;
            }
            let code = map.replacement_holding(at);
            let code = code.with_context(|| format!("it ends where the callee goes on to {source}"))?;
            if stretches.insert(code.start) {
                self.has_one_origin(&code, call_at)?;
            }
            self.verdict.unknown_instructions += u64::from(old.is_unknown);
            ensure!(
                old.is_unknown || !reader.sees_call(&line),
                "the callee's `{}` at {source} needs a real call",
                line.text.trim()
            );
            let mut new = self.step_within(&code, at, false)?;
            let (old_next, mut is_same) = (source + old.len.into(), self.is_same(source, &old, at, &new));
            if old.stops && !is_same {
                // The callee is a stub that jumps on, as a PLT entry does. The new code calls where that goes.
                let new_call = self.line(output, at)?;
                let plt_bypass = reader.capabilities().plt_bypass;
                if plt_bypass.is_some_and(|it| it.calls_for_jump(&line, &new_call)) && new_call.end() == code.end {
                    // All of it has the source line of the call.
                    self.replaced.splice(first_line.., [[start, call_at]]);
                    self.edge(after_call, code.end)?;
                    self.keeps_return_pad(call_at, after_call, code.end)?;
                    continue;
                }
            } else if !is_same {
                new = self.step_within(&code, at, true)?;
                is_same = self.is_same(source, &old, at, &new);
            }
            self.replaced.push([at, source]);
            let next = at + new.len.into();
            match new.op {
                _ if !is_same || new.stops => return Err(self.difference(source, at)),
                Op::Branch { .. } if old.op == new.op => pending.extend([(old.target, new.target), (old_next, next)]),
                Op::Branch { .. } => pending.extend([(old.target, next), (old_next, new.target)]),
                Op::Plain | Op::Address | Op::Memory => {
                    self.compare(source, &old, at, &new)?;
                    pending.push((old_next, next));
                }
                _ => bail!("the callee makes a call of its own at {source}"),
            }
        }
        Ok(())
    }

    /// The direct call that control comes to from here, if that stands for the call at `call_at`. The callee has not yet
    /// looked at its stack or its return address, so it cannot tell that the call was made late.
    fn late_call(&mut self, at: Addr, call_at: Addr) -> Result<Option<(Addr, Step)>> {
        let at = self.skip_jumps(at, call_at)?;
        let run = self.run_at(at).filter(|run| !run.is_copy && run.origin == call_at);
        let step = run.and_then(|run| self.new_step(at, Some(run)));
        Ok(step.filter(|step| step.op == Op::Call && !self.subject.map.starts_replacement(at)).map(|step| (at, step)))
    }

    /// The first instruction from here on that does something, or that does not stand for the call at `call_at`.
    fn skip_jumps(&mut self, mut at: Addr, call_at: Addr) -> Result<Addr> {
        for _ in 0..MOST_JUMPS {
            let run = self.run_at(at).filter(|run| !run.is_copy && run.origin == call_at);
            match run.and_then(|run| self.new_step(at, Some(run))) {
                Some(Step { op: Op::Nop | Op::Pad, len, .. }) => at = at + len.into(),
                Some(Step { op: Op::Jump, target, .. }) => at = target,
                _ => return Ok(at),
            }
        }
        bail!("it loops for ever")
    }

    /// The target is compared with a constant. If they are equal, control goes where that leads, and otherwise to the
    /// original instruction.
    fn tested_target(&mut self, code: Range<Addr>, source: Addr) -> Result<Tested> {
        let Subject { original, output, reader, .. } = self.subject;
        let old = self.line(original, source)?;
        let new = self.decoder.lines(output.read(code.clone()).unwrap_or_default(), code.start, LONGEST_TEST);
        let test = reader.comparison(&old, &new).ok_or_else(|| self.difference(source, code.start))?;
        let (unequal, run) = self.settle_new(test.unequal)?.context("the test leads to an endless loop")?;
        let is_original = run.is_some_and(|run| run.is_copy && run.origin_of(unequal) == source);
        ensure!(is_original, "any other target does not lead to the original instruction");
        self.subject.reached.insert(unequal);

        let (destination, tested) = match test.link {
            None => (test.equal, Tested::Jump),
            Some(link) => {
                let at = self.settle_within(&code, test.equal)?;
                let call = self.step_within(&code, at, true)?;
                let is_call = (call.op, call.shape, at + call.len.into()) == (Op::Call, link, code.end);
                ensure!(is_call, "the test is not followed by the same kind of call");
                (call.target, Tested::Call)
            }
        };
        let [expected, reached] = [self.stands_for(test.value)?, self.stands_for(destination)?];
        ensure!(self.is_equivalent(expected, reached), "it tests for {}, but goes to {destination}", test.value);
        ensure!(tested == Tested::Call || unequal == code.end, "the original jump does not follow its test");
        Ok(tested)
    }

    fn line(&mut self, file: &File<'a>, address: Addr) -> Result<Line> {
        self.decoder.lines(file.from(address), address, 1).pop().with_context(|| format!("{address} does not decode"))
    }

    fn step_within(&mut self, code: &Range<Addr>, at: Addr, is_far: bool) -> Result<Step> {
        let bytes = self.subject.output.read(at..code.end).filter(|_| code.contains(&at));
        let bytes = bytes.with_context(|| format!("control leaves for {at}"))?;
        let step = if is_far { self.decoder.far_step(bytes, at) } else { self.decoder.step(bytes, at) };
        step.with_context(|| format!("{at} does not decode"))
    }

    /// The first instruction from here on that does something, or the end.
    fn settle_within(&mut self, code: &Range<Addr>, mut at: Addr) -> Result<Addr> {
        for _ in 0..MOST_JUMPS {
            match (at != code.end).then(|| self.step_within(code, at, false)).transpose()? {
                Some(Step { op: Op::Nop | Op::Pad, len, .. }) => at = at + len.into(),
                Some(Step { op: Op::Jump, target, .. }) => at = target,
                _ => return Ok(at),
            }
        }
        bail!("it loops for ever")
    }
}

#[derive(PartialEq)]
enum Tested {
    Call,
    Jump,
}
