//! The new `.sframe`. Old code keeps its entries, and the others are made from the new entries of `.eh_frame`, so that
//! the two tables cannot disagree.

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::sections::{Contents, NewSegment, Sections};
use crate::base::{Addr, RangeSet};
use crate::format::unwind::FrameTable;
use crate::format::unwind::sframe::{Bases, SECTION, Table};
use crate::place::Layout;

const ALIGNMENT: u64 = 8;

/// Adds the section if the input has one, and returns its index. The first `inherited` bytes of the new `.eh_frame` are
/// a copy of the old. After an error the input's section stays in force.
pub fn add(
    sections: &mut Sections<'_>,
    segment: &mut NewSegment,
    layout: &Layout<'_>,
    inherited: usize,
) -> Result<Option<usize>> {
    let old = layout.program.image.section(SECTION).filter(|it| !it.data.is_empty() && !layout.map.moved().is_empty());
    let Some(old) = old else { return Ok(None) };
    ensure!(old.is_loaded(), "it is not loaded");
    let mut table = Table::parse(old.data, old.address)?;
    ensure!(inherited > 0, "the input has no .eh_frame, from which new entries are made");
    let frames = sections.list.iter().rev().find_map(|section| match &section.contents {
        Contents::New(bytes) if section.name == b".eh_frame" => Some((bytes, Addr(section.address.0))),
        _ => None,
    });
    let (bytes, address) = frames.context("the output has no .eh_frame")?;
    let frames = FrameTable::parse(bytes, address, false)?;

    let new: Vec<_> = frames.fdes.iter().filter(|fde| fde.offset as usize >= inherited).collect();
    let outdated: RangeSet =
        new.iter().map(|fde| fde.start..fde.end).chain(layout.old_code.overwritten.iter()).collect();
    table.functions.retain(|function| !outdated.overlaps(function.code.clone()));
    let facts = layout.program.arch.facts();
    let bases = Bases { stack: facts.stack_pointer, frame: facts.frame_pointer };
    let added = new.par_iter().filter_map(|fde| table.translate(&frames.cies[fde.cie as usize], fde, bases));
    table.functions.extend(added.collect::<Vec<_>>());

    let bytes = table.encode(Addr(segment.next(ALIGNMENT).0)).context("it would lie too far from the code")?;
    let index = sections.add(segment, SECTION, ALIGNMENT, bytes);
    index.iter().for_each(|&index| sections.list[index].kind = old.kind);
    Ok(index)
}
