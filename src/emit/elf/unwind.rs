//! The new `.gcc_except_table`, `.eh_frame_hdr` and `.eh_frame`.
//!
//! Old code can still run, and debuggers read only one `.eh_frame`, so the new one starts with a copy of the old,
//! less the FDEs of any code that has been overwritten.

use std::ops::Range;

use anyhow::{Context, Result};
use gimli::constants::*;
use rayon::prelude::*;

use super::old_bytes::OldBytes;
use super::sections::{NewSegment, Sections};
use crate::base::{Addr, OutAddr};
use crate::format::unwind::FragmentTables;
use crate::format::unwind::{Fde, FrameTable, Pointer};
use crate::ir::code::{Origin, Run};
use crate::place::{Layout, Patch};
use crate::program::Program;

const TOO_FAR: &str = "its new unwind tables would lie too far from the code that they describe";

/// `.eh_frame_hdr` is a version, three encodings, a pointer and a count, and then two 32-bit distances for each FDE.
const SEARCH_HEADER_SIZE: u64 = 12;
const SEARCH_ENTRY_SIZE: u64 = 8;

/// Describes every fragment that has unwind information, and any old code whose description `ports` have outdated.
pub fn encode(layout: &Layout<'_>, ports: &[Patch]) -> Vec<FragmentTables> {
    let program = layout.program;
    let tables = layout.map.order().par_iter().map_init(Vec::new, |runs, &(owner, index)| {
        let lowered = &layout.map.moved()[owner as usize].lowered;
        lowered.unwind_tables(program, index as usize, |pad| layout.map.code(pad), runs)
    });
    // A port of one instruction runs in the state of the instruction that it replaces, so the old FDE stays right.
    // Only a target with far jumps has longer ones.
    let ports = if program.arch.capabilities().far_jumps.is_some() { ports } else { &[] };
    let patched =
        ports.par_chunk_by(|a, b| program.frames.covering(a.at) == program.frames.covering(b.at)).map(|ports| {
            let ranges: Vec<_> = ports.iter().map(|port| port.at..port.at + port.bytes.size().into()).collect();
            let id = program.frames.covering(ports[0].at).filter(|&id| !is_overwritten(layout, program.frames.fde(id)));
            let is_long = |port: &Patch| usize::from(port.bytes.size()) > program.arch.jump().len();
            program.frames.with_patches(id.filter(|_| ports.iter().any(is_long))?, &ranges)
        });
    patched.chain(tables).chain(stubs(program, layout)).flatten().collect()
}

fn is_overwritten(layout: &Layout<'_>, fde: &Fde<'_>) -> bool {
    layout.old_code.overwritten.overlaps(fde.start..fde.end)
}

/// Describes the jumps that are all that is left of overwritten functions.
fn stubs(program: Program<'_>, layout: &Layout<'_>) -> Vec<Option<FragmentTables>> {
    let tables = layout.old_code.stubs.par_iter().map(|stub| {
        let Range { start, end } = stub.bytes;
        program.frames.covering(start).filter(|&id| is_overwritten(layout, program.frames.fde(id)))?;
        // A folded function has the rows of the one whose copy it uses.
        let moved = layout.map.moved_at(start)?;
        let run = |offset: u64, len: u64, copied| {
            let origin = Origin { copied, ..Origin::added(program.entry(moved.unit) + offset) };
            Run { start: start.in_output() + offset, len: len as u32, origin, source: origin }
        };
        let pad = u64::from(stub.landing_pad);
        let runs = [run(0, pad, true), run(pad, end - start - pad, false)];
        let frame = moved.lowered.unwinding.rows()?;
        frame.encode(program.frames, program.arch.facts().stack_pointer, &runs[usize::from(pad == 0)..], |pad| {
            layout.map.code(pad)
        })
    });
    tables.collect()
}

/// The input's table without the FDEs of overwritten code, if there is any. Those are also disabled in the old section,
/// because a static program hands the old section to its unwinder, which looks there first.
pub fn surviving<'a>(layout: &Layout<'a>, old: &mut OldBytes<'_>, storage: &'a mut Vec<u8>) -> Option<FrameTable<'a>> {
    let frames = layout.old_code.is_reused().then_some(layout.program.frames)?;
    let mut retired = frames.bytes.to_vec();
    frames.fdes.iter().filter(|fde| is_overwritten(layout, fde)).for_each(|fde| frames.retire(fde, &mut retired));
    old.replace(frames.address, retired);
    Some(frames.without(|fde| is_overwritten(layout, fde), storage))
}

/// Adds the sections, and returns the index of `.eh_frame_hdr`. `embedded` is the table of rbolt's own code in the
/// output, with the address of that code.
pub fn add(
    sections: &mut Sections<'_>,
    segment: &mut NewSegment,
    old: &FrameTable<'_>,
    embedded: Option<(&FrameTable<'_>, OutAddr)>,
    fragments: Vec<FragmentTables>,
) -> Result<Option<usize>> {
    let (mut bytes, address) = (Vec::new(), next_address(segment));
    let lsdas: Option<Vec<_>> = fragments.iter().map(|fragment| fragment.append_lsda(&mut bytes, address)).collect();
    sections.add(segment, ".gcc_except_table", 4, bytes);

    // The search table comes first, because libdw uses it only if it meets that section before the other.
    let added = fragments.iter().filter(|fragment| old.covering(fragment.code.start).is_none()).count();
    let count = old.fdes.len() + added + embedded.map_or(0, |(table, _)| table.fdes.len());
    let header_address = next_address(segment);
    let address = (header_address + SEARCH_HEADER_SIZE + SEARCH_ENTRY_SIZE * count as u64).align_up(8);
    let copied = old.bytes.len() + embedded.map_or(0, |(table, _)| table.bytes.len());
    let size = copied + fragments.iter().map(FragmentTables::fde_size_bound).sum::<usize>();
    let mut frames = Frames { bytes: Vec::with_capacity(size), address, index: Vec::with_capacity(count) };
    frames.copy(old, 0).context(TOO_FAR)?;
    for (fragment, lsda) in fragments.iter().zip(lsdas.context(TOO_FAR)?) {
        let entry = (fragment.code.start, frames.address + frames.bytes.len() as u64);
        match old.covering(fragment.code.start) {
            Some(outdated) => {
                old.retire(old.fde(outdated), &mut frames.bytes);
                frames.index[outdated.index()] = entry;
            }
            None => frames.index.push(entry),
        }
        fragment.append_fde(old, lsda, &mut frames.bytes, frames.address).context(TOO_FAR)?;
    }
    if let Some((table, start)) = embedded {
        frames.copy(table, start.0).context(TOO_FAR)?;
    }
    if frames.bytes.is_empty() {
        return Ok(None);
    }
    frames.index.par_sort_by_key(|&(code, _)| code);
    frames.bytes.extend([0; 4]);
    let header = sections.add(segment, ".eh_frame_hdr", 4, frames.search_table(header_address).context(TOO_FAR)?);
    sections.add(segment, ".eh_frame", 8, frames.bytes);
    Ok(header)
}

/// Where the next table starts. The unwind codecs read and write with the same types, so to them this is an `Addr`.
fn next_address(segment: &NewSegment) -> Addr {
    Addr(segment.next(4).0)
}

/// The new `.eh_frame`, as it grows.
struct Frames {
    bytes: Vec<u8>,
    address: Addr,
    /// Each FDE's first instruction and its own address.
    index: Vec<(Addr, Addr)>,
}

impl Frames {
    /// Appends a table whose code has been moved up by `shift`.
    fn copy(&mut self, table: &FrameTable<'_>, shift: u64) -> Option<()> {
        let (offset, start) = (self.bytes.len(), self.address + self.bytes.len() as u64);
        self.bytes.extend_from_slice(table.bytes);
        self.index.extend(table.fdes.iter().map(|fde| (fde.start + shift, start + fde.offset.into())));
        table.pointers().try_for_each(|pointer| {
            Pointer { value: pointer.value + shift, ..pointer }.write(&mut self.bytes[offset..], start)
        })
    }

    fn search_table(&self, address: Addr) -> Option<Vec<u8>> {
        let encodings = [DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4, DW_EH_PE_datarel | DW_EH_PE_sdata4];
        let mut bytes = vec![1];
        bytes.extend(encodings.map(|encoding| encoding.0));
        bytes.extend(i32::try_from(self.address.from(address + 4)).ok()?.to_le_bytes());
        bytes.extend(u32::try_from(self.index.len()).ok()?.to_le_bytes());
        for place in self.index.iter().flat_map(|&(code, fde)| [code, fde]) {
            bytes.extend(i32::try_from(place.from(address)).ok()?.to_le_bytes());
        }
        Some(bytes)
    }
}
