//! Decides whether an address in the output means the same as one in the original.
//!
//! Rewriting adds and removes jumps and no-ops, so both sides are first followed to an instruction that does
//! something. The map says which original instruction the output's stands for, and the two must be the same one.
//! That claim is itself checked for every instruction of new code, with the same question about each successor, so
//! by induction the two programs do the same things in the same order.

use anyhow::{Result, bail, ensure};

use super::decode::Decoder;
use super::map::{Fragment, Run, holding};
use super::reuse::NOWHERE;
use super::{Subject, Verdict, go};
use crate::arch::verify::{Op, Step};
use crate::base::Addr;

/// A longer chain of jumps is taken for an endless loop.
pub const MOST_JUMPS: u32 = 1 << 12;
/// How many branches in a row may have been dropped.
const MOST_DROPPED: u32 = 8;
const LONGEST_VENEER: usize = 4;

/// One thread's view of the two files.
pub struct Checker<'a> {
    pub subject: &'a Subject<'a>,
    pub decoder: Decoder<'a>,
    /// The last one looked at. Most branches stay within their own.
    fragment: Option<&'a Fragment>,
    pub verdict: Verdict,
    /// Instructions of replacements, each with the one of the original whose source line it should have.
    pub replaced: Vec<[Addr; 2]>,
    /// Those of the last Go function looked at, in the original.
    pub stack_depths: Option<go::Table>,
}

impl<'a> Checker<'a> {
    pub fn new(subject: &'a Subject<'a>, decoder: Decoder<'a>) -> Self {
        Self { subject, decoder, fragment: None, verdict: Verdict::default(), replaced: Vec::new(), stack_depths: None }
    }

    pub fn run_at(&mut self, address: Addr) -> Option<Run> {
        let map = &self.subject.map;
        let known = self.fragment.filter(|it| it.code.contains(&address));
        let fragment = known.or_else(|| map.span().contains(&address).then(|| map.fragment_at(address))?)?;
        self.fragment = Some(fragment);
        Some(map.run_in(fragment, address))
    }

    pub fn old_step(&mut self, address: Addr) -> Option<Step> {
        self.decoder.step(self.subject.original.from(address), address)
    }

    /// Instructions combine only within a run, and into far forms only where code was not copied.
    pub fn new_step(&mut self, address: Addr, run: Option<Run>) -> Option<Step> {
        let bytes = self.subject.output.from(address);
        match run {
            Some(run) if run.is_copy => self.decoder.step(bytes.get(..(run.end() - address) as usize)?, address),
            Some(run) => self.decoder.far_step(bytes.get(..(run.end() - address) as usize)?, address),
            None => self.decoder.far_step(bytes, address),
        }
    }

    /// The first instruction of the original from here on that does something, unless it loops for ever before one.
    pub fn settle_old(&mut self, mut address: Addr, through_veneers: bool) -> Option<Addr> {
        let Subject { original, reader, own_functions, .. } = self.subject;
        let mut jumps = 0;
        let veneers = reader.capabilities().veneers.filter(|_| through_veneers);
        while jumps < MOST_JUMPS {
            let bytes = original.from(address);
            let step = if through_veneers { self.decoder.far_step(bytes, address) } else { self.old_step(address) };
            if let Some(own) =
                step.and_then(|step| own_functions.destination(address, &step)).filter(|_| through_veneers)
            {
                (address, jumps) = (own, jumps + 1);
                continue;
            }
            match step {
                Some(Step { op: Op::Nop | Op::Pad, len, .. }) => address = address + len.into(),
                Some(Step { op: Op::Jump, target, .. }) => (address, jumps) = (target, jumps + 1),
                Some(step) if veneers.is_some_and(|it| it.may_start_veneer(&step)) => {
                    let lines = self.decoder.lines(bytes, address, LONGEST_VENEER);
                    let Some(target) = veneers?.veneer(&lines, &|at| original.word(at, 8)) else {
                        return Some(address);
                    };
                    (address, jumps) = (target, jumps + 1);
                }
                _ => return Some(address),
            }
        }
        None
    }

    /// The same in the output, with the run that holds the instruction if it is new.
    pub fn settle_new(&mut self, mut address: Addr) -> Result<Option<(Addr, Option<Run>)>> {
        let mut jumps = 0;
        while jumps < MOST_JUMPS {
            let run = self.run_at(address);
            if run.is_none()
                && let Some(port) = holding(&self.subject.map.ports, address).filter(|port| port.start != address)
            {
                bail!("control reaches {address}, inside the jump that was written at {}", port.start);
            }
            if run.is_none() && self.subject.map.reuse.holds(address) {
                ensure!(
                    self.subject.map.reuse.trap == Some(address),
                    "control reaches {address}, which has been overwritten"
                );
                return Ok(Some((NOWHERE, None)));
            }
            if run.is_some_and(|run| !run.is_copy) && self.subject.map.starts_replacement(address) {
                return Ok(Some((address, run)));
            }
            match self.new_step(address, run) {
                Some(Step { op: Op::Nop | Op::Pad, len, .. }) => address = address + len.into(),
                Some(Step { op: Op::Jump, target, .. }) => (address, jumps) = (target, jumps + 1),
                _ => return Ok(Some((address, run))),
            }
        }
        Ok(None)
    }

    /// Going to `new` in the output must do what going to `old` does in the original.
    pub fn edge(&mut self, old: Addr, new: Addr) -> Result<()> {
        // Most edges are calls, and each entry point is checked once for all of them.
        if self.fragment.is_none_or(|it| !it.code.contains(&new)) && self.subject.map.is_entry_point(old, new) {
            return Ok(());
        }
        self.follow(old, new)
    }

    /// The original's instruction that going to this address of the output comes to, unless it loops for ever first.
    pub fn stands_for(&mut self, new: Addr) -> Result<Option<Addr>> {
        Ok(self.settle_new(new)?.map(|(address, run)| {
            run.map_or(address, |run| {
                self.subject.reached.insert(address);
                run.origin_of(address)
            })
        }))
    }

    /// Whether the original comes from `old` to `meant`, whichever way any branches on the way go.
    fn comes_to(&mut self, old: Addr, meant: Option<Addr>, branches: u32) -> bool {
        if meant == Some(old)
            || self.is_equivalent(meant, Some(old))
            || (meant == Some(NOWHERE) && self.is_dead_end(old))
        {
            return true;
        }
        let Some(at) = self.settle_old(old, true).filter(|_| branches > 0) else { return false };
        let Some(Step { op: Op::Branch { .. }, has_effect: false, target, len, .. }) = self.old_step(at) else {
            return false;
        };
        [target, at + len.into()].into_iter().all(|side| self.comes_to(side, meant, branches - 1))
    }

    fn follow(&mut self, old: Addr, new: Addr) -> Result<()> {
        let meant = self.stands_for(new)?;
        if self.comes_to(old, meant, MOST_DROPPED) {
            return Ok(());
        }
        match meant {
            Some(meant) => bail!("control goes to {new}, which stands for {meant}, but the original goes to {old}"),
            None => bail!("control goes to {new} and loops for ever, but the original goes to {old}"),
        }
    }

    /// The same for an indirect transfer, which may need a landing pad.
    pub fn landing(&mut self, old: Addr, new: Addr) -> Result<()> {
        self.follow(old, new)?;
        self.keeps_pad(old, new)
    }

    pub fn keeps_pad(&mut self, old: Addr, new: Addr) -> Result<()> {
        let Subject { original, output, .. } = self.subject;
        if let Some(pad) = self.decoder.single(original.from(old), old).filter(|step| step.op == Op::Pad) {
            let is_kept = output.from(new).starts_with(&original.from(old)[..pad.len.into()]);
            ensure!(is_kept, "{new} lacks the landing-pad instruction that {old} has");
        }
        Ok(())
    }
}
