//! The bytes of new code and of its jump tables.

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::file::Piece;
use super::old::{Old, PIECE_SIZE};
use crate::ir::Addr;
use crate::ir::code::Fragment;
use crate::layout::Layout;

pub fn jump_tables(layout: &Layout<'_>) -> Result<Vec<u8>> {
    let (region, owners) = (&layout.regions.jump_tables, layout.moved.par_iter().enumerate());
    let tables = owners.flat_map_iter(|(owner, moved)| {
        moved.lowered.tables.iter().map(move |table| Some((table.offset as usize, layout.table_bytes(owner, table)?)))
    });
    let mut all = vec![0; (region.end - region.start) as usize];
    for (offset, bytes) in
        tables.collect::<Option<Vec<_>>>().context("internal error: a jump table no longer reaches")?
    {
        all[offset..][..bytes.len()].copy_from_slice(&bytes);
    }
    Ok(all)
}

pub fn pieces<'a>(layout: &'a Layout<'_>, old: &'a Old<'_>, offset_of: &dyn Fn(Addr) -> u64) -> Vec<Piece<'a>> {
    let fragments: Vec<_> = layout.fragments().collect();
    let groups: Vec<_> = fragments.chunk_by(|a, b| a.1.address.0 / PIECE_SIZE == b.1.address.0 / PIECE_SIZE).collect();
    let mut start = layout.regions.hot.start;
    let pieces = groups.iter().enumerate().map(|(index, group)| {
        let end = groups.get(index + 1).map_or(layout.regions.cold.end, |next| next[0].1.address);
        let (group, start) = (group.to_vec(), std::mem::replace(&mut start, end));
        let make = move || {
            let filler = old.image.arch.facts().filler;
            let mut bytes = Vec::with_capacity((end - start) as usize);
            for &(owner, fragment) in &group {
                bytes.resize((fragment.address - start) as usize, filler);
                append(layout, owner, fragment, &mut bytes)?;
            }
            bytes.resize((end - start) as usize, filler);
            old.patch(&mut bytes, start);
            Ok(bytes)
        };
        Piece::Deferred(offset_of(start), Box::new(make))
    });
    pieces.collect()
}

fn append(layout: &Layout<'_>, owner: usize, fragment: &Fragment, out: &mut Vec<u8>) -> Result<()> {
    let code = &layout.moved[owner].lowered.code;
    let (first, mut copied) = (out.len(), fragment.bytes.start as usize);
    for (_, link, site) in code.links_of(fragment) {
        out.extend_from_slice(&code.bytes[copied..link.at as usize]);
        let encoded = layout.encode(owner, link, site).filter(|encoded| encoded.size() == link.size);
        out.extend_from_slice(
            encoded.with_context(|| format!("internal error: the link at {site} no longer fits"))?.bytes(),
        );
        copied = link.at as usize + usize::from(link.template_len);
    }
    out.extend_from_slice(&code.bytes[copied..fragment.bytes.end as usize]);
    ensure!(
        (out.len() - first) as u64 == code.size(fragment),
        "internal error: the code at {} changed size",
        fragment.address
    );
    Ok(())
}
