//! Checks identical-code folding: that two functions of the original which now share one copy really behave alike.
//!
//! The two are walked together, instruction by instruction. Where they call two different functions that the map also
//! claims to be identical, that claim is assumed, since it gets the same check in its turn.

use anyhow::{Context, Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Subject;
use super::flow::Checker;
use super::unwind::EvaluatedFde;
use crate::arch::verify::Op;
use crate::base::Addr;

/// A union-find forest over addresses of the original. Code at two addresses in one class is claimed to behave alike.
#[derive(Default)]
pub struct Classes(FxHashMap<Addr, Addr>);

impl Classes {
    fn root(&self, address: Addr) -> Addr {
        std::iter::successors(Some(address), |address| self.0.get(address).copied()).last().unwrap_or(address)
    }
}

impl<'a> Checker<'a> {
    /// Whether two addresses of the original lead to the same instruction, or to two that the map claims to be
    /// identical.
    pub fn is_equivalent(&mut self, a: Option<Addr>, b: Option<Addr>) -> bool {
        let [a, b] = [a, b].map(|address| self.settle_old(address?, true));
        let subject = self.subject;
        a == b || {
            let classes = subject.classes.get_or_init(|| self.classes());
            a.map(|it| classes.root(it)) == b.map(|it| classes.root(it))
        }
    }

    fn classes(&mut self) -> Classes {
        let mut classes = Classes::default();
        for &pair in &self.subject.map.folds {
            if let [Some(duplicate), Some(kept)] = pair.map(|it| self.settle_old(it, true).map(|it| classes.root(it)))
                && duplicate != kept
            {
                classes.0.insert(duplicate, kept);
            }
        }
        classes
    }

    pub fn fold(&mut self, pair: [Addr; 2]) -> Result<()> {
        let [duplicate, kept] = pair.map(|it| move |subject: &Subject<'_>| subject.original.describe(it));
        self.walk_in_step(pair)
            .with_context(|| format!("{}, which shares the code {}", duplicate(self.subject), kept(self.subject)))
    }

    fn walk_in_step(&mut self, entries: [Addr; 2]) -> Result<()> {
        let original = &self.subject.original;
        let (mut pending, mut seen, mut frames) =
            (vec![entries], FxHashSet::default(), [None::<EvaluatedFde<'a>>, None]);
        while let Some(pair) = pending.pop() {
            let [a, b] = match pair.map(|it| self.settle_old(it, true)) {
                [a, b] if a == b => continue,
                [a, b] => a.zip(b).context("only one of them loops for ever")?.into(),
            };
            if !seen.insert([a, b]) {
                continue;
            }
            let [x, y] = [a, b].map(|it| self.old_step(it).with_context(|| format!("{it} does not decode")));
            let (x, y) = (x?, y?);
            let [before, after] = [(a, &x), (b, &y)].map(|(at, step)| {
                let mut bytes = original.from(at)[..step.len.into()].to_vec();
                if let Some(field) = step.field {
                    bytes[field.into()..][..4].fill(0);
                }
                Some(bytes).filter(|_| step.op == Op::Plain || step.field.is_some())
            });
            let is_same = (x.op, x.shape, before) == (y.op, y.shape, after)
                && match x.op {
                    Op::Call => self.is_equivalent(Some(x.target), Some(y.target)),
                    Op::Branch { .. } => true,
                    _ => x.target_of() == y.target_of(),
                };
            ensure!(is_same, "they differ at {a} and {b}");
            let ends = self.same_state([a, b], &mut frames, &mut pending)?;
            let next = [a + x.len.into(), b + y.len.into()];
            if matches!(x.op, Op::Branch { .. }) {
                pending.push([x.target, y.target]);
            }
            // A call that is the last instruction under its FDE is assumed never to return.
            let stops = x.stops || (x.op == Op::Call && ends == Some(next));
            if !stops {
                pending.push(next);
            }
        }
        Ok(())
    }
}
