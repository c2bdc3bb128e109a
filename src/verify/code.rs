//! Compares each instruction of new code, and its successors, with the original.

use anyhow::{Context, Result, bail, ensure};

use super::Subject;
use super::file::word;
use super::flow::Checker;
use super::map::{Fragment, Run};
use super::tables::Widened;
use crate::arch::verify::{Op, Step};
use crate::base::Addr;

/// How far a fragment has been checked.
pub struct Cursor<'a> {
    pub fragment: &'a Fragment,
    pub at: Addr,
    /// Where the original goes on, if control falls through to `at`.
    pub expected: Option<Addr>,
    pub widened: Option<Widened<'a>>,
}

impl<'a> Checker<'a> {
    pub fn fragment(&mut self, fragment: &'a Fragment) -> Result<()> {
        let subject = self.subject;
        let mut cursor = Cursor { fragment, at: fragment.code.start, expected: None, widened: None };
        for &run in &subject.map.runs[fragment.runs.clone()] {
            while cursor.at < run.end() {
                let at = cursor.at;
                self.advance(&mut cursor, run).with_context(|| subject.place(at))?;
            }
        }
        let last = || subject.place(fragment.code.end.offset(-1));
        ensure!(cursor.expected.is_none() && cursor.widened.is_none(), "{}: control runs off the end", last());
        Ok(())
    }

    fn advance(&mut self, cursor: &mut Cursor<'a>, run: Run) -> Result<()> {
        let Subject { original, output, checked, .. } = self.subject;
        let (at, origin) = (cursor.at, run.origin_of(cursor.at));
        let replacement = if run.is_copy { None } else { self.subject.map.replacement_holding(at) };
        let step = self.new_step(at, Some(run));
        let falls_through = cursor.expected.is_some();
        if let Some(old) = cursor.expected.take()
            && (old != origin || step.is_some_and(|step| step.is_transparent()))
        {
            self.edge(old, at)?;
            self.keeps_go_frame(cursor.fragment.function, old, origin)?;
        }
        if let Some(code) = replacement {
            let is_in_place = code.start == at && code.end <= cursor.fragment.code.end && cursor.widened.is_none();
            ensure!(is_in_place, "the map misplaces a replacement");
            cursor.at = code.end;
            if self.subject.map.starts_replacement(at) {
                checked.insert(at);
                cursor.expected = self.replacement(code, origin)?;
            } else {
                // It is checked when the replacement is followed from its start, so nothing else may lead here.
                ensure!(!falls_through, "control runs into the middle of a replacement");
            }
            return Ok(());
        }
        // Nothing may lead to a trap that was added, so it is not counted among the checked.
        if !run.is_copy
            && !falls_through
            && output.from(at)[..(run.end() - at) as usize].iter().all(|&byte| byte == self.subject.reader.filler())
        {
            cursor.at = run.end();
            return Ok(());
        }
        let Some(new) = step else { return self.undecodable(cursor, run) };
        let len = usize::from(new.len);
        cursor.at = at + new.len.into();
        if new.is_transparent() {
            return if new.op == Op::Jump { self.jump(origin, new.target) } else { Ok(()) };
        }
        checked.insert(at);
        self.verdict.instructions += 1;
        self.verdict.unknown_instructions += u64::from(new.is_unknown);
        if new.op == Op::Plain && cursor.widened.is_none() && original.from(origin).starts_with(&output.from(at)[..len])
        {
            cursor.expected = (!new.stops).then(|| origin + new.len.into());
            return Ok(());
        }

        // The instruction may have been behind a no-op, or in a linker's patch.
        let source = self.settle_old(origin, false).context("the original is an endless loop")?;
        let old = self.old_step(source).context("the original does not decode")?;
        if !run.is_copy && old.op == Op::Plain && (cursor.widened.is_some() || !self.is_same(source, &old, at, &new)) {
            return self.table_access(cursor, at, source, &old);
        }
        ensure!(!new.stops || cursor.widened.is_none(), "it uses a widened table entry as if that were narrow");
        cursor.expected = self.compare(source, &old, at, &new)?;
        let Some(next) = cursor.expected.filter(|_| new.op == Op::Call) else { return Ok(()) };
        self.keeps_return_pad(source, next, cursor.at)
    }

    /// longjmp returns by an indirect jump. A pad beyond the function's end is the next function's.
    pub fn keeps_return_pad(&mut self, source: Addr, next: Addr, new: Addr) -> Result<()> {
        self.keeps_pad(next, new).or_else(|error| {
            let is_inside = self.subject.frames[0].before(source).is_some_and(|it| it.code.contains(&next));
            if is_inside { Err(error) } else { Ok(()) }
        })
    }

    /// With no length to go by, nothing more is known until the next run.
    fn undecodable(&mut self, cursor: &mut Cursor<'a>, run: Run) -> Result<()> {
        ensure!(run.is_copy && self.old_step(run.origin_of(cursor.at)).is_none(), "it does not decode");
        (cursor.at.0..run.end().0).for_each(|address| self.subject.checked.insert(Addr(address)));
        self.verdict.unchecked_bytes += run.end() - cursor.at;
        cursor.at = run.end();
        Ok(())
    }

    /// An added jump leads to its origin, or is one side of the branch there.
    fn jump(&mut self, origin: Addr, target: Addr) -> Result<()> {
        match self.old_step(origin) {
            Some(old @ Step { op: Op::Branch { .. }, .. }) => {
                let sides = [origin + old.len.into(), old.target];
                if sides.into_iter().any(|side| self.edge(side, target).is_ok()) {
                    return Ok(());
                }
                self.edge(origin, target)
            }
            _ => self.edge(origin, target),
        }
    }

    /// Checks that the output's step at `at` does what the original's at `source` does. Gives the address in the
    /// original that the output's next instruction must stand for, unless control stops.
    pub fn compare(&mut self, source: Addr, old: &Step, at: Addr, new: &Step) -> Result<Option<Addr>> {
        if !self.is_same(source, old, at, new) {
            return Err(self.difference(source, at));
        }
        let (mut next, mut target) = (source + old.len.into(), old.target);
        match new.op {
            Op::Branch { .. } | Op::Call | Op::Jump => {
                if old.op != new.op {
                    (next, target) = (target, next);
                }
                self.edge(target, new.target)?;
            }
            Op::Address | Op::Memory if target == new.target => self.still_there(source, old)?,
            Op::Address if self.subject.map.keeps_pointer(target, new.target) => {}
            Op::Address | Op::Memory => {
                bail!("its operand yields {}, but the original's yields {target}", new.target)
            }
            _ => {}
        }
        Ok((!new.stops && new.op != Op::Jump).then_some(next))
    }

    pub fn difference(&mut self, source: Addr, at: Addr) -> anyhow::Error {
        let new = self.decoder.quote(self.subject.output.from(at), at);
        anyhow::anyhow!(
            "it is {new}, but the original is {}",
            self.decoder.quote(self.subject.original.from(source), source)
        )
    }

    /// Whether two steps agree in all but their targets.
    pub fn is_same(&self, source: Addr, old: &Step, at: Addr, new: &Step) -> bool {
        let are_branches = matches!((old.op, new.op), (Op::Branch { .. }, Op::Branch { .. }));
        if !(old.op == new.op || are_branches) || (old.shape, old.field) != (new.shape, new.field) {
            return false;
        } else if new.op != Op::Plain && new.field.is_none() {
            return true;
        }
        let before = &self.subject.original.from(source)[..old.len.into()];
        let after = &self.subject.output.from(at)[..new.len.into()];
        if before.len() != after.len() {
            return false;
        }
        // What follows a displacement is an immediate, and an immediate may be a pointer.
        let (head, tail) = new.field.map_or((0, 0), |field| (usize::from(field), usize::from(field) + 4));
        let is_pointer = |start: usize, width: usize| {
            let [old, new] = [before, after].map(|bytes| bytes.get(start..start + width).map(|it| Addr(word(it))));
            old.zip(new).is_some_and(|(old, new)| self.subject.map.keeps_pointer(old, new))
                && before[tail..start] == after[tail..start]
                && before[start + width..] == after[start + width..]
        };
        let has_pointer = || (tail.max(1)..before.len()).any(|start| is_pointer(start, 4) || is_pointer(start, 8));
        before[..head] == after[..head] && (before[tail..] == after[tail..] || has_pointer())
    }
}
