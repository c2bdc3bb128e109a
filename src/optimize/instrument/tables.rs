//! Writes the tables that the runtime reads. `runtime/shared/format.rs` describes them.

use std::hash::Hasher;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use rayon::prelude::*;

use super::Counting;
use super::flow::{Flow, Meaning};
use super::tree::Tree;
use crate::base::{Addr, FuncId, OutAddr, put_sleb, put_uleb};
use crate::format::counting::directory;
use crate::format::counting::format::{Field, Flag, HEADER_SIZE, MAGIC, Record, SLOT_PROBES, SLOT_WINDOW, VERSION};
use crate::format::fdata;
use crate::ir::Kind;
use crate::ir::cfg::{Cfg, Dest};
use crate::options::Instrumentation;
use crate::program::Program;

/// How much counting memory the units need between them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sizes {
    pub counters: u64,
    pub sites: u64,
    /// The slots that sites start at.
    pub slots: u64,
    targets: u64,
    is_sharded: bool,
}

pub struct Addresses {
    pub tables: OutAddr,
    pub entry: OutAddr,
    pub private: OutAddr,
    pub state: Range<OutAddr>,
    pub code: Range<OutAddr>,
}

impl Sizes {
    pub fn add(&mut self, counting: &Counting) {
        self.counters += u64::from(counting.counters);
        self.sites += counting.sites.len() as u64;
        self.slots += u64::from(counting.slots);
        self.targets += counting.targets;
        self.is_sharded |= counting.checks.is_some();
    }

    fn overflow(&self) -> u64 {
        (2 * self.targets).clamp(1 << 14, 1 << 22).next_power_of_two()
    }

    /// The slots of the last site reach a window further.
    fn all_slots(&self) -> u64 {
        self.slots + (SLOT_WINDOW + SLOT_PROBES) as u64
    }

    /// The size of one copy.
    pub fn bytes(&self) -> u64 {
        8 * (self.counters + directory::WORDS as u64) + 16 * (self.all_slots() + self.overflow())
    }

    /// The size of the cache of indirect targets.
    pub fn cache_bytes(&self) -> u64 {
        16 * self.all_slots()
    }
}

pub(super) fn describe(program: Program<'_>, cfg: &Cfg, flow: &Flow, tree: &Tree) -> Vec<u8> {
    let base = cfg.block(Cfg::ENTRY).start;
    let mut out = Vec::with_capacity(8 * flow.arcs.len());
    [base.0, flow.nodes.into(), flow.arcs.len() as u64].into_iter().for_each(|number| put_uleb(&mut out, number));
    let mut records = Vec::new();
    for (index, to_is_leaf) in tree.counted.iter().map(|&index| (index, false)).chain(tree.inferred.iter().copied()) {
        let arc = &flow.arcs[index];
        records.clear();
        match arc.meaning {
            Meaning::Entry => records.push((Record::Entry, base, base)),
            Meaning::Body(block) => {
                let calls = cfg.calls(cfg.block(block)).filter(|call| call.kind == Kind::Call);
                records.extend(calls.map(|call| (Record::Transfer, call.addr, call.target)));
            }
            Meaning::Edge(block, edge) => {
                let block = cfg.block(block);
                match cfg.edges(block)[edge].to {
                    Dest::Block(to) => records.push((Record::Local, block.last.addr, cfg.block(to).start)),
                    Dest::Outside(to) if program.functions.around(to).is_some() => {
                        records.push((Record::Transfer, block.last.addr, to))
                    }
                    Dest::Outside(_) => {}
                }
            }
            Meaning::Nothing => {}
        }
        for number in [arc.from, 2 * arc.to + u32::from(to_is_leaf), records.len() as u32] {
            put_uleb(&mut out, number.into());
        }
        for &(kind, from, to) in &records {
            out.push(kind as u8);
            put_sleb(&mut out, from.from(base));
            put_sleb(&mut out, to.from(base));
        }
    }
    out.shrink_to_fit();
    out
}

/// All of the tables but the units' descriptions, which must follow, and are too large to copy.
///
/// `units` come in the order of their counters. `entry points` are new addresses, each with its old one.
pub fn tables(
    program: Program<'_>,
    how: &Instrumentation,
    units: &[&Counting],
    mut entry_points: Vec<(OutAddr, Addr)>,
    at: &Addresses,
) -> Result<Vec<u8>> {
    let mut sizes = Sizes::default();
    units.iter().for_each(|unit| sizes.add(unit));
    let largest = units.iter().map(|unit| unit.nodes.max(unit.counters)).max().unwrap_or(0);
    let short = |number: u64| u32::try_from(number).map(u32::to_le_bytes).context("it is too large to instrument");
    short(at.code.end - at.code.start)?;

    let mut tables = Tables(vec![0; HEADER_SIZE]);
    for (field, value) in [
        (Field::Address, at.tables.0),
        (Field::Magic, MAGIC),
        (Field::Version, VERSION),
        (Field::Flags, flags(how, sizes.is_sharded)),
        (Field::SleepTime, how.watcher.map_or(0, |watcher| watcher.seconds.get().into())),
        (Field::Entry, at.entry.0),
        (Field::Private, at.private.0),
        (Field::State, at.state.start.0),
        (Field::StateSize, at.state.end - at.state.start),
        (Field::Counters, sizes.counters),
        (Field::Slots, sizes.all_slots()),
        (Field::Overflow, sizes.overflow()),
        (Field::CodeStart, at.code.start.0),
        (Field::CodeSize, at.code.end - at.code.start),
        (Field::LargestUnit, largest.into()),
    ] {
        tables.set(field, value);
    }
    tables.list(Field::Path).extend(how.file.as_os_str().as_bytes());

    let spelled = (0..program.functions.len()).into_par_iter().map(|index| {
        let mut name = Vec::new();
        fdata::escape(&program.names.primary(FuncId::new(index)), &mut name);
        name.push(0);
        name
    });
    let names: Vec<_> = spelled.collect();
    let (list, mut offset) = (tables.list(Field::Functions), 0);
    for (function, name) in program.functions.all().iter().zip(&names) {
        list.extend(function.start.0.to_le_bytes());
        list.extend([short(function.limit - function.start)?, short(offset)?].as_flattened());
        offset += name.len() as u64;
    }
    entry_points.par_sort_unstable();
    tables
        .list(Field::EntryPoints)
        .extend(entry_points.iter().flat_map(|(new, old)| [new.0, old.0]).flat_map(u64::to_le_bytes));
    tables.list(Field::Sites).extend(units.iter().flat_map(|unit| &unit.sites).flat_map(|site| site.0.to_le_bytes()));
    let (list, mut counter, mut offset) = (tables.list(Field::Units), 0, 0);
    for unit in units.iter().copied().chain([&Counting::default()]) {
        list.extend([short(counter)?, short(offset)?].as_flattened());
        counter += u64::from(unit.counters);
        offset += unit.description.len() as u64;
    }
    tables.0.reserve_exact(names.iter().map(Vec::len).sum());
    let list = tables.list(Field::Names);
    names.iter().for_each(|name| list.extend_from_slice(name));
    tables.list(Field::Descriptions);
    tables.set(Field::End, tables.0.len() as u64 + offset);
    let mut hasher = rustc_hash::FxHasher::default();
    hasher.write(&tables.0);
    units.iter().for_each(|unit| hasher.write(&unit.description));
    tables.set(Field::Identity, hasher.finish());
    Ok(tables.0)
}

/// The lists that follow the tables of a file with shards. `shortcuts` are pointers to functions, each with the
/// place past that function's check. `increments` are in order.
pub fn shard_lists(
    code_start: OutAddr,
    mut shortcuts: Vec<[OutAddr; 2]>,
    increments: impl Iterator<Item = OutAddr>,
) -> Vec<u8> {
    let mut out = Vec::new();
    shortcuts.sort_unstable();
    out.extend((8 * shortcuts.len() as u64).to_le_bytes());
    out.extend(shortcuts.as_flattened().iter().flat_map(|&address| ((address - code_start) as u32).to_le_bytes()));
    let (size_at, mut previous) = (out.len(), code_start);
    out.extend([0; 8]);
    increments.for_each(|address| put_uleb(&mut out, address - std::mem::replace(&mut previous, address)));
    let size = (out.len() - size_at - 8) as u64;
    out[size_at..][..8].copy_from_slice(&size.to_le_bytes());
    out
}

fn flags(how: &Instrumentation, is_sharded: bool) -> u64 {
    // If a counter file cannot be used, each process leaves a profile beside it.
    let append_pid = how.append_pid || how.continuous;
    let flags = [
        (Flag::AppendPid, append_pid),
        (Flag::Incremental, append_pid || how.watcher.is_some_and(|watcher| !watcher.keep_totals)),
        (Flag::WaitForks, how.watcher.is_some_and(|watcher| watcher.wait_for_forks)),
        (Flag::Continuous, how.continuous),
        (Flag::Sharded, is_sharded),
        (Flag::Collected, how.continuous && how.has_collector),
    ];
    flags.into_iter().filter(|&(_, is_set)| is_set).map(|(flag, _)| flag as u64).sum()
}

struct Tables(Vec<u8>);

impl Tables {
    fn set(&mut self, field: Field, value: u64) {
        self.0[field as usize * 8..][..8].copy_from_slice(&value.to_le_bytes());
    }

    /// Starts a list.
    fn list(&mut self, field: Field) -> &mut Vec<u8> {
        self.set(field, self.0.len() as u64);
        &mut self.0
    }
}
