//! What lifting must know of a Go function, which its runtime's tables tell.

use object::U32;

use super::Lifter;
use crate::base::Addr;
use crate::format::go::pc_values::step_at;
use crate::format::go::{PREEMPTION, RESTARTABLE};
use crate::ir::cfg::{Cfg, Table};
use crate::ir::{Insn, Obstacle, Pin, RegSet};
use crate::program::Program;
use crate::program::elf::LE;
use crate::program::go::{Function, Role};
use crate::program::survey::pinning::lifted::Lifted as _;

/// Checks that the function's tables can be made afresh for new code. Its code ends at `end`.
pub(super) fn check_tables(program: Program<'_>, function: Function<'_>, end: Addr) -> Result<(), Pin> {
    let is_sound = || {
        let range = function.range().filter(|range| range.end == end)?;
        function.table_offsets().try_for_each(|offset| function.table(offset).map(drop))?;
        let mut places = function.marks(program.image)?.into_iter().chain(function.defer_return());
        places.all(|place| range.contains(&place)).then_some(())
    };
    is_sound().ok_or(Obstacle::GoTables.at(function.entry()))
}

/// Shortens the ports to what the old code's tables describe truly. A far jump takes several instructions, and a signal
/// may arrive between them. So the stack's depth must not change under a port, and no restartable sequence may lie there.
pub(super) fn shorten_ports(program: Program<'_>, function: Function<'_>, cfg: &mut Cfg) {
    let table = |offset: Option<&U32<_>>| offset.and_then(|offset| function.table(offset.get(LE))).unwrap_or_default();
    let (depths, preemption) = (table(Some(&function.record.stack_depths)), table(function.pc_data.get(PREEMPTION)));
    for port in &mut cfg.ports {
        let start = (cfg.blocks[port.block.index()].start - function.entry()) as u32 + u32::from(port.skip);
        let is_true = |&len: &u8| {
            let at = start + u32::from(len);
            step_at(&depths, at) == step_at(&depths, start)
                && preemption.get(step_at(&preemption, at)).is_none_or(|step| !RESTARTABLE.contains(&step.value))
        };
        let true_len = (0..port.room).take_while(is_true).count() as u8;
        port.room = port.room.min(true_len.max(program.arch.facts().long_jump_size));
    }
}

/// The no-ops of a Go function that must be kept, unlike those that only align a branch.
pub struct NeededNops {
    /// The marks of inlined calls and the places where a line starts, at which a debugger stops. They are sorted.
    places: Vec<Addr>,
}

impl NeededNops {
    pub fn of(program: Program<'_>, entry: Addr) -> Option<Self> {
        let function = program.go_function(entry)?;
        let mut places = function.marks(program.image)?;
        let lines = function.table(function.record.lines.get(LE))?;
        places.extend(lines.iter().map(|step| entry + step.end.into()));
        places.sort_unstable();
        Some(Self { places })
    }

    /// A no-op after a call keeps the return address at the call's own stack depth, even if the call never returns.
    pub fn include(&self, nop: &Insn, before: Option<&Insn>) -> bool {
        before.is_some_and(Insn::is_call) || self.places.binary_search(&nop.addr).is_ok()
    }
}

/// The registers that a call of `target` does not read. An assembly routine may preserve some of them for its caller,
/// so these are more than are [dead](dead_at) there.
pub(super) fn unread_by(program: Program<'_>, target: Option<Addr>) -> RegSet {
    let callee = target.and_then(|target| program.go_function(target));
    let is_routine = callee.is_some_and(|callee| callee.is_assembly() && callee.role() != Some(Role::Duff));
    dead_at(program, target.filter(|_| !is_routine))
}

/// The registers that are dead where Go code calls or jumps to `target`. `None` stands for an indirect call or a return.
pub(super) fn dead_at(program: Program<'_>, target: Option<Addr>) -> RegSet {
    let (Some(conventions), Some(module)) = (program.arch.capabilities().go, program.image.go.module()) else {
        return RegSet::NONE;
    };
    let Some(target) = target else { return conventions.dead_at_calls() };
    match module.function_around(target) {
        Some(callee) if callee.role() == Some(Role::Duff) => conventions.dead_at_assembly_calls() & RegSet::GENERAL,
        Some(callee) if callee.is_assembly() => conventions.dead_at_assembly_calls(),
        // Neither a linker's trampoline, which may lead to assembly, nor a place inside a function is an entry.
        Some(callee) if callee.entry() == target && !callee.is_foreign() => conventions.dead_at_calls(),
        // Only a call that never returns leads past the end of a function.
        Some(callee) if callee.range().is_some_and(|range| range.end <= target) => conventions.dead_at_calls(),
        _ => RegSet::NONE,
    }
}

impl Lifter<'_> {
    fn has_only_whole_tables(&self, cfg: &Cfg) -> bool {
        !self.has_unproved_jump() && !cfg.tables.iter().any(Table::may_leave)
    }

    /// Whether the old code can run no further than the jump at its entry. Only then may a Go function's address change,
    /// because the runtime must give the same entry for every pc of the function, and none may lie below the entry.
    pub(super) fn is_all_in_copy(&self, cfg: &Cfg) -> bool {
        matches!(cfg.ports[..], [port] if port.block == Cfg::ENTRY && port.room >= self.program.arch.facts().long_jump_size)
            && (cfg.never_leads_to_old_code || self.has_only_whole_tables(cfg))
    }
}
