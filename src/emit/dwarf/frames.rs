//! Updates `.debug_frame`, which is the only unwind information of code that is built without `.eh_frame`.

use anyhow::Result;
use gimli::SectionId;
use rayon::prelude::*;

use crate::base::Addr;
use crate::format::debug_sections::DebugSections;
use crate::format::unwind::{FrameTable, Personality};
use crate::place::Layout;
use crate::program::Program;
use crate::program::read_frame;

/// Returns the new section, if the input has one. A line is added to `left` for each function whose new code cannot be
/// described.
pub fn update(
    program: Program<'_>,
    layout: &Layout<'_>,
    sections: &DebugSections<'_>,
    left: &mut Vec<String>,
) -> Result<Option<Vec<u8>>> {
    let table = FrameTable::parse_debug(sections.get(SectionId::DebugFrame.name()))?;
    if table.fdes.is_empty() {
        return Ok(None);
    }
    let described = layout.map.moved().par_iter().filter_map(|moved| {
        let parts = program.parts(moved.unit).map(|part| Some((part.range(), table.first_within(part.range())?)));
        let Ok(frame) = read_frame(program.image, &table, &parts.collect::<Option<Vec<_>>>()?, Personality::Known)
        else {
            return Some(Err(moved.unit));
        };
        let code = &moved.lowered.code;
        let fragments = code.fragments.iter().filter_map(|fragment| {
            let mut runs = Vec::new();
            code.runs(fragment, |run| runs.push(run));
            frame.encode(&table, program.arch.facts().stack_pointer, &runs, Addr::in_output)
        });
        Some(Ok(fragments.collect::<Vec<_>>()))
    });

    let mut bytes = table.bytes.to_vec();
    let outdated = table.fdes.iter().filter(|fde| {
        // The entry of a discarded function starts at the edge of memory, and may reach into real code.
        program.functions.span.contains(&fde.start) && layout.old_code.overwritten.overlaps(fde.start..fde.end)
    });
    for fde in outdated {
        table.retire(fde, &mut bytes);
    }
    for fragments in described.collect::<Vec<_>>() {
        match fragments {
            Ok(fragments) => fragments.iter().for_each(|it| _ = it.append_fde(&table, Addr(0), &mut bytes, Addr(0))),
            Err(unit) => left.push(format!("the rows of {} in .debug_frame", program.name(unit))),
        }
    }
    Ok(Some(bytes))
}
