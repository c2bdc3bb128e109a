//! Reads a unit's unwind rows and exception handlers from `.eh_frame` and `.gcc_except_table`.

use std::ops::Range;

use super::elf::Image;
use crate::base::Addr;
use crate::format::unwind::row::Interner;
use crate::format::unwind::{CallSite, Cie, Exceptions, FdeId, FrameTable, Handler, Personality, TableBytes, cfi};
use crate::ir::{Frame, Obstacle, Pin};

/// Reads the FDEs of a unit's parts into one [`Frame`]. A new fragment may mix blocks of several parts under one FDE,
/// so the parts must agree on everything but their rows: CIE parameters and personality routine.
pub fn read_frame(
    image: &Image<'_>,
    table: &FrameTable<'_>,
    parts: &[(Range<Addr>, FdeId)],
    personality: Personality,
) -> Result<Frame, Pin> {
    let cie_of = |id: FdeId| &table.cies[table.fde(id).cie as usize];
    let has_lsda = |id: FdeId| table.fde(id).lsda.is_some();
    let lead = parts.iter().find(|part| has_lsda(part.1)).unwrap_or(&parts[0]).1;
    let table_at = |address: Addr| {
        let section = image.section_at(address)?;
        Some(TableBytes {
            bytes: &section.data[(address - section.address) as usize..],
            address,
            next_table: table.next_lsda(address),
            is_fixed_address: !image.is_position_independent(),
        })
    };
    let mut parts = parts.to_vec();
    parts.sort_by_key(|part| part.0.start);

    let (mut interner, mut rows, mut initial) = (Interner::default(), Vec::new(), None);
    let mut exceptions = has_lsda(lead).then(|| Box::new(Exceptions::new(personality)));
    let unreadable = if personality == Personality::Known { Obstacle::ExceptionTable } else { Obstacle::Personality };
    for (range, id) in parts {
        let (fde, cie) = (table.fde(id), cie_of(id));
        let unsupported = Obstacle::Unwind.at(range.start);
        if cie.letters.contains(&b'S') {
            return Err(Obstacle::SignalFrame.at(range.start));
        }
        let same_personality = cie.personality.map(|it| it.value) == cie_of(lead).personality.map(|it| it.value);
        if !agree(cie, cie_of(lead)) || (has_lsda(id) && !same_personality) || range.end > fde.end {
            return Err(unsupported);
        }
        let mut own = Vec::new();
        let own_initial = cfi::evaluate(cie, fde, &mut interner, &mut own).ok_or(unsupported)?;
        if id == lead {
            initial = Some(own_initial);
        }
        let first = own.partition_point(|&(at, _)| at <= range.start).saturating_sub(1);
        own[first].0 = range.start;
        rows.pop_if(|&mut (at, _)| at == range.start);
        rows.extend(own[first..].iter().take_while(|&&(at, _)| at <= range.end));
        if let Some(exceptions) = &mut exceptions {
            match fde.lsda {
                Some(lsda) if lsda.encoding.is_indirect() => return Err(unsupported),
                Some(lsda) => table_at(lsda.value)
                    .and_then(|bytes| exceptions.add(bytes, fde.start..fde.end))
                    .ok_or(unreadable.at(range.start))?,
                None => exceptions.sites.push(CallSite { range, handler: Handler::default() }),
            }
        }
    }
    if exceptions.as_ref().is_some_and(|it| !it.sites.is_sorted_by(|a, b| a.range.end <= b.range.start)) {
        return Err(Obstacle::ExceptionTable.at(rows[0].0));
    }
    rows.shrink_to_fit();
    let unsupported = Obstacle::Unwind.at(rows[0].0);
    let frame =
        Frame { cie: table.fde(lead).cie, initial: initial.ok_or(unsupported)?, rows, pool: interner.pool, exceptions };
    let facts = image.arch.facts();
    let tied_to_address = facts.program_counter.is_some_and(|pc| frame.has_expression_over(pc));
    if tied_to_address || u64::from(facts.code_alignment) % cie_of(lead).code_factor != 0 {
        return Err(unsupported);
    }
    Ok(frame)
}

/// Whether the unwind state at `start` is the one that a call sets up. It is for a real function. A cold part usually
/// starts within its parent's frame.
pub fn starts_fresh(table: &FrameTable<'_>, id: FdeId, start: Addr) -> bool {
    let (fde, mut rows) = (table.fde(id), Vec::new());
    let initial = cfi::evaluate(&table.cies[fde.cie as usize], fde, &mut Interner::default(), &mut rows);
    initial.is_none_or(|initial| rows.iter().rfind(|row| row.0 <= start).is_some_and(|row| row.1 == initial))
}

/// Whether rows that were read under one CIE mean the same under the other.
fn agree(a: &Cie<'_>, b: &Cie<'_>) -> bool {
    (&a.letters, a.return_address, a.data_factor) == (&b.letters, b.return_address, b.data_factor)
}
