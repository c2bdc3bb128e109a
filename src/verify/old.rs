//! Accounts for every byte of the original's memory that differs in the output. Each must be part of a port, of a
//! redirected instruction or of a redirected pointer.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::Subject;
use super::flow::Checker;
use super::map::holding;
use crate::arch::verify::Op;
use crate::base::Addr;

/// How many bytes are compared at once while looking for a difference.
const STRIDE: usize = 32;

/// A range of the original's bytes, and the address at which it starts in the output.
pub struct Stretch {
    pub old: Range<Addr>,
    pub new: Addr,
}

fn first_difference(old: &[u8], new: &[u8]) -> Option<usize> {
    let start = STRIDE * old.chunks(STRIDE).zip(new.chunks(STRIDE)).position(|(old, new)| old != new)?;
    Some(start + old[start..].iter().zip(&new[start..]).position(|(old, new)| old != new)?)
}

impl Checker<'_> {
    /// Checks that a port is a jump, and that it leads to the equivalent of the code that it overwrote.
    pub fn port(&mut self, port: &Range<Addr>) -> Result<()> {
        let place = || format!("{}, the patch at {}", self.subject.original.describe(port.start), port.start);
        let jump =
            self.new_step(port.start, None).filter(|it| it.op == Op::Jump && port.start + it.len.into() == port.end);
        let jump = jump.with_context(|| format!("{} is not a jump", place()))?;
        self.edge(port.start, jump.target).with_context(place)
    }

    pub fn stretch(&mut self, stretch: &Stretch) -> Result<()> {
        let Subject { original, output, .. } = self.subject;
        let (start, len) = (stretch.old.start, stretch.old.end - stretch.old.start);
        let both = original.read(stretch.old.clone()).zip(output.read(stretch.new..stretch.new + len));
        let (old, new) = both.with_context(|| format!("the bytes at {start} are not loaded"))?;
        let mut done = 0;
        while let Some(offset) = old.get(done..).and_then(|rest| first_difference(rest, &new[done..])) {
            let at = start + (done + offset) as u64;
            let end = self.explain(at, stretch.new - start);
            done = (end.with_context(|| format!("{}, at {at}", original.describe(at)))? - start) as usize;
        }
        Ok(())
    }

    /// Finds the reason why the original's byte at `at` has changed, and returns the end of the bytes that the reason
    /// covers. `slide` is how far the byte's section has moved.
    fn explain(&mut self, at: Addr, slide: u64) -> Result<Addr> {
        let Subject { original, output, map, .. } = self.subject;
        if let Some(port) = holding(&map.ports, at) {
            return Ok(port.end);
        }
        let Some(field) = holding(&map.fields, at) else {
            let end = self.pointer_over(at, slide).or_else(|| self.subject.bound_relocation_over(at, slide));
            let Some(end) = end.or_else(|| self.subject.go_data_over(at)) else {
                let [old, new] = [original.word(at, 1), output.word(at + slide, 1)].map(Option::unwrap_or_default);
                bail!("the byte {old:#04x} has become {new:#04x}, and nothing accounts for that");
            };
            return Ok(end);
        };
        // If a port covers the start of this instruction, the rest of it can never run.
        if holding(&map.ports, field.start).is_some() {
            return Ok(field.end);
        }
        let (start, len) = (field.start, (field.end - field.start) as u8);
        if self.is_pointer(start, len, slide) {
            return Ok(field.end);
        }
        let old = self.old_step(start).context("the original does not decode")?;
        let new = self.decoder.step(output.from(start), start).context("it does not decode")?;
        // A linker may have relaxed a pair that forms an address to a no-op and one instruction.
        let source = if old.op == Op::Nop { start + old.len.into() } else { start };
        let old = self.old_step(source).context("the original does not decode")?;
        let next = self.compare(source, &old, start, &new)?;
        let ends = [source + old.len.into(), start + new.len.into(), next.unwrap_or(field.end)];
        ensure!(
            ends == [field.end; 3] && !matches!(new.op, Op::Nop | Op::Pad),
            "the patch changes the next instruction"
        );
        Ok(field.end)
    }

    /// The end of a validly redirected pointer that contains the byte at `at`, if there is one.
    fn pointer_over(&mut self, at: Addr, slide: u64) -> Option<Addr> {
        let words =
            [8, 4].into_iter().flat_map(|width| (0..width).map(move |back| (at.offset(-i64::from(back)), width)));
        words
            .into_iter()
            .find(|&(start, width)| self.is_pointer(start, width, slide))
            .map(|(at, width)| at + width.into())
    }

    fn is_pointer(&mut self, at: Addr, width: u8, slide: u64) -> bool {
        let Subject { original, output, map, .. } = self.subject;
        let words = original.word(at, width).zip(output.word(at + slide, width)).filter(|_| matches!(width, 4 | 8));
        let Some((old, new)) = words.map(|(old, new)| (Addr(old), Addr(new))) else { return false };
        // Besides entry points, a pointer may follow a no-op to its copy: tracers keep lists of the no-ops that they
        // patch.
        map.keeps_pointer(old, new)
            || (self.run_at(new).is_some_and(|run| run.is_copy && run.origin_of(new) == old)
                && self.old_step(old).is_some_and(|step| step.is_transparent()))
    }
}
