//! Checks the dynamic symbols that the output adds so that `dladdr` can name moved code. Each must cover code of the
//! function whose name it has, and no symbol lookup may bind to one.

use anyhow::{Context, Result, ensure};
use goblin::elf::section_header::{SHT_DYNSYM, SHT_GNU_HASH, SHT_GNU_VERNEED, SHT_GNU_VERSYM, SHT_HASH};
use goblin::elf::sym::{STB_WEAK, STT_FUNC};
use goblin::elf::{SectionHeader, Sym};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Subject;
use super::file::word;
use crate::base::Addr;

/// The kinds of section that may grow when dynamic symbols are added.
pub const TABLES: [u32; 5] = [SHT_DYNSYM, SHT_GNU_HASH, SHT_HASH, SHT_GNU_VERSYM, SHT_GNU_VERNEED];

const VERSION_HIDDEN: u64 = 0x8000;
const UNVERSIONED: u64 = 1;

/// `sections` pairs each loaded section of the original with the output's.
pub fn check(subject: &Subject<'_>, sections: &[(&SectionHeader, &SectionHeader)]) -> Result<()> {
    let Subject { original, output, map, .. } = subject;
    let table = |kind| sections.iter().find(|(old, _)| old.sh_type == kind && old.sh_size > 0);
    let (old, new): (Vec<_>, Vec<_>) = match table(SHT_DYNSYM) {
        Some((old, new)) => (original.symbols(old).collect(), output.symbols(new).collect()),
        None => Default::default(),
    };
    ensure!(new.len() >= old.len(), "it has fewer dynamic symbols than the original");
    for (before, after) in sections.iter().filter(|(it, _)| TABLES.contains(&it.sh_type) && it.sh_type != SHT_DYNSYM) {
        let is_extended = new.len() > old.len() && table(before.sh_type).is_some_and(|it| it.0 == *before);
        let is_same = original.contents(before) == output.contents(after);
        ensure!(is_extended || is_same, "{} has changed", original.name(before));
    }
    if new.len() == old.len() {
        return Ok(());
    }

    let entries = |kind, width| {
        let numbers = |bytes: &[u8]| bytes.chunks_exact(width).map(word).collect::<Vec<_>>();
        table(kind).map(|(before, after)| [numbers(original.contents(before)), numbers(output.contents(after))])
    };
    let versions = match entries(SHT_GNU_VERSYM, 2) {
        Some([before, after]) => {
            let is_kept = after.len() == new.len() && before.get(..old.len()) == after.get(..old.len());
            ensure!(is_kept, "the versions of its dynamic symbols have changed");
            after
        }
        None => vec![UNVERSIONED; new.len()],
    };
    let mut by_name: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
    for (index, symbol) in old.iter().enumerate().filter(|(_, it)| it.st_shndx != 0) {
        by_name.entry(symbol.st_name).or_default().push(index);
    }
    let folded: FxHashSet<Addr> = map.folds.iter().flatten().copied().collect();
    // The added symbols share one version: none, or a hidden one that no original symbol has.
    let shared = versions[old.len()];
    let is_unused = versions[..old.len()].iter().all(|version| version | VERSION_HIDDEN != shared);
    let is_harmless = shared == UNVERSIONED || (shared & VERSION_HIDDEN != 0 && is_unused);
    let mut originals = Vec::new();
    for (symbol, &version) in new.iter().zip(&versions).skip(old.len()) {
        let is_reference = (symbol.st_bind(), symbol.st_type(), symbol.st_shndx) == (STB_WEAK, STT_FUNC, 0);
        let mut namesakes = by_name.get(&symbol.st_name).into_iter().flatten();
        let found = namesakes.find(|&&index| describes(subject, &folded, symbol, &old[index]));
        let found = found.filter(|_| is_reference && is_harmless && version == shared);
        let at = Addr(symbol.st_value);
        originals.push(*found.with_context(|| format!("the added dynamic symbol at {at} names no function's code"))?);
    }
    if let Some([before, after]) = entries(SHT_GNU_VERNEED, 4) {
        let is_right = if shared == UNVERSIONED {
            before == after
        } else {
            adds_hidden_need(&before, &after, shared) == Some(true)
        };
        ensure!(is_right, "the versions that it needs have wrongly changed");
    }
    if let Some(([before, after], (symbols, _))) = entries(SHT_GNU_HASH, 4).zip(table(SHT_DYNSYM)) {
        let hashes: Vec<_> = old.iter().map(|symbol| gnu_hash(original.symbol_name(symbols, symbol))).collect();
        let is_right = adds_unreachable_chain(&before, &after, &hashes, &originals);
        ensure!(is_right == Some(true), "its GNU hash table has wrongly changed");
    }
    if let Some([before, after]) = entries(SHT_HASH, 4) {
        let is_right = keeps_chains(&before, &after, old.len(), &originals);
        ensure!(is_right == Some(true), "its System V hash table has wrongly changed");
    }
    Ok(())
}

/// Whether an added symbol starts at the old body of the original symbol's function, or within a new copy of that
/// function's code.
fn describes(subject: &Subject<'_>, folded: &FxHashSet<Addr>, added: &Sym, original: &Sym) -> bool {
    let (start, function) = (Addr(added.st_value), Addr(original.st_value));
    let Some(fragment) = subject.map.fragment_at(start).filter(|_| start != function) else { return start == function };
    let origin = subject.map.run_in(fragment, start).origin_of(start);
    let is_shared = folded.contains(&function) && folded.contains(&fragment.function);
    fragment.function == function || is_shared || origin - function < original.st_size.max(1)
}

/// What `.gnu.version_r`, given as 32-bit words, lists: each version's file, hash, flags and index, and name.
fn needed_versions(table: &[u64]) -> Option<Vec<[u64; 4]>> {
    let entry_at = |offset: u64| table.get(offset as usize / 4..)?.first_chunk::<4>().copied();
    let (mut needed, mut offset) = (Vec::new(), 0);
    loop {
        let [format_and_count, file, to_versions, to_next_file] = entry_at(offset)?;
        let mut at = offset + to_versions;
        for remaining in (0..format_and_count >> 16).rev() {
            let [hash, flags_and_index, name, to_next] = entry_at(at)?;
            // Linkers go by the count and loaders by the links, so the two must agree.
            if (remaining == 0) != (to_next == 0) {
                return None;
            }
            needed.push([file, hash, flags_and_index, name]);
            at += to_next;
        }
        if to_next_file == 0 {
            return Some(needed);
        }
        offset += to_next_file;
    }
}

/// Checks `.gnu.version_r`. The only change allowed is two more entries, for the index `hidden` with and without its
/// hidden bit. They must name a version that the file needs already.
fn adds_hidden_need(before: &[u64], after: &[u64], hidden: u64) -> Option<bool> {
    let (old, new) = (needed_versions(before)?, needed_versions(after)?);
    let (added, kept): (Vec<_>, Vec<_>) = new.into_iter().partition(|it| it[2] >> 16 | VERSION_HIDDEN == hidden);
    let without_index = |&[file, hash, flags_and_index, name]: &[u64; 4]| [file, hash, flags_and_index & 0xffff, name];
    let are_needed = added.iter().all(|copy| old.iter().any(|it| without_index(it) == without_index(copy)));
    Some(kept == old && are_needed && added.iter().map(|it| it[2] >> 16).eq([hidden, hidden ^ VERSION_HIDDEN]))
}

fn gnu_hash(name: &[u8]) -> usize {
    name.iter().fold(5381_u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into())) as usize
}

/// Checks `.gnu.hash`, given as 32-bit words. Every name must lead to the chain that it led to before, and the added
/// symbols must form one more chain, which has a bucket.
///
/// `hashes` has the hash of each original symbol's name, and `originals` the index of each added symbol's original.
fn adds_unreachable_chain(before: &[u64], after: &[u64], hashes: &[usize], originals: &[usize]) -> Option<bool> {
    let [old_count, first_hashed, filter_words, _] = before.first_chunk()?.map(|it| it as usize);
    let (new_count, head) = (*after.first()? as usize, 4 + 2 * filter_words);
    let (old_buckets, old_chains) = before.get(head..)?.split_at_checked(old_count)?;
    let (new_buckets, new_chains) = after.get(head..)?.split_at_checked(new_count)?;
    let (hashed, added_start) = (hashes.get(first_hashed..)?, hashes.len() as u64);
    let (kept, added) = new_chains.split_at_checked(hashed.len())?;

    let mut is_right = before[1..head] == after[1..head] && kept == old_chains.get(..hashed.len())?;
    is_right &= added.len() == originals.len() && new_buckets.contains(&added_start);
    for (index, &start) in new_buckets.iter().enumerate() {
        is_right &= [0, added_start, old_buckets[index.checked_rem(old_count)?]].contains(&start);
    }
    for hash in hashed {
        is_right &= new_buckets[hash.checked_rem(new_count)?] == old_buckets[hash.checked_rem(old_count)?];
    }
    for (index, (&word, &original)) in added.iter().zip(originals).enumerate() {
        let is_same_hash = word | 1 == kept.get(original.checked_sub(first_hashed)?)? | 1;
        is_right &= is_same_hash && (word & 1 == 1) == (index + 1 == originals.len());
    }
    Some(is_right)
}

/// Checks `.hash`, given as 32-bit words. Every chain must be unchanged, except that added symbols may directly follow
/// their originals.
fn keeps_chains(before: &[u64], after: &[u64], count: usize, originals: &[usize]) -> Option<bool> {
    let chains = 2 + *before.first()? as usize;
    let total = count + originals.len();
    let mut is_kept = after.len() == chains + total && after[..2] == [before[0], total as u64];
    is_kept &= before.get(2..chains)? == after.get(2..chains)?;
    for index in 0..count {
        let mut next = *after.get(chains + index)? as usize;
        // The loop is bounded so that it ends on a damaged chain that is a cycle.
        for _ in 0..originals.len() {
            if next < count || originals.get(next - count) != Some(&index) {
                break;
            }
            next = *after.get(chains + next)? as usize;
        }
        is_kept &= next as u64 == *before.get(chains + index)?;
    }
    Some(is_kept)
}
