//! Reserves the addresses that Go's runtime needs after a function's code.

use crate::base::{Addr, OutAddr};
use crate::ir::code::{Code, Run};
use crate::program::Program;
use crate::program::go::Function;

/// Gives each fragment its trailer, and returns the marks that are in no fragment, sorted.
///
/// The runtime adds one to the pc of a sample or a mark, as if it were a return address, and then looks its function up.
/// So one more byte must belong to the function. A mark that has been dropped, as a jump may be, gets an address of its
/// own after the last fragment. It is never run: the runtime only asks for its source position.
pub(super) fn reserve_trailers(program: Program<'_>, function: Function<'_>, code: &mut Code) -> Box<[Addr]> {
    let marks = function.marks(program.image).unwrap_or_default();
    let mut places = vec![None; marks.len()];
    for fragment in &code.fragments {
        code.runs(fragment, |run| find_marks(&marks, &run, &mut places));
    }
    let lost: Box<[_]> = marks.into_iter().zip(places).filter(|(_, place)| place.is_none()).map(|it| it.0).collect();
    let quantum = program.arch.facts().code_alignment;
    for fragment in &mut code.fragments {
        fragment.trailer = u32::from(quantum == 1);
    }
    if let Some(last) = code.fragments.last_mut() {
        last.trailer += quantum * lost.len() as u32;
    }
    lost
}

/// Gives each of the sorted `marks` that has no place yet its address in `run`, if it has one there.
pub fn find_marks(marks: &[Addr], run: &Run, places: &mut [Option<OutAddr>]) {
    let start = run.origin.address;
    let end = start + if run.origin.copied { run.len.into() } else { 1 };
    for index in marks.partition_point(|&mark| mark < start)..marks.partition_point(|&mark| mark < end) {
        places[index].get_or_insert(run.start + (marks[index] - start));
    }
}
