//! Which direct calls must be followed by a check.
//!
//! A call needs one if code that is not instrumented may return from it: the callee itself, or one that it reaches by
//! tail calls. That is known only when every unit has been lifted. So the survey's cruder facts decide which calls get
//! room for a check, and placement then fills the room with a check or a no-op. Lifting may pin a function that the
//! survey did not, and then its callers are made again.

use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::sharding::{Sharding, is_ordinary};
use crate::base::{Addr, FuncId, UnitId};
use crate::ir::LinkKind;
use crate::ir::code::{Link, Target};
use crate::optimize::Moved;
use crate::program::Program;
use crate::program::survey::How;

/// How direct calls and jumps reach each function of an instrumented file.
pub struct Callees(Vec<Callee>);

#[derive(Clone, Copy, Default)]
pub struct Callee {
    /// How many bytes of the function's copy they skip.
    pub skip: u8,
    /// Whether a call must be followed by a check.
    pub needs_check: bool,
}

/// A tail call, as its target and the function that makes it. `None` is a target that is no function's entry.
type TailCall = (Option<FuncId>, FuncId);

/// For each function, whether its calls need a check while it is not instrumented.
fn when_uninstrumented(program: Program<'_>) -> Vec<bool> {
    let needs_check = (0..program.functions.len()).into_par_iter().map(FuncId::new).map(|id| {
        let (function, behaviour) = (program.functions.get(id), program.survey.behaviour(id));
        let is_ordinary = function.is_plt() && program.functions.plain_names(program.image, function).any(is_ordinary);
        let reads_what_follows = behaviour.splits_stack || behaviour.reads_return_site;
        !(is_ordinary || behaviour.is_leaf || behaviour.never_returns || reads_what_follows)
    });
    needs_check.collect()
}

/// Makes each function need a check if one that it jumps to does.
fn spread(needs_check: &mut [bool], mut tail_calls: Vec<TailCall>) {
    tail_calls.sort_unstable();
    let to_unknown = tail_calls.iter().filter(|(to, _)| to.is_none_or(|to| needs_check[to.index()]));
    let mut pending: Vec<_> = to_unknown.map(|&(_, from)| from).collect();
    while let Some(id) = pending.pop() {
        if !std::mem::replace(&mut needs_check[id.index()], true) {
            let first = tail_calls.partition_point(|&(to, _)| to < Some(id));
            pending.extend(tail_calls[first..].iter().take_while(|&&(to, _)| to == Some(id)).map(|&(_, from)| from));
        }
    }
}

/// For each function, whether its calls may turn out to need a check, if all the `selected` units can be lifted.
pub(super) fn foresee(program: Program<'_>, selected: &[UnitId]) -> Vec<bool> {
    let (survey, mut needs_check) = (program.survey, when_uninstrumented(program));
    let mut is_decided_by_jumps = vec![false; survey.units.len()];
    for &unit in selected {
        let is_opaque = |&part: &FuncId| survey.pins.of(part).is_some() || survey.behaviour(part).switches;
        let leader = &mut needs_check[survey.units.leader(unit).index()];
        if *leader && !survey.units.parts(unit).iter().any(is_opaque) {
            (*leader, is_decided_by_jumps[unit.index()]) = (false, true);
        }
    }
    let jumps =
        survey.all_references().par_iter().chain(&survey.calls).filter(|it| matches!(it.how, How::Jump | How::Branch));
    let tail_calls = jumps.filter_map(|jump| {
        let unit = program.unit_at(jump.site).filter(|&unit| program.unit_at(jump.target) != Some(unit))?;
        is_decided_by_jumps[unit.index()]
            .then(|| (program.functions.starting_at(jump.target), survey.units.leader(unit)))
    });
    spread(&mut needs_check, tail_calls.collect());
    needs_check
}

impl Callees {
    pub fn new(program: Program<'_>, moved: &[Moved]) -> Self {
        let (mut needs_check, mut skips) = (when_uninstrumented(program), vec![0; program.functions.len()]);
        let mut tail_calls = Vec::new();
        for (unit, checks) in moved.iter().filter_map(|it| Some((it.unit, it.counting.as_ref()?.checks.as_ref()?))) {
            let leader = program.survey.units.leader(unit);
            skips[leader.index()] = checks.skip;
            if let Some(targets) = checks.tail_calls.as_ref().filter(|_| needs_check[leader.index()]) {
                needs_check[leader.index()] = false;
                tail_calls.extend(targets.iter().map(|&target| (program.functions.starting_at(target), leader)));
            }
        }
        spread(&mut needs_check, tail_calls);
        Self(skips.into_iter().zip(needs_check).map(|(skip, needs_check)| Callee { skip, needs_check }).collect())
    }

    /// Tells `sharding` of the functions whose calls need a check although [`foresee`] did not expect that. Gives the
    /// units that call them, which have no room for the check and must be made again.
    pub fn make_room(&self, program: Program<'_>, sharding: &Sharding, moved: &[Moved]) -> Vec<UnitId> {
        let functions = program.functions.all().iter().zip(&self.0).zip(&sharding.may_need_check);
        let unforeseen =
            functions.filter(|((_, callee), has_room)| callee.needs_check && !has_room.swap(true, Relaxed));
        let unforeseen: FxHashSet<_> = unforeseen.map(|((function, _), _)| function.start).collect();
        let is_cramped = |link: Link| {
            link.kind == LinkKind::Call && matches!(link.target, Target::Code(callee) if unforeseen.contains(&callee))
        };
        let cramped = moved.par_iter().filter(|moved| {
            let code = &moved.lowered.code;
            !unforeseen.is_empty()
                && code
                    .fragments
                    .iter()
                    .flat_map(|fragment| code.links_of(fragment))
                    .any(|(_, link, _)| is_cramped(link))
        });
        cramped.map(|moved| moved.unit).collect()
    }

    /// Placement has nothing to do for an address that is no function's entry.
    pub fn at(&self, program: Program<'_>, address: Addr) -> Callee {
        program.functions.starting_at(address).map(|id| self.0[id.index()]).unwrap_or_default()
    }
}
