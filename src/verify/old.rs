//! Accounts for every byte of the original's memory that has changed.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::Subject;
use super::flow::Checker;
use super::map::holding;
use crate::arch::verify::Op;
use crate::base::Addr;

/// How many bytes are compared at once while looking for a difference.
const STRIDE: usize = 32;

/// Bytes of the original, and where they are in the output.
pub struct Stretch {
    pub old: Range<Addr>,
    pub new: Addr,
}

fn first_difference(old: &[u8], new: &[u8]) -> Option<usize> {
    let start = STRIDE * old.chunks(STRIDE).zip(new.chunks(STRIDE)).position(|(old, new)| old != new)?;
    Some(start + old[start..].iter().zip(&new[start..]).position(|(old, new)| old != new)?)
}

impl Checker<'_> {
    /// A jump written over old code must do what that code did.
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

    /// Finds the reason why the original's byte at `at`, now `slide` bytes further on, has changed. Gives the end
    /// of what that reason covers.
    fn explain(&mut self, at: Addr, slide: u64) -> Result<Addr> {
        let Subject { original, output, map, .. } = self.subject;
        if let Some(port) = holding(&map.ports, at) {
            return Ok(port.end);
        }
        let Some(field) = holding(&map.fields, at) else {
            let Some(end) = self.pointer_over(at, slide).or_else(|| self.subject.bound_relocation_over(at, slide))
            else {
                let [old, new] = [original.word(at, 1), output.word(at + slide, 1)].map(Option::unwrap_or_default);
                bail!("the byte {old:#04x} has become {new:#04x}, and nothing accounts for that");
            };
            return Ok(end);
        };
        // Nothing can run the rest of an instruction whose start has been overwritten.
        if holding(&map.ports, field.start).is_some() {
            return Ok(field.end);
        }
        let (start, len) = (field.start, (field.end - field.start) as u8);
        if self.is_pointer(start, len, slide) {
            return Ok(field.end);
        }
        let old = self.old_step(start).context("the original does not decode")?;
        let new = self.decoder.step(output.from(start), start).context("it does not decode")?;
        // A pair that forms an address may have started with a no-op.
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

    /// The end of a redirected pointer that holds this byte.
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
        // Tracers keep lists of the no-ops that they patch.
        map.keeps_pointer(old, new)
            || (self.run_at(new).is_some_and(|run| run.is_copy && run.origin_of(new) == old)
                && self.old_step(old).is_some_and(|step| step.is_transparent()))
    }
}
