//! Finds identical functions, so that they can share one new copy.
//!
//! Two units are identical if they lower to the same bytes, unwind rows and exception tables, and their links lead to
//! the same places. Folding two callees can make their callers identical, so the comparison is repeated. A duplicate's old
//! code stays, and its entry is patched to lead to the shared copy.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::base::{Addr, OutAddr, UnitId};
use crate::format::unwind::FragmentTables;
use crate::ir::Encoding;
use crate::ir::cfg::{Arrangement, Cfg, Dest, EntryKind, Exit};
use crate::ir::code::Target;
use crate::lift::lift;
use crate::optimize::lower::{Port, lower};
use crate::options::Folding;
use crate::program::Program;
use crate::program::survey::{How, Reference};

/// A round folds one more level of callers. Deeper ones are rare, and only stay apart.
const ROUND_LIMIT: usize = 32;
/// Stand for a unit's own entry, and for what follows a call that never returns.
const ITSELF: Addr = Addr(u64::MAX);
const NOWHERE: Addr = Addr(u64::MAX - 1);

#[derive(Default)]
pub struct Folds {
    /// The unit whose copy each duplicate uses.
    kept: FxHashMap<UnitId, UnitId>,
    duplicates: BTreeMap<UnitId, Vec<Duplicate>>,
}

/// A unit that uses another's copy.
#[derive(Clone)]
pub struct Duplicate {
    pub unit: UnitId,
    pub ports: Vec<Port>,
    /// Whether pointers to it may lead to the shared copy.
    pub entry_follows: bool,
    pub never_leads_to_old_code: bool,
}

/// All of a unit that must be the same in its duplicates.
#[derive(PartialEq, Eq, Hash)]
struct Shape {
    bytes: Vec<u8>,
    /// Those that lead to other code are left blank.
    targets: Vec<(u32, Target)>,
    frame: Option<FragmentTables>,
    /// Counts are added up by index.
    blocks_and_edges: [usize; 2],
}

struct Candidate {
    duplicate: Duplicate,
    shape: usize,
    callees: Vec<Addr>,
    /// Whether it must keep a copy of its own.
    is_spared: bool,
}

impl Folds {
    pub fn find(program: Program<'_>, selected: &[UnitId], how: Folding) -> Self {
        if how == Folding::None {
            return Self::default();
        }
        let described: Vec<_> =
            alike(program, selected).into_par_iter().filter_map(|it| describe(program, it)).collect();
        let mut shapes = FxHashMap::default();
        let candidates = described.into_iter().map(|(mut duplicate, shape, callees)| {
            let references = program.survey.references_at(program.entry(duplicate.unit));
            let is_spared = how == Folding::Safe && !references.iter().all(Reference::is_transfer);
            duplicate.entry_follows &= how == Folding::All;
            let next = shapes.len();
            Candidate { duplicate, shape: *shapes.entry(shape).or_insert(next), callees, is_spared }
        });
        let mut candidates: Vec<_> = candidates.collect();
        candidates.sort_by_key(|it| (!it.is_spared, it.duplicate.unit));

        let mut folds = Self::default();
        let _ = (0..ROUND_LIMIT).find(|_| !folds.round(program, &candidates));
        for Candidate { duplicate, .. } in candidates {
            if folds.is_duplicate(duplicate.unit) {
                folds.duplicates.entry(folds.kept(duplicate.unit)).or_default().push(duplicate);
            }
        }
        folds
    }

    /// Says whether anything more was folded.
    fn round(&mut self, program: Program<'_>, candidates: &[Candidate]) -> bool {
        let (mut firsts, mut found) = (FxHashMap::default(), Vec::new());
        for candidate in candidates.iter().filter(|it| !self.is_duplicate(it.duplicate.unit)) {
            let callees = candidate.callees.iter().map(|&callee| {
                let unit = program.unit_at(callee).filter(|&unit| program.entry(unit) == callee);
                unit.map_or(callee, |unit| program.entry(self.kept(unit)))
            });
            let unit = candidate.duplicate.unit;
            let first = *firsts.entry((candidate.shape, callees.collect::<Vec<_>>())).or_insert(unit);
            found.extend((first != unit && !candidate.is_spared).then_some((unit, first)));
        }
        self.kept.extend(found.iter().copied());
        !found.is_empty()
    }

    pub fn is_duplicate(&self, unit: UnitId) -> bool {
        self.kept.contains_key(&unit)
    }

    /// The unit whose copy this one uses, which may be itself.
    pub fn kept(&self, unit: UnitId) -> UnitId {
        std::iter::successors(Some(unit), |unit| self.kept.get(unit).copied()).last().unwrap_or(unit)
    }

    pub fn duplicates(&self, unit: UnitId) -> &[Duplicate] {
        self.duplicates.get(&unit).map_or(&[], Vec::as_slice)
    }

    /// Each duplicate, with the unit whose copy it uses.
    pub fn pairs(&self) -> impl Iterator<Item = (UnitId, UnitId)> {
        self.duplicates
            .iter()
            .flat_map(|(&kept, duplicates)| duplicates.iter().map(move |duplicate| (duplicate.unit, kept)))
    }
}

/// The units that a quick look does not show to be unique.
fn alike(program: Program<'_>, selected: &[UnitId]) -> Vec<UnitId> {
    // A Go program can ask which function it is in.
    let digests = selected.par_iter().filter(|&&unit| !program.is_go(unit)).map_init(Vec::new, |insns, &unit| {
        insns.clear();
        program.parts(unit).for_each(|part| program.arch.decode(program.image.code(part.range()), part.start, insns));
        let fixed = insns.iter().filter(|insn| !insn.is_direct() && !insn.is_pc_relative());
        let digest =
            fixed.fold(0, |digest: u64, it| FxBuildHasher.hash_one((digest, program.image.code(it.addr..it.end()))));
        (digest, unit)
    });
    let mut digests: Vec<_> = digests.collect();
    digests.par_sort_unstable();
    digests.chunk_by(|a, b| a.0 == b.0).filter(|group| group.len() > 1).flatten().map(|&(_, unit)| unit).collect()
}

fn describe(program: Program<'_>, unit: UnitId) -> Option<(Duplicate, Shape, Vec<Addr>)> {
    let entry = program.entry(unit);
    let mut references = program.parts(unit).flat_map(|part| program.survey.references(part.range()));
    let is_private = references.all(|it| match it.how {
        How::Listed(_) => false,
        _ => it.target == entry || (it.is_transfer() && program.unit_at(it.site) == Some(unit)),
    });
    let mut cfg = is_private.then(|| lift(program, unit).ok())??;
    if !cfg.tables.is_empty() || cfg.blocks[1..].iter().any(|block| block.entry_kind == EntryKind::Open) {
        return None;
    }
    cut_dead_ends(program, unit, &mut cfg);

    let (blocks_and_edges, order) = ([cfg.blocks.len(), cfg.edges.len()], cfg.ids().collect());
    let lowered = lower(program, cfg, &Arrangement::whole(order));
    let pad = |pad: Addr| lowered.entry_point(pad).unwrap_or(pad.in_output());
    let (code, frame) = (&lowered.code, lowered.unwind_tables(program, 0, pad, &mut Vec::new()));

    let mut shape = Shape { bytes: Vec::new(), targets: Vec::new(), frame, blocks_and_edges };
    let (mut callees, mut copied) = (Vec::new(), 0);
    for link in &code.links {
        // Encoding every link for one place takes its old displacement out.
        let (site, template, features) = (OutAddr(0), code.template(link), program.image.features);
        let blank = Encoding { kind: link.kind, template, site, target: site, at_least: 0, scratch: None, features };
        shape.bytes.extend(code.bytes[copied..link.at as usize].iter().chain(program.arch.encode(&blank)?.bytes()));
        copied = link.at as usize + template.len();
        let target = match link.target {
            Target::Code(callee) => {
                callees.push(if callee == entry { ITSELF } else { callee });
                Target::Code(Addr(0))
            }
            other => other,
        };
        shape.targets.push((shape.bytes.len() as u32, target));
    }
    shape.bytes.extend(&code.bytes[copied..]);
    Some((
        Duplicate {
            unit,
            ports: lowered.ports,
            entry_follows: lowered.entry_follows,
            never_leads_to_old_code: lowered.never_leads_to_old_code,
        },
        shape,
        callees,
    ))
}

/// What follows a function's last call is the next function, which is of no account if the call never returns.
fn cut_dead_ends(program: Program<'_>, unit: UnitId, cfg: &mut Cfg) {
    for block in cfg.blocks.iter().filter(|block| block.exit == Exit::FallThrough && block.last.is_call()) {
        let ends_frame = program.parts(unit).any(|part| part.fde.is_some() && part.end == block.end());
        if ends_frame && block.last.is_direct() && program.callee(block.last.target).never_returns {
            cfg.edges[block.edges.start as usize].to = Dest::Outside(NOWHERE);
        }
    }
}
