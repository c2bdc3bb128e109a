//! Checks the code that stands, as a whole, for one call or jump of the original.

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
    /// Gives the address in the original that the code after it must stand for.
    pub fn expansion(&mut self, code: Range<Addr>, source: Addr) -> Result<Addr> {
        let Subject { map, .. } = self.subject;
        let mut runs = map.runs[map.runs.partition_point(|run| run.end() <= code.start)..].iter();
        let mut inside = runs.by_ref().take_while(|run| run.start < code.end);
        ensure!(inside.all(|run| !run.is_copy && run.origin == source), "the map gives an expansion two origins");
        let old = self.old_step(source).context("the original does not decode")?;
        let next = source + old.len.into();
        let first = self.expanded.len();
        let is_leaf = old.op == Op::Call && self.callee_in_place(code.clone(), &old)?;
        if !is_leaf {
            self.expanded.splice(first.., [[code.start, source]]);
        }
        if old.op != Op::Call && self.tested_target(code.clone(), source)? == Tested::Jump {
            return Ok(source);
        }
        self.keeps_return_pad(source, next, code.end)?;
        Ok(next)
    }

    /// The code does what the callee does, and neither can see that no call was made. Says whether the callee is a
    /// leaf, and not a stub that goes on elsewhere.
    fn callee_in_place(&mut self, code: Range<Addr>, call: &Step) -> Result<bool> {
        let Subject { original, output, reader, .. } = self.subject;
        let entry = self.settle_old(call.target, true).context("the callee is an endless loop")?;
        let (mut pending, mut seen, mut is_leaf) = (vec![(entry, code.start)], FxHashSet::default(), true);
        while let Some((source, at)) = pending.pop() {
            let source = self.settle_old(source, false).context("the callee has an endless loop")?;
            let at = self.settle_within(&code, at)?;
            if !seen.insert((source, at)) {
                continue;
            }
            let old = self.old_step(source).context("the callee does not decode")?;
            self.verdict.unknown_instructions += u64::from(old.is_unknown);
            let line = if old.is_unknown { Line::default() } else { self.line(original, source)? };
            if at == code.end {
                ensure!(reader.returns_from(call, &line), "it ends where the callee goes on to {source}");
                continue;
            }
            ensure!(
                old.is_unknown || !reader.sees_call(&line),
                "the callee's `{}` at {source} needs a real call",
                line.text.trim()
            );
            let mut new = self.step_within(&code, at, false)?;
            let (old_next, mut is_same) = (source + old.len.into(), self.is_same(source, &old, at, &new));
            if old.stops && !is_same {
                let call = self.line(output, at)?;
                is_same = reader.capabilities().plt_bypass.is_some_and(|it| it.calls_for_jump(&line, &call))
                    && call.end() == code.end;
                if is_same {
                    is_leaf = false;
                    continue;
                }
            } else if !is_same {
                new = self.step_within(&code, at, true)?;
                is_same = self.is_same(source, &old, at, &new);
            }
            self.expanded.push([at, source]);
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
        Ok(is_leaf)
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
