//! Instrumentation: a pass that adds counters, and the tables from which the runtime writes a profile.

mod arrivals;
mod callees;
mod flow;
mod frequencies;
mod increments;
mod sharding;
mod sites;
mod tables;
mod tree;

pub use crate::format::counting::format::PRIVATE_WORDS;
pub use callees::Callees;
pub use sharding::Sharding;
pub use tables::{Addresses, Sizes, shard_lists, tables};

use self::arrivals::Checks;
use self::flow::{Counter, Flow};
use self::increments::Increments;
use crate::base::{Addr, BlockId};
use crate::ir::cfg::{Arrangement, Cfg, Dest, Exit};
use crate::ir::code::Target;
use crate::ir::{Hook, Kind, Obstacle, Pin};
use crate::lift::endings;
use crate::lift::flag_arguments::FlagArguments;
use crate::lift::liveness::Liveness;
use crate::options::Instrumentation;
use crate::program::Program;
use crate::program::go::Role;

/// What the runtime needs to know of one instrumented unit.
#[derive(Debug, Default)]
pub struct Counting {
    pub counters: u32,
    /// The address of each indirect call or jump whose targets are recorded.
    pub sites: Vec<Addr>,
    /// How many slots those have between them.
    slots: u32,
    /// How many targets those could have between them, at a guess.
    targets: u64,
    nodes: u32,
    /// Its part of the tables, as `runtime/shared/format.rs` has it.
    pub description: Vec<u8>,
    /// Present if it counts in shards.
    checks: Option<Checks>,
}

impl Counting {
    /// How many bytes at the unit's entry a direct call skips.
    pub fn skip(&self) -> u8 {
        self.checks.as_ref().map_or(0, |checks| checks.skip)
    }
}

/// A program defines functions with these names, and calls them to have its counts written or cleared.
const REQUESTS: [(&str, Hook); 2] = [("rbolt_write_counts", Hook::Dump), ("rbolt_clear_counts", Hook::Clear)];

/// With `sharding`, each thread counts in a shard of its own. Otherwise all use atomic instructions.
pub fn instrument(
    program: Program<'_>,
    cfg: &mut Cfg,
    how: &Instrumentation,
    sharding: Option<&Sharding>,
) -> Result<(Arrangement, Counting), Pin> {
    let entry = cfg.block(Cfg::ENTRY).start;
    // Added code moves the stack pointer, and only a plain offset from it can be adjusted to match.
    if cfg.frame.as_ref().is_some_and(|frame| frame.has_expression_over(program.arch.facts().stack_pointer)) {
        return Err(Obstacle::Unwind.at(entry));
    }
    let system_calls = endings::mark(program, cfg);
    let unknown = FlagArguments::default();
    let liveness = Liveness::solve(program, cfg, sharding.map_or(&unknown, |sharding| &sharding.flag_arguments));
    let increments = Increments::for_function(program, entry, sharding);
    let flow = Flow::new(program, cfg, &liveness, increments);
    let tree = tree::span(&flow, how.conservative);
    let mut counting = Counting {
        counters: tree.counted.len() as u32,
        nodes: flow.nodes,
        description: tables::describe(program, cfg, &flow, &tree),
        checks: sharding.map(|sharding| arrivals::add(program, cfg, sharding, &system_calls)),
        ..Counting::default()
    };
    match increments {
        Increments::Go(conventions) if ends_go_process(program, entry) => {
            cfg.insert(Cfg::ENTRY, entry, |code| conventions.call_dump(code));
        }
        _ => serve_request(program, cfg),
    }

    let original = cfg.blocks.len();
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
        match increments.cost(free) {
            Some(_) => cfg.insert(block, at, |code| increments.emit(code, Target::Counter(counter), free)),
            // This function writes the profile, so it must move even if it cannot be counted.
            None if ends_go_process(program, entry) => {}
            None => return Err(Obstacle::NoRegisterForCounter.at(at)),
        }
    }
    // Recording a target may call the runtime, for which a goroutine's stack has no room.
    if !matches!(increments, Increments::Go(_)) {
        sites::instrument(program, cfg, sharding, liveness.are_flags_dead_at_jumps, &mut counting);
    }
    let inline = (0..original).flat_map(|index| [Some(BlockId::new(index)), following[index]]).flatten();
    let mut arrangement = Arrangement::whole(inline.chain(stubs).collect());
    arrangement.skips_entry_check = counting.skip() > 0;
    Ok((arrangement, counting))
}

/// Whether Go's runtime enters this function just before it ends or replaces the process by a raw system call.
pub fn ends_go_process(program: Program<'_>, entry: Addr) -> bool {
    matches!(program.go_function(entry).and_then(|function| function.role()), Some(Role::Exit | Role::BeforeExec))
}

/// Makes the unit call the runtime, if it is one of [`REQUESTS`].
fn serve_request(program: Program<'_>, cfg: &mut Cfg) {
    let entry = cfg.block(Cfg::ENTRY);
    let Some(function) = program.functions.starting_at(entry.start).map(|id| program.functions.get(id)) else { return };
    let first = entry.start + entry.prefix.into();
    for (name, hook) in REQUESTS {
        if program.functions.plain_names(program.image, function).any(|own| own == name.as_bytes()) {
            cfg.insert(Cfg::ENTRY, first, |code| program.arch.call_hook(code, hook));
        }
    }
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
