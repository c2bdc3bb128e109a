//! Finds the part of a function that can be inlined.

use std::sync::OnceLock;

use crate::base::{BlockId, UnitId};
use crate::ir::cfg::{Block, Cfg, EntryKind, Exit};
use crate::ir::{Insn, LinkKind};
use crate::lift::lift;
use crate::optimize::passes::{Folds, reorder_blocks};
use crate::options::{BlockOrder, Inlining, Options};
use crate::profile::{Heat, Profile, bind};
use crate::program::Program;
use crate::program::survey::How;

/// A fast path leaves out each block that runs in fewer than one call in this many.
const RARE: u64 = 32;
/// No longer fast path is inlined. The call is a small part of what such a one costs.
const LONGEST_FAST_PATH: u64 = 256;
/// No more blocks are inlined, which bounds the searches among them.
const MOST_BLOCKS: usize = 128;

/// What can be inlined of each function. A function is lifted when it is first asked for.
pub struct Bodies<'a> {
    program: Program<'a>,
    profile: Option<&'a Profile>,
    folds: &'a Folds,
    order: BlockOrder,
    /// The size of the largest leaf that is inlined however seldom it is called.
    largest_leaf: u64,
    /// By unit, for those that may be inlined. Empty if nothing is.
    units: Vec<Option<Lazy>>,
}

#[derive(Default)]
struct Lazy {
    leaf: OnceLock<Option<Box<Body>>>,
    fast_path: OnceLock<Option<Box<Body>>>,
}

/// Some of a function's blocks, ready to be inlined.
pub struct Body {
    pub cfg: Cfg,
    /// The blocks to copy, in the order that suits them.
    pub blocks: Vec<BlockId>,
    /// The first block on the way in that has any code.
    pub first: BlockId,
    /// The function's other blocks that a copy leads to.
    pub exits: Vec<BlockId>,
    /// The size of the blocks that are copied and that ran.
    pub hot_bytes: u64,
    /// How many fewer calls, returns and tail calls there would be if every call were inlined.
    pub saved_branches: u64,
    /// How often the profile saw the function entered, from anywhere.
    entries: u64,
}

impl Body {
    /// The part of one of the function's counts that falls to a call which ran `calls` times. A profile does not tell
    /// callers apart, so each gets an even share. A count that is not zero stays so.
    pub fn share(&self, count: u64, calls: u64) -> u64 {
        match self.entries {
            0 => calls,
            entries => (u128::from(count) * u128::from(calls)).div_ceil(entries.into()).try_into().unwrap_or(u64::MAX),
        }
    }
}

impl<'a> Bodies<'a> {
    /// Only units that may move are inlined, so that `-skip-funcs` keeps every call of a function.
    pub fn new(
        program: Program<'a>,
        profile: Option<&'a Profile>,
        folds: &'a Folds,
        selected: &[UnitId],
        options: &Options,
    ) -> Self {
        let largest_leaf = match options.changes.inlining {
            Inlining::None => 0,
            Inlining::Small => 16,
            Inlining::All => 128,
        };
        let mut units = Vec::new();
        if largest_leaf > 0 || options.changes.inline_hot {
            units.resize_with(program.survey.units.len(), || None);
            // Go's runtime would not know whose code a copy is.
            let native = selected.iter().filter(|&&unit| !program.is_go(unit));
            native.for_each(|unit| units[unit.index()] = Some(Lazy::default()));
            // A pointer held in an instruction is patched only in its own function's copy.
            let words = program.survey.all_references().iter().filter(|it| matches!(it.how, How::Word { .. }));
            words.filter_map(|it| program.unit_at(it.site)).for_each(|unit| units[unit.index()] = None);
        }
        Self { program, profile, folds, order: options.block_order, largest_leaf, units }
    }

    pub fn are_wanted(&self) -> bool {
        !self.units.is_empty()
    }

    pub fn have_counts(&self) -> bool {
        self.profile.is_some()
    }

    /// All of a function, if it is a small leaf.
    pub fn leaf(&self, unit: UnitId) -> Option<&Body> {
        let program = self.program;
        let &[only] = program.survey.units.parts(unit) else { return None };
        let is_small_leaf = program.survey.behaviour(only).is_leaf && program.size(unit) <= self.largest_leaf;
        let is_whole = |body: &Body| {
            body.blocks.len() == body.cfg.blocks.len() && body.cfg.edges.iter().all(|edge| edge.to.block().is_some())
        };
        let lazy = self.units[unit.index()].as_ref().filter(|_| is_small_leaf)?;
        lazy.leaf.get_or_init(|| self.prepare(unit, |_, _| true).filter(|body| is_whole(body))).as_deref()
    }

    /// The blocks that a function often runs before it needs its frame.
    pub fn fast_path(&self, unit: UnitId) -> Option<&Body> {
        let prepare = || {
            let body = self.prepare(unit, |block, entries| block.count > entries / RARE)?;
            // A folded function's copy is entered only at its start.
            let can_be_entered = body.exits.is_empty() || self.folds.kept(unit) == unit;
            (can_be_entered && body.hot_bytes <= LONGEST_FAST_PATH && body.entries > 0).then_some(body)
        };
        self.units[unit.index()].as_ref()?.fast_path.get_or_init(prepare).as_deref()
    }

    /// `is_wanted` is given a block, and how often the function was entered.
    fn prepare(&self, unit: UnitId, is_wanted: impl Fn(&Block, u64) -> bool) -> Option<Box<Body>> {
        let program = self.program;
        let mut references = program.parts(unit).flat_map(|part| program.survey.references(part.range()));
        if references.any(|it| it.is_listed()) {
            return None;
        }
        let mut cfg = lift(program, unit).ok().filter(|cfg| is_frameless(program, cfg, Cfg::ENTRY))?;
        let Heat { detail, entries, .. } = self.profile.map_or(Heat::NONE, |it| bind(program, unit, &mut cfg, it));

        let (mut is_copied, mut exits) = (vec![None; cfg.blocks.len()], Vec::new());
        let mut pending = vec![Cfg::ENTRY];
        while let Some(id) = pending.pop() {
            if is_copied[id.index()].is_none() {
                let block = cfg.block(id);
                if *is_copied[id.index()].insert(is_wanted(block, entries) && is_frameless(program, &cfg, id)) {
                    pending.extend(cfg.edges(block).iter().filter_map(|edge| edge.to.block()));
                } else {
                    exits.push(id);
                }
            }
        }
        let is_copied = |id: BlockId| is_copied[id.index()] == Some(true);
        let first = first_with_code(&cfg, is_copied)?;
        let is_fresh = |id: &BlockId| cfg.frame.as_ref().is_none_or(|frame| frame.is_fresh_at(cfg.block(*id).start));
        if !exits.iter().all(is_fresh) {
            return None;
        }

        let mut random = fastrand::Rng::with_seed(program.entry(unit).0);
        let mut blocks =
            if exits.is_empty() { reorder_blocks(&cfg, detail, self.order, &mut random) } else { cfg.input_order() };
        blocks.retain(|&id| is_copied(id));
        let copied = || blocks.iter().map(|&id| cfg.block(id));
        let hot_bytes = copied().filter(|block| block.count > 0).map(Block::size).sum();
        // A call that ends in the copy saves itself and the return. One that ends in a tail call saves that jump.
        // One that goes on in the callee saves nothing, and may have to jump to its call and back.
        let lost = copied().flat_map(|block| cfg.edges(block)).map(|edge| match edge.to.block() {
            Some(to) if is_copied(to) => 0,
            Some(_) => edge.count.saturating_mul(3),
            None => edge.count,
        });
        let saved_branches = lost.fold(entries.saturating_mul(2), u64::saturating_sub);
        Some(Box::new(Body { cfg, blocks, first, exits, hot_bytes, saved_branches, entries }))
    }
}

/// Whether a block would do the same in a caller's frame.
fn is_frameless(program: Program<'_>, cfg: &Cfg, id: BlockId) -> bool {
    let (arch, block) = (program.arch, cfg.block(id));
    let end = match block.exit {
        Exit::Stop if arch.is_plain_return(program.image.code(block.last.addr..block.end())) => block.last.addr,
        Exit::Stop | Exit::Table(_) | Exit::Indirect => return false,
        Exit::FallThrough | Exit::Jump | Exit::Branch => block.end(),
    };
    // A far form may need a free register, and those are looked for in the caller.
    let reaches = |insn: &Insn| {
        let (kind, template) = (LinkKind::Operand { field: insn.field }, program.image.code(insn.addr..insn.end()));
        arch.reach(kind, template).without_scratch >= 1 << 30
    };
    !block.exclusive
        && (id == Cfg::ENTRY || block.entry_kind == EntryKind::None)
        && cfg.frame.as_ref().is_none_or(|frame| frame.is_plain_within(block.start..block.end()))
        && cfg.sites(block).iter().all(|site| site.insn.is_pc_relative() && reaches(&site.insn))
        && program
            .effects(block.start..end)
            .iter()
            .all(|it| ((it.reads | it.writes) & arch.facts().call_state).is_empty())
}

/// The block whose first instruction can stand for the call, if there is one. Jumps and the return do not count,
/// because the order of the blocks may remove them all. A body that can loop on jumps alone is refused too: the
/// verifier looks past jumps for the next instruction, and would find none.
fn first_with_code(cfg: &Cfg, is_copied: impl Fn(BlockId) -> bool) -> Option<BlockId> {
    let successor = |&id: &BlockId| match cfg.edges(cfg.block(id)) {
        [only] => only.to.block().filter(|&to| is_copied(to)),
        _ => None,
    };
    let straight_path = |start| std::iter::successors(Some(start).filter(|&it| is_copied(it)), successor);
    let copied = cfg.ids().filter(|&id| is_copied(id)).count();
    if copied > MOST_BLOCKS || cfg.ids().any(|id| straight_path(id).nth(copied).is_some()) {
        return None;
    }
    straight_path(Cfg::ENTRY).find(|&id| {
        let block = cfg.block(id);
        let start = block.start + if id == Cfg::ENTRY { block.prefix.into() } else { 0 };
        let end = if block.exit == Exit::Stop { block.last.addr } else { block.span_end() };
        start < end || block.exit == Exit::Branch
    })
}
