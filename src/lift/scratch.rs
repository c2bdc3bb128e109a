//! Finds a register that a far jump may overwrite, by reading ahead from where the jump lands.
//!
//! Old and new code expect the same state, so the input's code answers for both, lifted or not. A register is free
//! if every path overwrites it before anything might read it. At a function's entry some are also free by convention,
//! unless the code is seen to read them.

use rustc_hash::FxHashMap;

use crate::base::Addr;
use crate::ir::{Effect, Insn, Kind, Reg, RegSet};
use crate::program::Program;

/// How many bytes are read ahead in all, and at a time.
const BUDGET: u64 = 2048;
const STRIDE: u64 = 48;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    Within,
    Call,
    TailCall,
}

#[derive(Default)]
struct Explorer {
    /// Read on some path before being overwritten.
    read: RegSet,
    /// Not yet overwritten where some path went out of sight.
    unknown: RegSet,
    /// What any caller must expect to lose.
    lost: RegSet,
    /// Whether that matters enough to read on past a call.
    tracks_lost: bool,
    insns: Vec<Insn>,
    effects: Vec<Effect>,
    /// Where to go on, with what has been overwritten on the way there.
    pending: Vec<(Addr, RegSet)>,
}

pub fn free_at(program: Program<'_>, address: Addr, arrival: Arrival) -> Option<Reg> {
    let facts = program.arch.facts();
    let tracks_lost = arrival == Arrival::Call && !facts.temporaries.is_empty();
    let mut explorer = Explorer { tracks_lost, pending: vec![(address, RegSet::NONE)], ..Explorer::default() };
    // Reading on could only find more registers, and one is enough.
    explorer.explore(program, |explorer, killed| {
        let free = killed & !explorer.unknown & !explorer.read;
        arrival == Arrival::Within && explorer.pending.is_empty() && facts.scratch.iter().any(|&it| free.contains(it))
    });
    // What follows a function's last call is padding, and then the next function's entry.
    let holder = program.functions.around(address).map(|function| program.functions.get(function));
    let is_interior = holder.is_none_or(|function| function.start < address && address < function.end);
    let by_convention = match arrival {
        _ if is_interior => RegSet::NONE,
        Arrival::Within => RegSet::NONE,
        Arrival::Call => facts.call_scratch | (facts.temporaries & explorer.lost),
        Arrival::TailCall => facts.tail_call_scratch,
    };
    let free = (!explorer.unknown | by_convention) & !explorer.read;
    facts.scratch.iter().copied().find(|&register| free.contains(register))
}

/// Whether the code at this address is seen to read one of these registers before overwriting it.
pub fn is_read_at(program: Program<'_>, address: Addr, registers: RegSet) -> bool {
    let mut explorer = Explorer { pending: vec![(address, !registers)], ..Explorer::default() };
    explorer.explore(program, |_, killed| killed == RegSet::ALL);
    !explorer.read.is_empty()
}

impl Explorer {
    /// Follows every path until it goes out of sight, or is `settled` with what has been overwritten on it.
    fn explore(&mut self, program: Program<'_>, settled: impl Fn(&Self, RegSet) -> bool) {
        let (mut visited, mut spent) = (FxHashMap::<Addr, RegSet>::default(), 0);
        while let Some((address, killed)) = self.pending.pop() {
            let seen = visited.get(&address).copied();
            if seen.is_some_and(|seen| (seen & !killed).is_empty()) {
                continue;
            }
            let killed = seen.map_or(killed, |seen| seen & killed);
            visited.insert(address, killed);
            spent += STRIDE;
            if settled(self, killed) || spent > BUDGET || self.stride(program, address, killed).is_none() {
                self.unknown |= !killed;
            }
        }
    }

    /// Follows a few instructions. Gives `None` if there is no code to follow.
    fn stride(&mut self, program: Program<'_>, address: Addr, mut killed: RegSet) -> Option<()> {
        let end = program.image.section_at(address).filter(|section| section.is_code())?.end().min(address + STRIDE);
        self.insns.clear();
        program.arch.decode(program.image.code(address..end), address, &mut self.insns);
        // The last may have been cut short, or be half of a pair.
        let whole = self.insns.len().saturating_sub(2).max(1);
        for index in 0..whole {
            let insn = *self.insns.get(index)?;
            self.effects.clear();
            program.arch.effects(program.image.code(insn.addr..insn.end()), insn.addr, &mut self.effects);
            for effect in &self.effects {
                self.read |= effect.reads & !killed;
                self.lost |= effect.kills;
                killed |= effect.kills;
            }
            if !self.goes_on(program, &insn, &mut killed) {
                return Some(());
            }
        }
        self.pending.push((self.insns[whole - 1].end(), killed));
        Some(())
    }

    fn goes_on(&mut self, program: Program<'_>, insn: &Insn, killed: &mut RegSet) -> bool {
        let through_plt = insn.is_direct() && program.is_plt(insn.target);
        if through_plt || insn.kind == Kind::IndirectCall {
            self.lost = RegSet::ALL;
        }
        match insn.kind {
            Kind::Jump | Kind::Branch => self.pending.push((insn.target, *killed)),
            Kind::Call | Kind::IndirectCall | Kind::SystemCall => {
                self.unknown |= !(*killed | if through_plt { program.arch.facts().plt_clobbers } else { RegSet::NONE });
                // What follows can only add to what is lost.
                *killed = RegSet::ALL;
                return self.tracks_lost && self.lost != RegSet::ALL;
            }
            _ if !insn.falls_through() => self.unknown |= !*killed,
            _ => {}
        }
        insn.falls_through()
    }
}
