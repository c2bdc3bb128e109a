//! Turns a YAML entry into records by address, for a function that has not changed.

use smallvec::SmallVec;

use super::{NOWHERE, OUTSIDE, Records};
use crate::base::{Addr, FuncId, UnitId};
use crate::format::yaml::{Block, Call, Entry, Hashes, Header};
use crate::ir::{Insn, Kind};
use crate::program::Program;
use crate::program::elf::Function;

/// How many bytes are decoded beyond a block's end. That is enough for any instruction, and any pair that acts as one.
const LOOKAHEAD: u64 = 16;

/// The functions that a YAML entry's offsets refer to. The offsets run through them in turn, as if they were
/// contiguous.
pub struct Space<'a>(SmallVec<[&'a Function; 2]>);

impl<'a> Space<'a> {
    pub fn of_unit(program: Program<'a>, unit: UnitId) -> Self {
        Self(program.parts(unit).collect())
    }

    pub fn of_function(function: &'a Function) -> Self {
        Self([function].into_iter().collect())
    }

    /// Each part, and the offset of its start.
    pub fn parts(&self) -> impl Iterator<Item = (&'a Function, u64)> {
        self.0.iter().scan(0, |next, &part| Some((part, std::mem::replace(next, *next + (part.end - part.start)))))
    }

    pub fn size(&self) -> u64 {
        self.0.iter().map(|part| part.end - part.start).sum()
    }

    pub fn offset(&self, address: Addr) -> Option<u64> {
        self.parts().find(|(part, _)| part.range().contains(&address)).map(|(part, base)| base + (address - part.start))
    }

    /// The address at an offset, and the end of its part.
    fn address(&self, offset: u64) -> Option<(Addr, Addr)> {
        let (part, base) = self.parts().find(|&(part, base)| offset < base + (part.end - part.start))?;
        Some((part.start + (offset - base), part.end))
    }
}

/// Turns an entry into records, finding its blocks by their offsets. `callees` has the function of each of the
/// document's entries. A count that plainly does not fit the code becomes a transfer to [`NOWHERE`].
pub(in crate::profile) fn by_offsets(
    program: Program<'_>,
    space: &Space<'_>,
    (header, entry): (&Header, &Entry),
    callees: &[Option<FuncId>],
) -> Records {
    let (start, is_own) = (space.0[0].start, header.hashes == Hashes::Own);
    let places: Vec<_> = offsets(header, entry, space).map(|offset| space.address(offset?)).collect();
    let mut starts: Vec<_> = places.iter().flatten().map(|&(address, _)| address).collect();
    starts.sort_unstable();

    let (mut records, mut insns, mut recursion) = (Records::default(), Vec::new(), 0_u64);
    let mut is_taken = vec![false; starts.len()];
    for (block, place) in entry.blocks.iter().zip(&places) {
        let next = place.map_or(0, |(address, _)| starts.partition_point(|&start| start <= address));
        let Some((address, end)) = place.filter(|_| !std::mem::replace(&mut is_taken[next - 1], true)) else {
            let counts =
                entry.edges(block).iter().map(|it| it.count).chain(entry.calls(block).iter().map(|it| it.count));
            records.transfer(start, NOWHERE, counts.fold(block.samples, u64::saturating_add));
            continue;
        };
        if header.is_sampled {
            if block.samples > 0 {
                records.samples.push((address, block.samples));
            }
            continue;
        }
        if block.count > 0 && (is_own || address != start) {
            records.floors.push((address, block.count));
        }
        // A block that ran on into the next has that one listed too.
        let limit = starts.get(next).map_or(end, |&next| next.min(end));
        insns.clear();
        program.arch.decode(program.image.code(address..end.min(limit + LOOKAHEAD)), address, &mut insns);
        let before_limit = &insns[..insns.partition_point(|insn| insn.addr < limit)];
        let (body, following) = insns.split_at(length(block, is_own, before_limit));
        let Some(last) = body.last() else { continue };

        for call in entry.calls(block) {
            let at = address + call.offset.into();
            let insn = body.get(body.partition_point(|insn| insn.end() <= at));
            let to = insn.map_or(NOWHERE, |insn| call_target(program, insn, call, callees));
            if to == start && insn.is_some_and(|insn| insn.is_call() || !insn.is_direct()) {
                recursion = recursion.saturating_add(call.count);
            }
            records.transfer(insn.unwrap_or(last).addr, to, call.count);
        }
        for edge in entry.edges(block) {
            let to = entry.position(edge.to).and_then(|position| places[position]).map_or(NOWHERE, |(to, _)| to);
            let reaches = |insn: &Insn| match insn.kind {
                Kind::IndirectJump => true,
                Kind::Jump | Kind::Branch if insn.target == to => true,
                _ => insn.falls_through() && insn.addr < to && to <= insn.end(),
            };
            match following.first() {
                _ if is_own || reaches(last) => records.transfer(last.addr, to, edge.count),
                // llvm-bolt keeps a jump in the block of the branch before it.
                Some(jump) if last.kind == Kind::Branch && jump.kind == Kind::Jump && jump.target == to => {
                    records.transfer(last.addr, jump.addr, edge.count);
                    records.transfer(jump.addr, to, edge.count);
                }
                _ => records.transfer(last.addr, NOWHERE, edge.count),
            }
        }
    }
    if !header.is_sampled {
        records.arrivals.push((start, entry.count.saturating_sub(recursion)));
    }
    records
}

fn offsets(header: &Header, entry: &Entry, space: &Space<'_>) -> impl Iterator<Item = Option<u64>> {
    // llvm-bolt keeps only the low 16 bits of an offset. Its blocks are in address order, so an offset that seems to go
    // backwards has wrapped round.
    let carries = header.hashes != Hashes::Own && !header.is_depth_first && space.size() > 1 << 16;
    entry.blocks.iter().scan(0, move |previous: &mut u64, block| {
        let low = block.hash & 0xffff;
        *previous = match block.far_offset {
            0 if carries => *previous + (low.wrapping_sub(*previous) & 0xffff),
            0 => low,
            far => far.into(),
        };
        Some((block.hash != 0 || block.id == 0).then_some(*previous))
    })
}

/// How many of these instructions, which start at a block, are that block's.
fn length(block: &Block, is_own: bool, insns: &[Insn]) -> usize {
    let ends_block = |insn: &Insn| insn.kind == Kind::Branch || !insn.falls_through();
    let length =
        if is_own { Some(block.insns as usize) } else { insns.iter().position(ends_block).map(|last| last + 1) };
    length.map_or(insns.len(), |length| length.max(1).min(insns.len()))
}

fn call_target(program: Program<'_>, insn: &Insn, call: &Call, callees: &[Option<FuncId>]) -> Addr {
    let callee = call.callee().and_then(|callee| callees[callee]).map(|callee| program.functions.get(callee));
    match callee {
        _ if !insn.is_direct() && !matches!(insn.kind, Kind::IndirectCall | Kind::IndirectJump) => NOWHERE,
        // A direct call may go through a linker's veneer, and otherwise says which of the callee's entries it takes.
        Some(callee)
            if !insn.is_direct()
                || (program.arch.capabilities().veneers.is_some() && !callee.range().contains(&insn.target)) =>
        {
            callee.start
        }
        _ if insn.is_direct() => insn.target,
        _ => OUTSIDE,
    }
}
