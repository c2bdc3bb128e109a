//! Describes a profile by blocks and their hashes.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rayon::prelude::*;

use super::bind::BlockFinder;
use super::from_yaml::Space;
use super::{Detail, NOWHERE, Profile, bind, hash, within};
use crate::base::{Addr, BlockId, UnitId};
use crate::format::debug_file::hexadecimal;
use crate::format::yaml::{Block, Call, Document, Edge, Entry, Hashes, Header};
use crate::ir::Insn;
use crate::ir::cfg::{Cfg, Dest, Exit};
use crate::lift::lift;
use crate::program::Program;

/// The profile of `program`, which was read from `binary`. A function that cannot be lifted keeps only its total.
pub fn record(program: Program<'_>, profile: &Profile, binary: &Path, is_depth_first: bool) -> Document {
    let all = (0..program.survey.units.len()).map(UnitId::new);
    let is_sampled = !profile.samples.is_empty();
    let has_samples = |unit| profile.samples_in(program, unit).next().is_some();
    let units: Vec<_> =
        all.filter(|&unit| if is_sampled { has_samples(unit) } else { profile.names(program, unit) }).collect();
    let recorder = Recorder { program, profile, units: &units, is_sampled, is_depth_first };

    let header = Header {
        binary: binary.as_os_str().as_bytes().into(),
        build_id: program.image.build_id().map_or_else(|| b"<unknown>".into(), |id| hexadecimal(id).into_bytes()),
        origin: b"rbolt".into(),
        events: Vec::new(),
        is_sampled,
        is_depth_first,
        hashes: Hashes::Own,
    };
    Document { header, entries: units.par_iter().map(|&unit| recorder.entry(unit)).collect() }
}

struct Recorder<'a> {
    program: Program<'a>,
    profile: &'a Profile,
    /// The units that get an entry, in order.
    units: &'a [UnitId],
    is_sampled: bool,
    is_depth_first: bool,
}

impl Recorder<'_> {
    fn entry(&self, unit: UnitId) -> Entry {
        let Self { program, profile, .. } = *self;
        let mut entry = Entry {
            name: program.names.primary(program.survey.units.leader(unit)).into(),
            hash: hash::of_unit(program, unit),
            count: if self.is_sampled { 0 } else { profile.arrivals_at(program.entry(unit)) },
            ..Entry::default()
        };
        let cfg = (!program.is_plt(program.entry(unit))).then(|| lift(program, unit).ok()).flatten();
        let Some(mut cfg) = cfg else {
            let samples = profile.samples_in(program, unit).map(|it| it.1).fold(0, u64::saturating_add);
            entry.blocks.extend((samples > 0).then_some(Block { samples, ..Block::default() }));
            return entry;
        };
        entry.block_count = cfg.blocks.len() as u32;
        if self.is_sampled {
            let samples = BlockFinder::new(&cfg).tally(&cfg, profile.samples_in(program, unit));
            cfg.blocks.iter_mut().zip(samples).for_each(|(block, samples)| block.count = samples);
        } else {
            let heat = bind(program, unit, &mut cfg, profile);
            entry.count = heat.entries;
            if heat.detail != Detail::Exact {
                return entry;
            }
        }
        self.add_blocks(unit, &cfg, &mut entry);
        entry
    }

    fn add_blocks(&self, unit: UnitId, cfg: &Cfg, entry: &mut Entry) {
        let (space, hashes) = (Space::of_unit(self.program, unit), hash::of_blocks(self.program, cfg));
        let numbers = if self.is_depth_first { depth_first(cfg) } else { cfg.ids().map(|id| id.0).collect() };
        let (mut inflow, mut outflow) = (vec![0_u64; cfg.blocks.len()], vec![0_u64; cfg.blocks.len()]);
        let direct = cfg.ids().flat_map(|id| cfg.edges(cfg.block(id)).iter().map(move |edge| (id, *edge)));
        for (from, edge) in direct.chain(cfg.implicit.iter().copied()).filter(|_| !self.is_sampled) {
            let (block, Dest::Block(to)) = (cfg.block(from), edge.to) else { continue };
            outflow[from.index()] = outflow[from.index()].saturating_add(edge.count);
            inflow[to.index()] = inflow[to.index()].saturating_add(edge.count);
            if edge.count > 0 || (block.count > 0 && block.exit == Exit::Branch) {
                let (from, to) = (numbers[from.index()], numbers[to.index()]);
                let rank = entry.edges.last().filter(|last| last.from == from).map_or(0, |last| last.rank + 1);
                entry.edges.push(Edge { from, rank, to, count: edge.count, mispredicted: 0 });
            }
        }
        for id in cfg.ids().filter(|&id| cfg.block(id).count > 0) {
            let (index, block) = (id.index(), cfg.block(id));
            let offset = space.offset(block.start).unwrap_or(u32::MAX.into());
            let is_unexplained = id == Cfg::ENTRY || block.count > inflow[index].max(outflow[index]);
            entry.blocks.push(Block {
                id: numbers[index],
                insns: hashes[index].insns,
                hash: hashes[index].hash.pack(offset),
                far_offset: if offset > 0xffff { offset as u32 } else { 0 },
                count: if is_unexplained && !self.is_sampled { block.count } else { 0 },
                samples: if self.is_sampled { block.count } else { 0 },
            });
            if !self.is_sampled {
                self.add_calls(unit, cfg, id, numbers[index], &mut entry.calls);
            }
        }
        entry.blocks.sort_by_key(|block| block.id);
        entry.edges.sort_by_key(|edge| edge.from);
        entry.join_calls();
    }

    /// Adds a block's calls. They are taken from the profile's records, because binding drops recursive calls and those
    /// that leave the binary.
    fn add_calls(&self, unit: UnitId, cfg: &Cfg, id: BlockId, from: u32, calls: &mut Vec<Call>) {
        let (program, block) = (self.program, cfg.block(id));
        let mut add = |insn: &Insn, to: Addr, count: u64| {
            let callee = program.unit_at(to).and_then(|callee| self.units.binary_search(&callee).ok());
            let (offset, callee) = ((insn.addr - block.start) as u32, callee.map_or(0, |place| place as u32 + 1));
            calls.push(Call { from, offset, callee, count, ..Call::default() });
        };
        for insn in cfg.calls(block).chain((block.exit == Exit::Indirect).then_some(&block.last)) {
            for transfer in within(&self.profile.transfers, insn.addr..insn.end(), |it| it.from) {
                let stays = program.unit_at(transfer.to) == Some(unit) && transfer.to != program.entry(unit);
                if !stays && transfer.to != NOWHERE {
                    add(insn, transfer.to, transfer.count);
                }
            }
        }
        for edge in cfg.edges(block).iter().filter(|edge| edge.count > 0) {
            match edge.to {
                Dest::Outside(to) if to != block.end() || block.exit == Exit::Jump => add(&block.last, to, edge.count),
                _ => {}
            }
        }
    }
}

/// Each block's number in a walk from the entry, and then from any block that has not been reached.
fn depth_first(cfg: &Cfg) -> Vec<u32> {
    let (mut numbers, mut next) = (vec![u32::MAX; cfg.blocks.len()], 0);
    let mut stack: Vec<_> = cfg.ids().rev().collect();
    while let Some(id) = stack.pop() {
        if numbers[id.index()] == u32::MAX {
            (numbers[id.index()], next) = (next, next + 1);
            stack.extend(cfg.edges(cfg.block(id)).iter().filter_map(|edge| edge.to.block()));
        }
    }
    numbers
}
