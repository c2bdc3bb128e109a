//! Takes one unit from bytes to new code. Units share nothing, and a unit's graph lives only as long as this takes.

use crate::instrument::instrument;
use crate::ir::cfg::Arrangement;
use crate::ir::{Pin, UnitId};
use crate::layout::{Moved, lower};
use crate::lift::lift;
use crate::lift::liveness::Liveness;
use crate::options::Options;
use crate::passes::{CallGraphNode, reorder_blocks, split};
use crate::profile::{Heat, Profile, bind};
use crate::program::Program;
use crate::report::{DynoStats, print_cfg};

/// What the report needs from a unit that moves.
#[derive(Default)]
pub struct Findings {
    /// The sum of the counts of its records that fit nothing.
    pub stale: u64,
    pub dyno_stats: Option<Box<[DynoStats; 2]>>,
    pub cfg: Option<String>,
}

#[derive(Clone, Copy)]
pub struct Transformer<'a> {
    pub program: Program<'a>,
    pub profile: Option<&'a Profile>,
    pub options: &'a Options,
}

impl Transformer<'_> {
    pub fn is_profiled(&self, unit: UnitId) -> bool {
        self.profile.is_some_and(|profile| {
            self.program.survey.units.parts(unit).iter().any(|part| profile.active[part.index()])
        })
    }

    pub fn transform(&self, unit: UnitId, may_split: bool) -> Result<(Moved, Findings), Pin> {
        let Self { program, options, .. } = *self;
        let mut cfg = lift(program, unit)?;
        let heat =
            self.profile.filter(|_| self.is_profiled(unit)).map(|profile| bind(program, unit, &mut cfg, profile));
        let &Heat { detail, entries, misfit, .. } = heat.as_ref().unwrap_or(&Heat::NONE);
        let mut findings = Findings { stale: misfit, ..Findings::default() };
        if options.print_cfg && options.print_only.as_ref().is_none_or(|only| program.matches(unit, only)) {
            findings.cfg = Some(print_cfg(program, unit, &cfg, entries));
        }

        if let Some(how) = &options.instrument {
            let liveness = Liveness::solve(program, &cfg);
            let (arrangement, counting) = instrument(program, &mut cfg, &liveness, how)?;
            return Ok((
                Moved { unit, lowered: lower(program, cfg, &arrangement), counting: Some(counting), node: None },
                findings,
            ));
        }
        // Each unit has its own generator, so that the thread count does not matter.
        let mut rng = fastrand::Rng::with_seed(options.seed ^ program.entry(unit).0.rotate_left(32));
        let order = reorder_blocks(&cfg, detail, options.block_order, &mut rng);
        let arrangement = match options.split {
            Some(how) if may_split => split(&cfg, order, detail, how, &mut rng),
            _ => Arrangement::whole(order),
        };
        if options.dyno_stats {
            findings.dyno_stats = Some(Box::new(DynoStats::measure(program, &cfg, &arrangement)));
        }
        let node = heat.map(|heat| CallGraphNode::new(&cfg, &arrangement, &heat, options.order_by_hot_size));
        Ok((Moved { unit, lowered: lower(program, cfg, &arrangement), counting: None, node }, findings))
    }
}
