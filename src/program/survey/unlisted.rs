//! The ways into code that matter only if that code may be overwritten. While all old code stays runnable they need no
//! attention, so the survey's main lists leave them out, and they are looked for only with `-use-old-text`.

use object::elf;
use rayon::prelude::*;

use super::{How, Reference, Survey};
use crate::arch::Relocation;
use crate::base::Addr;
use crate::ir::{Insn, Kind, Obstacle};
use crate::program::Program;
use crate::program::elf::{Function, Functions, Image, LE, Rela};

/// How many relocations one task looks at.
const RELOCATIONS_PER_TASK: usize = 1 << 14;
/// The size of a word that holds a distance.
const DISTANCE_SIZE: u64 = 4;

/// Where control goes when it arrives just past the end of a function.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RunsInto {
    /// No-ops lead on to the function at this address.
    Function(Addr),
    /// A trap between functions, or whatever follows a call that never returns.
    Trap,
}

/// `None` unless the address is in the padding after a function, or follows a last call that never returns.
pub fn runs_into(program: Program<'_>, address: Addr) -> Option<RunsInto> {
    let id = program.functions.around(address.offset(-1))?;
    let (function, behaviour) = (program.functions.get(id), program.survey.behaviour(id));
    let ends_frame = address == function.end && function.fde.is_some_and(|it| program.frames.fde(it).end == address);
    if ends_frame && behaviour.last_call.is_some_and(|callee| program.callee(callee).never_returns) {
        return Some(RunsInto::Trap);
    }
    if !behaviour.is_padded || !(function.end..function.limit).contains(&address) {
        return None;
    }
    let mut insns = Vec::new();
    program.arch.decode(program.image.code(address..function.limit), address, &mut insns);
    let Some(stop) = insns.iter().find(|insn| insn.kind != Kind::Nop) else {
        return Some(RunsInto::Function(function.limit));
    };
    let bytes = program.image.code(stop.addr..stop.end());
    bytes.iter().all(|&byte| byte == program.arch.facts().filler).then_some(RunsInto::Trap)
}

/// None of these references can be patched. A call has the site 0, because where it comes from is not known.
pub(super) fn references(image: &Image<'_>, functions: &Functions, survey: &Survey) -> Vec<Reference> {
    let called = functions_with_unlisted_calls(functions, survey).chain(veneer_targets(image, survey));
    let mut references: Vec<_> = called.map(|target| Reference::new(target, Addr(0), How::Call)).collect();
    for (_, list) in image.static_relocations().filter(|(section, _)| section.is_code()) {
        let tasks = list.par_chunks(RELOCATIONS_PER_TASK);
        references
            .par_extend(tasks.flat_map_iter(|relocations| distances_in_code(image, functions, survey, relocations)));
    }
    references
}

/// The survey lists all the calls of a function, or none if the function was not expected to move.
fn functions_with_unlisted_calls(functions: &Functions, survey: &Survey) -> impl Iterator<Item = Addr> {
    let mut is_listed = vec![false; functions.len()];
    for id in survey.calls.iter().filter_map(|call| functions.around(call.target)) {
        is_listed[id.index()] = true;
    }
    let unlisted = functions.ids().filter(move |&id| survey.behaviour(id).is_called && !is_listed[id.index()]);
    unlisted.map(|id| functions.get(id).start)
}

/// A linker's veneer may read its target from a word that no relocation describes.
fn veneer_targets(image: &Image<'_>, survey: &Survey) -> impl Iterator<Item = Addr> {
    let loads = survey.all_references().iter().filter(|it| it.how == How::Pins(Obstacle::ReadAsData));
    loads.filter_map(|load| {
        let call = Insn { target: load.site, ..Insn::new(Addr(0), 0, Kind::Call) };
        let code = image.code(load.site..image.section_at(load.site)?.end());
        Some(image.arch.capabilities().veneers?.see_through(&call, code)?.target)
    })
}

/// Assembly may keep a table of distances to other functions among its instructions. The base of such a distance is
/// unknown, but lies in the function that holds the table. So each function that it may lead to gets a reference.
fn distances_in_code(
    image: &Image<'_>,
    functions: &Functions,
    survey: &Survey,
    relocations: &[Rela],
) -> Vec<Reference> {
    let mut references = Vec::new();
    // The function of the last relocation, with its instructions if it may hold data.
    let (mut current, mut insns) = (None, None);
    for rela in relocations {
        if !matches!(image.arch.relocation(rela.r_type(LE, false)), Relocation::Distance(_)) {
            continue;
        }
        let Some(symbol) = image.symtab.entries.get(rela.r_sym(LE, false) as usize) else { continue };
        let (place, named) = (Addr(rela.r_offset.get(LE)), Addr(symbol.st_value.get(LE)));
        let Some(id) = functions.around(place).filter(|_| functions.span.contains(&named)) else { continue };
        let function = functions.get(id);
        if current != Some(id) {
            (current, insns) = (Some(id), decode_if_it_may_hold_data(image, survey, function));
        }
        let is_data = insns.as_ref().map_or(place >= function.end, |insns| !is_operand(insns, place));
        if !is_data {
            continue;
        }
        let targets = if symbol.st_type() == elf::STT_SECTION {
            // The addend is the target's offset plus the distance from the unknown base to the word.
            let sum = named.offset(rela.r_addend.get(LE));
            Addr(sum.0.saturating_sub(place - function.start))..sum + DISTANCE_SIZE + 1
        } else {
            named..named + 1
        };
        let first = functions.all().partition_point(|function| function.limit <= targets.start);
        let reached = functions.all()[first..].iter().take_while(|function| function.start < targets.end);
        references.extend(reached.map(|function| Reference::new(function.start, place, How::Unexplained)));
    }
    references
}

/// A function with an FDE holds no data unless something refers to its inside, other than by a jump or a call.
fn decode_if_it_may_hold_data(image: &Image<'_>, survey: &Survey, function: &Function) -> Option<Vec<Insn>> {
    let inner = survey.references(function.start + 1..function.limit);
    if function.fde.is_some() && inner.iter().all(Reference::is_transfer) {
        return None;
    }
    let mut insns = Vec::new();
    image.arch.decode(image.code(function.range()), function.start, &mut insns);
    Some(insns)
}

/// Whether the word at `place` is the pc-relative operand of one of these instructions.
fn is_operand(insns: &[Insn], place: Addr) -> bool {
    let insn = insns[..insns.partition_point(|insn| insn.addr <= place)].last();
    insn.is_some_and(|it| place + DISTANCE_SIZE <= it.end() && (it.is_direct() || it.is_pc_relative()))
}
