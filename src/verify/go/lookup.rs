//! Checks the tables by which the runtime tells whether a pc is Go's, and finds its function.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::Go;
use super::module::{INDEX, Module, PC_TABLES, RECORDS};
use crate::base::Addr;
use crate::verify::Subject;
use crate::verify::file::word;

/// `findfunctab` has a bucket for each 4 KiB of text: a position in the index, and a byte to add for each 256 bytes.
const BUCKET_SPAN: u64 = 4096;
const SUBBUCKET_SPAN: u64 = 256;
const BUCKET_SIZE: usize = 20;
const HEADER_SIZE: usize = 72;

pub fn check(subject: &Subject<'_>, go: &Go<'_>, foreign: Option<Range<Addr>>) -> Result<()> {
    check_index(subject, go)?;
    check_sections(subject, go, foreign)?;
    check_buckets(&go.new)?;
    check_header(subject, go)
}

/// The index must have the old entries, one for each fragment and one for the end. This covers `moduledataverify`.
fn check_index(subject: &Subject<'_>, Go { old, new, .. }: &Go<'_>) -> Result<()> {
    let fragments = subject.map.fragments.iter().filter(|it| old.holds(it.function)).map(|it| it.code.start);
    let expected = (0..old.function_count()).map(|position| old.start(position)).chain(fragments);
    let starts = (0..=new.function_count()).map(|position| new.start(position));
    ensure!(starts.clone().is_sorted(), "Go's index of functions is out of order");
    ensure!(new.pcs == (new.start(0)..new.start(new.function_count())), "Go's minpc and maxpc do not bound its index");
    ensure!(new.text.end == new.pcs.end, "Go's etext is not the end of its code");
    ensure!(starts.eq(expected.chain([new.pcs.end])), "Go's index does not list exactly its old and its new code");
    Ok(())
}

/// Go's code must be what it was, and beyond that only Go's fragments and the traps between them.
fn check_sections(subject: &Subject<'_>, Go { old, new, .. }: &Go<'_>, foreign: Option<Range<Addr>>) -> Result<()> {
    let Subject { output, map, .. } = subject;
    let is_in_place = new.sections.iter().all(|it| it.address == new.text.start + it.offsets.start)
        && new.sections.iter().flat_map(|it| [it.offsets.start, it.offsets.end]).is_sorted()
        && new.sections.last().is_some_and(|last| new.text.start + last.offsets.end == new.pcs.end);
    ensure!(is_in_place, "Go's textsectmap misplaces a section");
    let added = new.code.strip_prefix(&old.code[..]).context("Go's textsectmap changes the bounds of its old code")?;
    for code in added {
        let last = map.fragments[..map.fragments.partition_point(|it| it.code.start < code.end)].last();
        let is_bounded = map.fragment_at(code.start).is_some_and(|first| first.code.start == code.start)
            && output.read(code.clone()).is_some()
            && last.is_some_and(|last| last.code.end <= code.end);
        let is_apart = foreign.as_ref().is_none_or(|it| it.end <= code.start || code.end <= it.start);
        ensure!(is_bounded && is_apart, "Go's textsectmap has a section at {} that is not its new code", code.start);
    }
    for fragment in &map.fragments {
        let (is_go, place) = (old.holds(fragment.function), || subject.place(fragment.code.start));
        ensure!(is_go || !new.holds(fragment.code.start), "{}: Go's textsectmap takes it for Go code", place());
        ensure!(!is_go || new.holds(fragment.code.start), "{}: Go's textsectmap leaves it out", place());
    }
    Ok(())
}

/// `findfunc` searches upwards from where a bucket says, so that must not be beyond the function of any of its pcs.
fn check_buckets(module: &Module<'_>) -> Result<()> {
    for code in &module.code {
        let mut pc = code.start;
        while pc < code.end {
            let offset = pc - module.pcs.start;
            let bucket = module.buckets.chunks_exact(BUCKET_SIZE).nth((offset / BUCKET_SPAN) as usize);
            let part = (offset % BUCKET_SPAN / SUBBUCKET_SPAN) as usize;
            let first = bucket.map(|it| word(&it[..4]) as usize + usize::from(it[4 + part]));
            let is_found = first.zip(module.position_of(pc)).is_some_and(|(first, position)| first <= position);
            ensure!(is_found, "Go's findfunctab does not lead to the function at {pc}");
            pc = pc + (SUBBUCKET_SPAN - offset % SUBBUCKET_SPAN).min(code.end - pc);
        }
    }
    Ok(())
}

/// The runtime keeps the old header. Tools read the one in `.gopclntab`, which must lead them to the same tables.
fn check_header(subject: &Subject<'_>, Go { old, new, .. }: &Go<'_>) -> Result<()> {
    let Subject { original, output, .. } = subject;
    let section = output.section(".gopclntab").context("it has no .gopclntab")?;
    let (before, after) = (original.from(old.header), output.contents(section));
    let is_right = || {
        let words = |bytes: &[u8]| -> Option<[u64; 9]> {
            bytes.get(..HEADER_SIZE)?.chunks(8).map(word).collect::<Vec<_>>().try_into().ok()
        };
        let offset_of = |field| Some(new.pointers.read(output, new.address + field)? - Addr(section.sh_addr));
        let [magic, _, file_count, _, names, units, files, pc_tables, _] = words(before)?;
        let (count, text, index) = (new.function_count() as u64, new.text.start.0, offset_of(INDEX)?);
        let copied = HEADER_SIZE..pc_tables as usize;
        Some(
            words(after)? == [magic, count, file_count, text, names, units, files, pc_tables, index]
                && [offset_of(PC_TABLES)?, offset_of(RECORDS)?] == [pc_tables, index]
                && before.get(copied.clone())? == after.get(copied)?
                && after.get(index as usize..)?.len() >= new.records.len(),
        )
    };
    ensure!(is_right() == Some(true), "the header or the names in .gopclntab disagree with Go's moduledata");
    Ok(())
}
