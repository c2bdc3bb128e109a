//! Finds the calls that call stacks show to have run.
//!
//! The kernel follows the frame pointer, which in code that keeps none holds any value. A function that has not made its
//! frame yet is also listed straight below its caller's caller. So a return address is believed only if it follows a call
//! that can lead to the frame below it.

use rustc_hash::FxHashMap;

use super::bat::Translation;
use super::original::Original;
use super::tally::Frames;
use crate::base::{Addr, FuncId};
use crate::ir::{Insn, Kind};

/// Where a function can pass control without a frame being added, as by a tail call or to its cold part.
#[derive(Default)]
struct Jumps {
    /// In order.
    direct: Vec<FuncId>,
    has_indirect: bool,
}

impl Jumps {
    fn of(original: &Original<'_>, function: FuncId) -> Self {
        let insns = original.decode(function);
        let direct = insns.iter().filter(|insn| matches!(insn.kind, Kind::Jump | Kind::Branch));
        let mut direct: Vec<_> = direct.filter_map(|insn| original.function_at(insn.target)).collect();
        direct.sort_unstable();
        direct.dedup();
        Self { direct, has_indirect: insns.iter().any(|insn| insn.kind == Kind::IndirectJump) }
    }
}

/// The original addresses of those calls, in order.
pub fn calls(original: &Original<'_>, map: &Translation, frames: impl Iterator<Item = Frames>) -> Vec<Addr> {
    let mut jumps = FxHashMap::default();
    let mut can_lead = |call: &Insn, callee: Option<Addr>| {
        let Some(target) = original.function_at(call.target).filter(|_| call.is_direct()) else {
            return !call.is_direct() || callee.is_none();
        };
        let callee = callee.and_then(|at| original.function_at(map.origin(at)));
        callee == Some(target) || {
            let Jumps { direct, has_indirect } = jumps.entry(target).or_insert_with(|| Jumps::of(original, target));
            *has_indirect || callee.is_some_and(|callee| direct.binary_search(&callee).is_ok())
        }
    };
    let believed = frames.filter_map(|Frames { return_address, callee }| {
        call_before(original, map, return_address).filter(|call| can_lead(call, callee)).map(|call| call.addr)
    });
    let mut calls: Vec<_> = believed.collect();
    calls.sort_unstable();
    calls.dedup();
    calls
}

fn call_before(original: &Original<'_>, map: &Translation, return_address: Addr) -> Option<Insn> {
    let last_byte = map.piece(Addr(return_address.0.checked_sub(1)?));
    // New code that stands for a call may have any length, and need not end where its own call does.
    let ends_there = |call: &Insn| !last_byte.copied || call.end() == last_byte.origin + 1;
    original.notable_at(last_byte.origin).filter(|insn| insn.is_call() && ends_there(insn))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::testing::*;

    #[test]
    fn a_return_address_is_believed_only_after_a_call_that_can_lead_to_the_callee() {
        Source::default()
            .function("main", &[Label("call"), Call("direct"), Label("back"), Add(A, 1), Label("later"), Return])
            .function("direct", &[BranchIfZero(A, "done"), Jump("tail"), Label("done"), Return])
            .function("tail", &[Return])
            .function("other", &[Call("stub"), Label("from stub"), Return])
            .function("stub", &[JumpToRegister(A)])
            .check(|built| {
                let program = built.program;
                let original = Original::new(program.image, program.functions, program.names);
                let found = |return_address, callee: Option<_>| {
                    let frames = Frames {
                        return_address: built.address(return_address),
                        callee: callee.map(|name| built.address(name)),
                    };
                    calls(&original, &Translation::default(), [frames].into_iter())
                };
                for callee in ["done", "tail"] {
                    assert_eq!(found("back", Some(callee)), [built.address("call")]);
                }
                assert_eq!(found("from stub", None), [built.address("other")]);
                assert_eq!([found("back", Some("other")), found("back", None), found("later", Some("done"))], [[]; 3]);
            });
    }
}
