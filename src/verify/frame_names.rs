//! Checks the dynamic symbols that the output adds so that `dladdr` can name moved code. Each must cover code of the
//! function whose name it has, and no symbol lookup may bind to one.

use anyhow::{Context, Result, ensure};
use goblin::elf::section_header::{SHT_DYNSYM, SHT_GNU_HASH, SHT_GNU_VERSYM, SHT_HASH};
use goblin::elf::sym::{STB_WEAK, STT_FUNC};
use goblin::elf::{SectionHeader, Sym};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Subject;
use super::file::word;
use crate::base::Addr;

/// The kinds of section that have an entry for each dynamic symbol.
pub const TABLES: [u32; 4] = [SHT_DYNSYM, SHT_GNU_HASH, SHT_HASH, SHT_GNU_VERSYM];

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
    let imports = old.iter().zip(&versions).filter(|(symbol, _)| symbol.st_shndx == 0);
    let borrowed: FxHashSet<u64> = imports.map(|(_, version)| version | VERSION_HIDDEN).collect();
    let mut originals = Vec::new();
    for (symbol, &version) in new.iter().zip(&versions).skip(old.len()) {
        let is_reference = (symbol.st_bind(), symbol.st_type(), symbol.st_shndx) == (STB_WEAK, STT_FUNC, 0);
        let mut namesakes = by_name.get(&symbol.st_name).into_iter().flatten();
        let found = namesakes.find(|&&index| describes(subject, &folded, symbol, &old[index]));
        let found = found.filter(|_| is_reference && (version == UNVERSIONED || borrowed.contains(&version)));
        let at = Addr(symbol.st_value);
        originals.push(*found.with_context(|| format!("the added dynamic symbol at {at} names no function's code"))?);
    }
    if let Some([before, after]) = entries(SHT_GNU_HASH, 4) {
        let is_right = adds_unreachable_chain(&before, &after, &versions, &originals);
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

/// Checks `.gnu.hash`, given as 32-bit words. The only change allowed is that the added symbols fill a bucket that was
/// empty or, if there is none, lengthen the last chain.
///
/// In that chain a lookup could pass over an original symbol because of its version, and go on to match the added one.
/// So where either has a version, the added symbol must have a false hash. `originals` has the index of each added
/// symbol's original.
fn adds_unreachable_chain(before: &[u64], after: &[u64], versions: &[u64], originals: &[usize]) -> Option<bool> {
    let [bucket_count, first_hashed, filter_words, _] = before.first_chunk()?.map(|it| it as usize);
    let buckets = 4 + 2 * filter_words..4 + 2 * filter_words + bucket_count;
    let count = versions.len() - originals.len();
    let end = buckets.end + count.checked_sub(first_hashed)?;
    let mut expected = before.get(..end)?.to_vec();
    match buckets.clone().find(|&bucket| expected[bucket] == 0) {
        Some(empty) => expected[empty] = count as u64,
        None => expected[end - 1] &= !1,
    }
    let chain_start = *expected[buckets.clone()].iter().max()? as usize;
    let (kept, added) = after.split_at_checked(end)?;
    let mut is_right = kept == expected && added.len() == originals.len();
    for (index, (&word, &original)) in added.iter().zip(originals).enumerate() {
        let is_same_hash = word | 1 == before.get(buckets.end + original.checked_sub(first_hashed)?)? | 1;
        let could_bind = original >= chain_start && versions[original].max(versions[count + index]) > UNVERSIONED;
        is_right &= is_same_hash != could_bind && (word & 1 == 1) == (index + 1 == originals.len());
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
