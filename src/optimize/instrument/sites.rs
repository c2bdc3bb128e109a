//! Counts the targets of indirect calls and jumps, and writes the profile before the process ends without finalizers.

use super::sharding::Sharding;
use super::{Counting, arrivals};
use crate::base::BlockId;
use crate::ir::cfg::{Cfg, EntryKind, Exit, Site};
use crate::ir::{CountedSite, Hook, Insn, Kind, Onward};
use crate::lift::flag_arguments;
use crate::program::Program;

/// Enough for a virtual call with many receivers, since the sites share their tables.
const TARGETS_PER_CALL: u64 = 2;
/// How far apart the first slots of two sites lie at most. Each jump of an interpreter reaches few of its labels.
const WIDEST_STRIDE: u64 = 63;

pub fn instrument(
    program: Program<'_>,
    cfg: &mut Cfg,
    sharding: Option<&Sharding>,
    are_flags_dead_at_jumps: bool,
    counting: &mut Counting,
) {
    let label_count = cfg.blocks.iter().skip(1).filter(|block| block.entry_kind == EntryKind::Open).count() as u64;
    let is_ending =
        |insn: &Insn| insn.is_direct() && program.is_plt(insn.target) && program.callee(insn.target).ends_process;
    let mut sites = Vec::new();
    for id in cfg.ids() {
        let block = cfg.block(id);
        // A switch's targets are its edges, which have counters.
        let is_switch = |insn: &Insn| insn.kind == Kind::IndirectJump && block.exit != Exit::Indirect;
        sites.extend(cfg.sites(block).iter().filter(|site| !is_switch(&site.insn)));
        if block.exit == Exit::Jump {
            sites.push(Site { insn: block.last, ends_process: false });
        }
        for Site { insn, ends_process } in sites.drain(..) {
            if matches!(insn.kind, Kind::IndirectCall | Kind::IndirectJump) {
                let bytes = program.image.code(insn.addr..insn.end());
                let site =
                    CountedSite { insn: &insn, bytes, number: counting.sites.len() as u32, first_slot: counting.slots };
                let inline = sharding.filter(|_| !ends_process && (insn.is_call() || are_flags_dead_at_jumps));
                match inline.and_then(|it| Some((it.shards, onward(program, cfg, id, site, it)?))) {
                    Some((shards, onward)) => cfg.insert(id, insn.addr, |code| shards.count_target(code, site, onward)),
                    None => cfg.insert(id, insn.addr, |code| program.arch.record_target(code, site)),
                }
                let labels = if insn.is_call() { 0 } else { label_count };
                counting.sites.push(insn.addr);
                counting.targets += TARGETS_PER_CALL + labels;
                // Functions are aligned, so an odd stride puts the slots of one site between those of the next.
                counting.slots += (TARGETS_PER_CALL + labels / 4).min(WIDEST_STRIDE) as u32 | 1;
            }
            if ends_process || is_ending(&insn) {
                cfg.insert(id, insn.addr, |code| program.arch.call_hook(code, Hook::Dump));
            }
        }
    }
}

/// `None` if the site must call the runtime, which preserves the flags.
fn onward(program: Program<'_>, cfg: &Cfg, id: BlockId, site: CountedSite<'_>, sharding: &Sharding) -> Option<Onward> {
    let insn = site.insn;
    if !sharding.flag_arguments.are_unread_by_indirect_calls || !sharding.shards.can_count_target(site.bytes) {
        return None;
    } else if !insn.is_call() {
        return Some(Onward::AsBefore);
    }
    // A tracer finds a call in a block's prefix by its address, and a landing pad must stay next to its call.
    let is_plain = arrivals::place_after(program, cfg, id, insn) == Some(insn.end())
        && cfg.editable(cfg.block(id)).contains(&insn.addr)
        && !flag_arguments::are_read_at(program, insn.end());
    is_plain.then(|| if sharding.reaches_ordinary_import(insn) { Onward::AsBefore } else { Onward::PastChecks })
}
