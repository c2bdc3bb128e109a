//! Follows traces through the original program.
//!
//! In a binary that was not optimized, a trace is one jump and one straight run, and needs only checking. In an
//! optimized one it crosses pieces of code that were copied from all over the original. Where one piece gives way to
//! the next, the original took a path that the optimizer inverted, shortened or removed: a branch, a jump to what now
//! follows, the call of a function that is now inlined. That path is short and holds nothing but transfers and no-ops,
//! so a small search of the original finds it. Nothing here knows which pass made the change.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::bat::Translation;
use super::original::{Original, is_transfer};
use super::tally::{End, Source, Trace};
use crate::base::Addr;
use crate::format::fdata::Counts;
use crate::ir::{Insn, Kind};

/// The most transfers that the search passes through.
const SEARCH_DEPTH: u32 = 5;
/// The most no-ops in a row that it passes over.
const PADDING_LIMIT: usize = 64;
/// No straight run crosses more pieces of code than this.
const PIECE_LIMIT: usize = 4096;

/// A part of a path through the original.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Step {
    /// A taken jump or a call. `None` is outside the binary.
    Transfer(Option<Addr>, Option<Addr>),
    /// From one instruction on to a later one.
    Run(Addr, Addr),
}

#[derive(Default)]
pub struct Flow {
    pub steps: FxHashMap<Step, Counts>,
    /// The sum of the counts of the traces that do not fit the code.
    pub mismatched: u64,
}

/// Where a search must arrive.
#[derive(Clone, Copy)]
struct Goal {
    /// What the sampled address stands for. `None` is outside the binary.
    origin: Option<Addr>,
    /// The same as `origin`, except at an entry point whose first instructions were left out of the copy. There it is
    /// the original entry point.
    entry_point: Option<Addr>,
}

struct Walker<'a, 'b> {
    original: &'a Original<'b>,
    map: &'a Translation,
    path: Vec<Step>,
    /// Where the latest call of `bridge` began its search.
    bridge_start: Addr,
    flow: Flow,
}

pub fn follow(original: &Original<'_>, map: &Translation, traces: &FxHashMap<Trace, Counts>) -> Flow {
    let walker = || Walker { original, map, path: Vec::new(), bridge_start: Addr(0), flow: Flow::default() };
    let walkers = traces.par_iter().fold(walker, |mut walker, (&trace, &counts)| {
        walker.trace(trace, counts);
        walker
    });
    walkers.map(|walker| walker.flow).reduce(Flow::default, |mut sum, more| {
        more.steps.into_iter().for_each(|(step, counts)| *sum.steps.entry(step).or_default() += counts);
        Flow { mismatched: sum.mismatched.saturating_add(more.mismatched), ..sum }
    })
}

impl Walker<'_, '_> {
    fn trace(&mut self, Trace { from, to, end }: Trace, counts: Counts) {
        let branch_fits = self.attempt(|walker| walker.branch(from, to));
        self.commit(counts);
        let run_fits = match (to, end) {
            (Some(start), End::At(end)) => self.attempt(|walker| walker.run(start, end)),
            (Some(start), End::Earliest) => {
                let start = self.map.origin(start);
                if let Some(end) = self.original.next_transfer(start) {
                    self.straight(start, end.addr);
                }
                true
            }
            _ => true,
        };
        self.commit(Counts { mispredicted: 0, ..counts });
        if !(branch_fits && run_fits) {
            self.flow.mismatched = self.flow.mismatched.saturating_add(counts.count);
        }
    }

    /// Leaves the path as it was if `walk` fails.
    fn attempt(&mut self, walk: impl FnOnce(&mut Self) -> bool) -> bool {
        let length = self.path.len();
        let fits = walk(self);
        if !fits {
            self.path.truncate(length);
        }
        fits
    }

    /// Adds the counts to each step of the path, and clears the path. Mispredictions belong to the first step only.
    fn commit(&mut self, mut counts: Counts) {
        for step in self.path.drain(..) {
            *self.flow.steps.entry(step).or_default() += counts;
            counts.mispredicted = 0;
        }
    }

    fn goal(&self, sampled: Option<Addr>) -> Goal {
        Goal { origin: sampled.map(|at| self.map.origin(at)), entry_point: sampled.map(|at| self.map.entry_point(at)) }
    }

    fn branch(&mut self, from: Source, to: Option<Addr>) -> bool {
        let goal = self.goal(to);
        let from = match from {
            Source::At(from) => from,
            Source::Untold => return true,
            Source::Return => {
                self.returned(to);
                return true;
            }
            Source::Outside => return self.returned(to) || self.enter(None, goal),
        };
        let origin = self.map.origin(from);
        let insn = self.original.notable_at(origin);
        let is_unmoved = !self.map.covers(from) && to.is_none_or(|to| !self.map.covers(to));
        match insn {
            _ if self.original.function_at(origin).is_none() => self.returned(to) || self.enter(None, goal),
            // A jump that the optimizer added just before a return maps to that return's address too, so only a copied
            // return counts as one.
            Some(Insn { kind: Kind::Return, .. }) if self.map.piece(from).copied => {
                self.returned(to);
                true
            }
            _ if is_unmoved => self.enter(Some(from), goal),
            _ => self.bridge(insn.map_or(origin, |insn| insn.addr), goal),
        }
    }

    /// Carries on from the call before a sampled address, if there is one. Profiles do not list returns themselves.
    fn returned(&mut self, to: Option<Addr>) -> bool {
        let goal = self.goal(to);
        let before = to.filter(|_| !goal.entry_point.is_some_and(|at| self.original.is_entry(at)));
        let call = before.and_then(|to| self.original.notable_at(self.map.origin(to.offset(-1))));
        let Some(call) = call.filter(Insn::is_call) else { return false };
        self.attempt(|walker| {
            walker.straight(call.addr, call.end()) && walker.search(call.end(), goal, SEARCH_DEPTH, false)
        })
    }

    /// Records a transfer whose target the code does not show, such as an indirect one.
    fn enter(&mut self, from: Option<Addr>, goal: Goal) -> bool {
        self.path.push(Step::Transfer(from, goal.entry_point));
        if let Some(entry_point) = goal.entry_point {
            self.search(entry_point, goal, SEARCH_DEPTH, false);
        }
        true
    }

    /// Follows sampled code from `at` to the instruction at `end`.
    fn run(&mut self, mut at: Addr, end: Addr) -> bool {
        if at > end {
            return false;
        }
        for _ in 0..PIECE_LIMIT {
            let piece = self.map.piece(at);
            if end - at < piece.len {
                return !piece.copied || self.straight(piece.origin, piece.origin + (end - at));
            }
            let mut reached = piece.origin;
            if piece.copied {
                reached = piece.origin + piece.len;
                // A branch that ends a piece may have been inverted.
                let last = self.original.notable_at(reached.offset(-1)).filter(|last| last.kind == Kind::Branch);
                reached = last.map_or(reached, |last| last.addr.max(piece.origin));
                if !self.straight(piece.origin, reached) {
                    return false;
                }
            }
            at = at + piece.len;
            if !self.bridge(reached, self.goal(Some(at))) {
                return false;
            }
        }
        false
    }

    fn straight(&mut self, from: Addr, to: Addr) -> bool {
        let fits = from == to || self.original.runs_straight(from, to);
        if fits && from != to {
            self.path.push(Step::Run(from, to));
        }
        fits
    }

    /// Finds the original's path from `at` to the goal. One that the code spells out is preferred to a guess.
    fn bridge(&mut self, at: Addr, goal: Goal) -> bool {
        self.bridge_start = at;
        (1..=SEARCH_DEPTH).any(|depth| self.search(at, goal, depth, false))
            || (1..=SEARCH_DEPTH).any(|depth| self.search(at, goal, depth, true))
            // A pass has dropped instructions that were of no use.
            || goal.origin.is_some_and(|goal| {
                self.original.next_transfer(at).is_none_or(|next| goal <= next.addr) && self.straight(at, goal)
            })
    }

    fn search(&mut self, start: Addr, goal: Goal, depth: u32, may_guess: bool) -> bool {
        self.attempt(|walker| {
            let mut at = start;
            for _ in 0..PADDING_LIMIT {
                if Some(at) == goal.origin {
                    return walker.straight(start, at);
                }
                let Some(insn) = walker.original.notable_at(at) else { break };
                if is_transfer(&insn) {
                    return depth > 0 && walker.straight(start, at) && walker.pass(insn, goal, depth - 1, may_guess);
                }
                at = insn.end();
            }
            false
        })
    }

    /// Searches on through each way out of a transfer.
    fn pass(&mut self, insn: Insn, goal: Goal, depth: u32, may_guess: bool) -> bool {
        let taken = Step::Transfer(Some(insn.addr), Some(insn.target));
        let through = |walker: &mut Self, steps: &[Step], next| {
            walker.attempt(|walker| {
                walker.path.extend_from_slice(steps);
                walker.search(next, goal, depth, may_guess)
            })
        };
        let onward = Step::Run(insn.addr, insn.end());
        // Code that stands for a call, and goes on to what follows it, holds the callee.
        let is_inlined = insn.kind == Kind::Call && insn.addr == self.bridge_start;
        if (insn.is_direct() && through(self, &[taken], insn.target))
            || (insn.kind == Kind::Branch && through(self, &[onward], insn.end()))
            || (is_inlined && through(self, &[taken, onward], insn.end()))
        {
            return true;
        }
        let function_at = |address| self.original.function_at(address);
        match insn.kind {
            _ if !may_guess => false,
            Kind::IndirectJump | Kind::IndirectCall => self.enter(Some(insn.addr), goal),
            // The new code went on without returning, so this return's function has been inlined.
            Kind::Return => {
                let call = goal.origin.and_then(|at| self.original.notable_at(at.offset(-1))).filter(Insn::is_call);
                if let Some(call) = call {
                    self.straight(call.addr, call.end());
                }
                true
            }
            // The function that it names has been folded into another, or was a PLT entry that is now bypassed.
            _ => {
                let is_replaced = function_at(insn.target) != function_at(insn.addr)
                    && self.original.is_entry(insn.target)
                    && goal.entry_point.is_none_or(|at| self.original.is_entry(at));
                if is_replaced {
                    self.path.push(taken);
                }
                is_replaced
            }
        }
    }
}
