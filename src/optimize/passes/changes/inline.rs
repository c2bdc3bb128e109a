//! Copies small leaf functions into their callers.
//!
//! A leaf that touches neither the stack pointer nor the return address cannot tell whether it was called. Its copy
//! runs with the unwind row and the exception handler of the call that it replaces.

use std::sync::OnceLock;

use super::Editor;
use crate::base::{Addr, BlockId, UnitId};
use crate::ir::cfg::{Cfg, EntryKind, Exit};
use crate::ir::{Effect, Insn, Kind, LinkKind, RegSet};
use crate::lift::{lift, scratch};
use crate::optimize::passes::reorder_blocks;
use crate::options::{BlockOrder, Inlining, Options};
use crate::profile::{Heat, Profile, bind};
use crate::program::Program;
use crate::program::survey::How;

/// The bodies of the functions that can be inlined, each lifted when it is first asked for.
pub struct Leaves<'a> {
    program: Program<'a>,
    profile: Option<&'a Profile>,
    order: BlockOrder,
    /// By unit, for those that are worth a look. Empty if nothing is inlined.
    bodies: Vec<Option<OnceLock<Option<Box<Body>>>>>,
}

/// A leaf function, ready to be inlined.
struct Body {
    cfg: Cfg,
    /// The first block on the way in that has any code.
    first: BlockId,
    order: Vec<BlockId>,
    /// How often the profile saw it entered, from anywhere.
    entries: u64,
}

/// Inlines the calls that ran, or all of them if there is no profile.
pub fn inline_leaves(editor: &mut Editor<'_>) {
    let Editor { cfg, leaves, counts, .. } = editor;
    for id in cfg.ids().filter(|_| !leaves.bodies.is_empty()) {
        let block = cfg.block(id);
        if block.exclusive || (block.count == 0 && leaves.profile.is_some()) {
            continue;
        }
        let calls: Vec<_> = cfg.calls(block).filter_map(|call| Some((*call, leaves.body_for(call)?))).collect();
        let count = block.count;
        // Each graft splits the block, so the last call goes first and the others stay in it.
        for (call, body) in calls.into_iter().rev() {
            // The callee's counts are shared out evenly among its calls. A block that ran at all stays hot.
            let scale = |own: u64| match body.entries {
                0 => count,
                entries => {
                    (u128::from(own) * u128::from(count)).div_ceil(entries.into()).try_into().unwrap_or(u64::MAX)
                }
            };
            cfg.graft(id, &call, (&body.cfg, body.first, &body.order), scale);
            counts.inlined += 1;
        }
    }
}

impl<'a> Leaves<'a> {
    /// Only units that may move are inlined, so that `-skip-funcs` keeps every call of a function.
    pub fn new(program: Program<'a>, profile: Option<&'a Profile>, selected: &[UnitId], options: &Options) -> Self {
        let mut leaves = Self { program, profile, order: options.block_order, bodies: Vec::new() };
        let limit = match options.changes.inlining {
            Inlining::None => return leaves,
            Inlining::Small => 16,
            Inlining::All => 128,
        };
        leaves.bodies.resize_with(program.survey.units.len(), || None);
        for &unit in selected {
            if let &[only] = program.survey.units.parts(unit) {
                let function = program.functions.get(only);
                let is_candidate = program.survey.behaviour(only).is_leaf && function.end - function.start <= limit;
                leaves.bodies[unit.index()] = is_candidate.then(OnceLock::new);
            }
        }
        // A pointer held in an instruction is patched only in its own function's copy.
        let words = program.survey.all_references().iter().filter(|it| matches!(it.how, How::Word { .. }));
        words.filter_map(|it| program.unit_at(it.site)).for_each(|unit| leaves.bodies[unit.index()] = None);
        leaves
    }

    fn body_for(&self, call: &Insn) -> Option<&Body> {
        let program = self.program;
        let unit =
            program.unit_at(call.target).filter(|&it| call.kind == Kind::Call && program.entry(it) == call.target)?;
        let body = self.bodies[unit.index()].as_ref()?.get_or_init(|| self.prepare(unit)).as_deref()?;
        let link = effects(program, call.addr, call.end()).iter().fold(RegSet::NONE, |set, it| set | it.kills);
        let is_ordinary = (link & !program.arch.facts().call_state).is_empty();
        (is_ordinary && !scratch::is_read_at(program, call.end(), link)).then_some(body)
    }

    fn prepare(&self, unit: UnitId) -> Option<Box<Body>> {
        let program = self.program;
        let mut cfg = lift(program, unit).ok()?;
        let range = program.parts(unit).next()?.range();
        let is_traced = program.survey.references(range).iter().any(|it| it.is_listed());
        if is_traced || !cfg.frame.as_ref().is_none_or(|frame| frame.is_plain()) || !is_self_contained(program, &cfg) {
            return None;
        }
        let first = first_with_code(&cfg)?;
        let Heat { detail, entries, .. } = self.profile.map_or(Heat::NONE, |it| bind(program, unit, &mut cfg, it));
        let mut random = fastrand::Rng::with_seed(program.entry(unit).0);
        let order = reorder_blocks(&cfg, detail, self.order, &mut random);
        Some(Box::new(Body { cfg, first, order, entries }))
    }
}

fn effects(program: Program<'_>, start: Addr, end: Addr) -> Vec<Effect> {
    let mut effects = Vec::new();
    program.arch.effects(program.image.code(start..end), start, &mut effects);
    effects
}

fn is_self_contained(program: Program<'_>, cfg: &Cfg) -> bool {
    let arch = program.arch;
    let state = arch.facts().call_state;
    let blocks_fit = cfg.ids().zip(&cfg.blocks).all(|(id, block)| {
        let (end, ends_well) = match block.exit {
            Exit::Stop => (block.last.addr, arch.is_plain_return(program.image.code(block.last.addr..block.end()))),
            Exit::Table(_) | Exit::Indirect => return false,
            _ => (block.end(), cfg.edges(block).iter().all(|edge| edge.to.block().is_some())),
        };
        let sees_call =
            effects(program, block.start, end).iter().any(|it| !((it.reads | it.writes) & state).is_empty());
        ends_well && !sees_call && !block.exclusive && (id == Cfg::ENTRY || block.entry_kind == EntryKind::None)
    });
    // A far form may need a free register, and those are looked for in the caller.
    let reaches = |insn: &Insn| {
        let (kind, template) = (LinkKind::Operand { field: insn.field }, program.image.code(insn.addr..insn.end()));
        arch.reach(kind, template).without_scratch >= 1 << 30
    };
    blocks_fit && cfg.sites.iter().all(|site| site.insn.is_pc_relative() && reaches(&site.insn))
}

/// The block whose first instruction can stand for the call, if there is one. Jumps and the return do not count,
/// because the order of the blocks may remove them all. A leaf that can loop on jumps alone is refused too: the
/// verifier looks past jumps for the next instruction, and would find none.
fn first_with_code(cfg: &Cfg) -> Option<BlockId> {
    let successor = |&id: &BlockId| match cfg.edges(cfg.block(id)) {
        [only] => only.to.block(),
        _ => None,
    };
    let straight_path = |start| std::iter::successors(Some(start), successor);
    if cfg.ids().any(|id| straight_path(id).nth(cfg.blocks.len()).is_some()) {
        return None;
    }
    straight_path(Cfg::ENTRY).find(|&id| {
        let block = cfg.block(id);
        let start = block.start + if id == Cfg::ENTRY { block.prefix.into() } else { 0 };
        let end = if block.exit == Exit::Stop { block.last.addr } else { block.span_end() };
        start < end || block.exit == Exit::Branch
    })
}
