//! Finds a dead register that a far jump may use to hold its target, by reading ahead from where the jump lands.
//!
//! Old and new code expect the same machine state, so the input's code answers for both, whether or not it has been
//! lifted. A register is dead if every path overwrites it before anything might read it. At a function's entry the
//! calling convention makes some more registers dead, unless the code is seen to read them.

use rustc_hash::FxHashMap;

use crate::base::Addr;
use crate::ir::{Effect, Insn, Kind, Reg, RegSet};
use crate::program::Program;

/// How many bytes one search may decode. A register that is undecided by then counts as live, so a smaller value finds
/// fewer dead ones.
const BUDGET: u64 = 2048;
/// How many bytes are decoded at a time.
const STRIDE: u64 = 48;

/// How control gets to the address: by a jump within a function, a call or a tail call. That decides which registers
/// the calling convention leaves free.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    Within,
    Call,
    TailCall,
}

#[derive(Default)]
struct Explorer {
    /// The registers that some path reads before overwriting them.
    read: RegSet,
    /// The registers that were not yet overwritten where some path could be followed no further.
    unknown: RegSet,
    /// The registers that the code is seen to clobber, which no caller can expect to survive.
    lost: RegSet,
    /// Whether `lost` is needed. Only then is a path followed past a call.
    tracks_lost: bool,
    insns: Vec<Insn>,
    effects: Vec<Effect>,
    /// The addresses still to explore, each with the registers that were overwritten on the way there.
    pending: Vec<(Addr, RegSet)>,
}

/// A scratch register that is dead at `address`, if one can be found.
pub fn free_at(program: Program<'_>, address: Addr, arrival: Arrival) -> Option<Reg> {
    let far = program.arch.capabilities().far_jumps.as_ref()?;
    let tracks_lost = arrival == Arrival::Call && !far.temporaries.is_empty();
    let mut explorer = Explorer { tracks_lost, pending: vec![(address, RegSet::NONE)], ..Explorer::default() };
    // Stop at the first dead scratch register: reading on could only find more of them.
    explorer.explore(program, |explorer, killed| {
        let free = killed & !explorer.unknown & !explorer.read;
        arrival == Arrival::Within && explorer.pending.is_empty() && far.scratch.iter().any(|&it| free.contains(it))
    });
    // A jump to what follows a function's last call lands in padding, and runs on into the next function's entry. So an
    // address in padding is not interior.
    let enclosing = program.functions.around(address).map(|function| program.functions.get(function));
    let is_interior = enclosing.is_none_or(|function| function.start < address && address < function.end);
    let by_convention = match arrival {
        _ if is_interior => RegSet::NONE,
        Arrival::Within => RegSet::NONE,
        Arrival::Call => far.call_scratch | (far.temporaries & explorer.lost),
        Arrival::TailCall => far.tail_call_scratch,
    };
    let free = (!explorer.unknown | by_convention) & !explorer.read;
    far.scratch.iter().copied().find(|&register| free.contains(register))
}

/// Whether the code at `address` is seen to read one of `registers` before overwriting it.
pub fn is_read_at(program: Program<'_>, address: Addr, registers: RegSet) -> bool {
    let mut explorer = Explorer { pending: vec![(address, !registers)], ..Explorer::default() };
    explorer.explore(program, |_, killed| killed == RegSet::ALL);
    !explorer.read.is_empty()
}

impl Explorer {
    /// Follows every path until it cannot be followed further, or until `settled` says that the registers overwritten
    /// on it are enough.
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

    /// Follows up to [`STRIDE`] bytes of instructions. Returns `None` if there is no code at `address`.
    fn stride(&mut self, program: Program<'_>, address: Addr, mut killed: RegSet) -> Option<()> {
        let end = program.image.section_at(address).filter(|section| section.is_code())?.end().min(address + STRIDE);
        self.insns.clear();
        program.arch.decode(program.image.code(address..end), address, &mut self.insns);
        // The last instruction may have been cut short, and the one before it may be the first half of a pair. Both are
        // left for the next stride.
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

    /// Takes account of an instruction's control flow. Returns whether the path goes on to the next instruction.
    fn goes_on(&mut self, program: Program<'_>, insn: &Insn, killed: &mut RegSet) -> bool {
        let through_plt = insn.is_direct() && program.is_plt(insn.target);
        if through_plt || insn.kind == Kind::IndirectCall {
            self.lost = RegSet::ALL;
        }
        match insn.kind {
            Kind::Jump | Kind::Branch => self.pending.push((insn.target, *killed)),
            Kind::Call | Kind::IndirectCall | Kind::SystemCall => {
                self.unknown |= !(*killed | if through_plt { program.arch.facts().plt_clobbers } else { RegSet::NONE });
                // Code after a call cannot show any register to be dead. It can only add to `lost`.
                *killed = RegSet::ALL;
                return self.tracks_lost && self.lost != RegSet::ALL;
            }
            _ if !insn.falls_through() => self.unknown |= !*killed,
            _ => {}
        }
        insn.falls_through()
    }
}
