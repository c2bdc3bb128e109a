//! Instrumentation: a pass that adds counters, and the tables from which the runtime writes a profile.

mod flow;

mod tables;
mod tree;

pub use crate::format::counting::format::{MAIN_THREAD_SIZE, PRIVATE_WORDS};
pub use tables::{Addresses, Sizes, tables};

use self::flow::{Counter, Flow};
use crate::base::{Addr, BlockId};
use crate::ir::cfg::{Arrangement, Cfg, Dest, EntryKind, Exit, Site};
use crate::ir::code::Target;
use crate::ir::{Insn, Kind, Obstacle, Pin};
use crate::lift::endings;
use crate::lift::liveness::Liveness;
use crate::options::Instrumentation;
use crate::program::Program;

/// What the runtime needs to know of one instrumented unit.
#[derive(Debug, Default)]
pub struct Counting {
    pub counters: u32,
    /// The address of each indirect call or jump whose targets are recorded.
    pub sites: Vec<Addr>,
    /// How many targets those could have between them, at a guess.
    targets: u64,
    nodes: u32,
    description: Vec<u8>,
}

/// Whether the main thread counts without a lock, in a copy of its own. In a counter file, many main threads meet.
pub fn spares_main_thread(program: Program<'_>, how: &Instrumentation) -> bool {
    program.arch.capabilities().gated_counters.is_some() && !how.continuous
}

pub fn instrument(
    program: Program<'_>,
    cfg: &mut Cfg,
    liveness: &Liveness,
    how: &Instrumentation,
) -> Result<(Arrangement, Counting), Pin> {
    let entry = cfg.block(Cfg::ENTRY).start;
    // Added code moves the stack pointer, and only a plain offset from it can be adjusted to match.
    if cfg.frame.as_ref().is_some_and(|frame| frame.has_expression_over(program.arch.facts().stack_pointer)) {
        return Err(Obstacle::Unwind.at(entry));
    }
    endings::mark(program, cfg);
    let flow = Flow::new(program, cfg, liveness);
    let tree = tree::span(&flow, how.conservative);
    let mut counting = Counting {
        counters: tree.counted.len() as u32,
        nodes: flow.nodes,
        description: tables::describe(program, cfg, &flow, &tree),
        ..Counting::default()
    };

    let (original, is_gated) = (cfg.blocks.len(), spares_main_thread(program, how));
    let mut following = vec![None; original];
    let mut stubs = Vec::new();
    for (&arc, counter) in tree.counted.iter().zip(0..) {
        let (block, at, free) = match flow.arcs[arc].counter {
            Counter::Impossible => continue,
            Counter::Within { block, at, free } => (block, at, free),
            Counter::OnEdge { block, edge, free } => {
                let stub = split_edge(program, cfg, block, edge);
                if cfg.block(block).exit == Exit::Branch && edge == 1 {
                    following[block.index()] = Some(stub);
                } else {
                    stubs.push(stub);
                }
                (stub, cfg.block(stub).start, free)
            }
        };
        cfg.insert(block, at, |code| program.arch.count(code, Target::Counter(counter), free, is_gated));
    }
    call_runtime(program, cfg, &mut counting);
    let inline = (0..original).flat_map(|index| [Some(BlockId::new(index)), following[index]]).flatten();
    Ok((Arrangement::whole(inline.chain(stubs).collect()), counting))
}

/// A jump through a table may need a landing pad wherever it arrives.
fn split_edge(program: Program<'_>, cfg: &mut Cfg, block: BlockId, edge: usize) -> BlockId {
    let target = cfg.edges(cfg.block(block))[edge].to;
    let stub = cfg.split_edge(block, edge);
    if let (Exit::Table(_), Dest::Block(target)) = (cfg.block(block).exit, target) {
        let (target, mut insns) = (cfg.block(target), Vec::new());
        program.arch.decode(
            program.image.code(target.start..target.start + target.prefix.into()),
            target.start,
            &mut insns,
        );
        if let Some(&pad) = insns.first().filter(|insn| insn.kind == Kind::LandingPad) {
            cfg.insert(stub, cfg.block(stub).start, |code| code.put(program.image.code(pad.addr..pad.end())));
        }
    }
    stub
}

/// Records the targets of indirect transfers, and writes the profile before the process ends without finalizers.
fn call_runtime(program: Program<'_>, cfg: &mut Cfg, counting: &mut Counting) {
    /// Enough for a virtual call with many receivers, since the sites share one table.
    const TARGETS_PER_CALL: u64 = 2;
    let labels = cfg.blocks.iter().filter(|block| block.entry_kind == EntryKind::Open).count() as u64;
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
                let (site, bytes) =
                    (Target::Site(counting.sites.len() as u32), program.image.code(insn.addr..insn.end()));
                cfg.insert(id, insn.addr, |code| program.arch.record_target(code, site, &insn, bytes));
                counting.sites.push(insn.addr);
                counting.targets += TARGETS_PER_CALL + if insn.is_call() { 0 } else { labels - 1 };
            }
            if ends_process || is_ending(&insn) {
                cfg.insert(id, insn.addr, |code| program.arch.dump(code));
            }
        }
    }
}
