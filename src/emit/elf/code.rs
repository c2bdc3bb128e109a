//! The bytes of new code and of its jump tables.

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::file::Chunk;
use super::old_bytes::{CHUNK_SIZE, OldBytes};
use super::sections::NewSegment;
use crate::arch::Facts;
use crate::base::{Addr, OutAddr, overlay};
use crate::ir::LinkKind;
use crate::ir::code::Fragment;
use crate::place::Layout;

/// The copies of all jump tables, each at the offset that placement gave it.
pub fn jump_tables(layout: &Layout<'_>) -> Result<Vec<u8>> {
    let (region, owners) = (&layout.regions.jump_tables, layout.map.moved().par_iter().enumerate());
    let tables = owners.flat_map_iter(|(owner, moved)| {
        moved
            .lowered
            .tables
            .iter()
            .map(move |table| Some((table.offset as usize, layout.linker().table_bytes(owner, table)?)))
    });
    let mut all = vec![0; (region.end - region.start) as usize];
    for (offset, bytes) in
        tables.collect::<Option<Vec<_>>>().context("internal error: a jump table no longer reaches")?
    {
        all[offset..][..bytes.len()].copy_from_slice(&bytes);
    }
    Ok(all)
}

/// The new executable segment, with traps between the fragments and where the runtime will go.
pub fn chunks<'a>(layout: &'a Layout<'_>, old: &'a OldBytes<'_>, segment: &NewSegment) -> Vec<Chunk<'a>> {
    let code = &layout.regions.code;
    let chunks = (code.start.0..code.end.0).step_by(CHUNK_SIZE as usize).map(OutAddr).map(|start| {
        let make = move || {
            let mut bytes = vec![old.image.arch.facts().filler; CHUNK_SIZE.min(code.end - start) as usize];
            put_fragments(layout, &mut bytes, start)?;
            old.patch(&mut bytes, start);
            Ok(bytes)
        };
        Chunk::Deferred(segment.offset_of(start), Box::new(make))
    });
    chunks.collect()
}

/// Writes traps and new code over the old code that can no longer run, within `bytes`, which start at `start`.
pub fn overwrite(layout: &Layout<'_>, bytes: &mut [u8], start: Addr) -> Result<()> {
    if !layout.old_code.is_reused() {
        return Ok(());
    }
    let end = start + bytes.len() as u64;
    for span in layout.old_code.overwritten.overlapping(start..end) {
        let [first, last] = [span.start, span.end].map(|at| (at.clamp(start, end) - start) as usize);
        bytes[first..last].fill(layout.program.arch.facts().filler);
    }
    put_fragments(layout, bytes, start.in_output())
}

/// Writes the new code that falls within `bytes`, which start at `start`.
fn put_fragments(layout: &Layout<'_>, bytes: &mut [u8], start: OutAddr) -> Result<()> {
    let mut code = Vec::new();
    for (owner, fragment) in layout.map.fragments_over(start..start + bytes.len() as u64) {
        code.clear();
        append(layout, owner, fragment, &mut code)?;
        overlay(bytes, start, &code, fragment.address);
    }
    Ok(())
}

fn append_nops(facts: &Facts, mut size: usize, out: &mut Vec<u8>) {
    while let Some(nop) = facts.nops.iter().find(|nop| nop.len() <= size) {
        out.extend_from_slice(nop);
        size -= nop.len();
    }
}

/// Appends a fragment's bytes, with each link in its final form.
fn append(layout: &Layout<'_>, owner: usize, fragment: &Fragment, out: &mut Vec<u8>) -> Result<()> {
    let code = &layout.map.moved()[owner].lowered.code;
    let (first, mut copied) = (out.len(), fragment.bytes.start as usize);
    for (_, link, site) in code.links_of(fragment) {
        out.extend_from_slice(&code.bytes[copied..link.at as usize]);
        copied = link.at as usize + usize::from(link.template_len);
        if matches!(link.kind, LinkKind::Padding(_)) {
            append_nops(layout.program.arch.facts(), link.size.into(), out);
            continue;
        }
        let encoded = layout.linker().encode(owner, &link, site).filter(|encoded| encoded.size() == link.size);
        out.extend_from_slice(
            encoded.with_context(|| format!("internal error: the link at {site} no longer fits"))?.bytes(),
        );
    }
    out.extend_from_slice(&code.bytes[copied..fragment.bytes.end as usize]);
    ensure!(
        (out.len() - first) as u64 == code.size(fragment),
        "internal error: the code at {} changed size",
        fragment.address
    );
    Ok(())
}
