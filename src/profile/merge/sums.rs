//! The running sum of fdata profiles: one entry for each distinct record, shared by every thread.
//!
//! A record's *key* is its line up to the counts, in tidy spelling. Only checked keys enter the table, so a line that
//! starts with one needs no parsing but for its counts. Profiles of one program also list their records in much the
//! same order, so most lines start with the key that entered the table after the last line's, and need no hashing.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;
use std::sync::{Mutex, PoisonError, RwLock};

use anyhow::{Result, ensure};
use bstr::ByteSlice;
use indexmap::IndexSet;
use rayon::prelude::*;
use rustc_hash::FxBuildHasher;

use super::alike::ADVICE;
use super::scale::Scale;
use crate::format::fdata;
use crate::format::fdata::{Counts, Text};

type Keys = IndexSet<Box<[u8]>, FxBuildHasher>;

pub struct Sums<'a> {
    /// The file that decided whether these are samples or branches.
    first: &'a Path,
    is_sampled: bool,
    keys: RwLock<Keys>,
    totals: Mutex<Totals>,
}

#[derive(Default)]
struct Totals {
    /// By the index of the key.
    counts: Vec<Counts>,
    events: BTreeSet<Vec<u8>>,
    is_translated: bool,
}

impl<'a> Sums<'a> {
    pub fn like(text: &Text<'_>, path: &'a Path) -> Self {
        Self { first: path, is_sampled: text.is_sampled, keys: RwLock::default(), totals: Mutex::default() }
    }

    pub fn add(&self, text: &Text<'_>, scale: Scale) -> Result<()> {
        let kind = |is_sampled| if is_sampled { "plain samples" } else { "branches" };
        let (own, first, path) = (kind(text.is_sampled), kind(self.is_sampled), self.first.display());
        ensure!(own == first, "it counts {own}, and not the {first} of {path}; to mix them, {ADVICE}");
        let failure = text.chunks().into_par_iter().find_map_first(|chunk| self.add_chunk(text, chunk, scale).err());
        failure.map_or(Ok(()), Err)
    }

    fn add_chunk(&self, text: &Text<'_>, mut rest: &[u8], scale: Scale) -> Result<()> {
        let (mut found, mut new, mut headers) = (Vec::with_capacity(rest.len() / 32), Vec::new(), Vec::new());
        let keys = self.keys.read().unwrap_or_else(PoisonError::into_inner);
        let mut expected = 0;
        while !rest.is_empty() {
            let as_expected = || Some((expected, self.after_key(keys.get_index(expected)?, rest)?));
            if let Some((index, (counts, after))) = as_expected().or_else(|| self.look_up(&keys, rest)) {
                found.push((index, counts));
                (expected, rest) = (index + 1, after);
                continue;
            }
            let (line, after) = rest.split_once_str("\n").unwrap_or((rest, &[]));
            rest = after;
            match text.tidy(line)? {
                None => headers.extend(fdata::Header::parse(line.trim_ascii())),
                Some((key, counts)) => match keys.get_index_of(&key[..]) {
                    Some(index) => found.push((index, counts)),
                    None => new.push((key, counts)),
                },
            }
        }
        drop(keys);
        if !new.is_empty() {
            let mut keys = self.keys.write().unwrap_or_else(PoisonError::into_inner);
            found.extend(new.into_iter().map(|(key, counts)| (keys.insert_full(key.into()).0, counts)));
        }
        found.iter_mut().for_each(|(_, counts)| *counts = counts.map(|count| scale.apply(count)));
        self.totals.lock().unwrap_or_else(PoisonError::into_inner).add(&found, &headers);
        Ok(())
    }

    /// Finds the key of the first line, if that is tidy.
    fn look_up<'t>(&self, keys: &Keys, text: &'t [u8]) -> Option<(usize, (Counts, &'t [u8]))> {
        let line = &text[..text.find_byte(b'\n')?];
        let mut blanks = line.iter().enumerate().rev().filter(|&(_, &byte)| byte == b' ');
        let (last, _) = blanks.nth(usize::from(self.has_mispredictions(line)))?;
        let (index, key) = keys.get_full(&line[..=last])?;
        Some((index, self.after_key(key, text)?))
    }

    /// The counts and the following lines, if the first line is this key and tidy counts.
    fn after_key<'t>(&self, key: &[u8], text: &'t [u8]) -> Option<(Counts, &'t [u8])> {
        let rest = text.strip_prefix(key)?;
        let (mispredicted, rest) = if self.has_mispredictions(key) { number(rest, b' ')? } else { (0, rest) };
        let (count, rest) = number(rest, b'\n')?;
        Some((Counts { mispredicted, count }, rest))
    }

    fn has_mispredictions(&self, line: &[u8]) -> bool {
        !self.is_sampled && !fdata::is_memory_access(line)
    }

    pub fn into_text(self, scale: Scale) -> Vec<u8> {
        let keys = self.keys.read().unwrap_or_else(PoisonError::into_inner);
        let totals = self.totals.lock().unwrap_or_else(PoisonError::into_inner);
        let mut records: Vec<_> = keys.iter().zip(&totals.counts).collect();
        records.par_sort_by_cached_key(|&(key, _)| fdata::rank(key));
        let mut text = fdata::headers(self.is_sampled.then_some(&totals.events), totals.is_translated);
        for (key, counts) in records {
            let Counts { mispredicted, count } = counts.map(|count| scale.apply(count));
            text.extend_from_slice(key);
            let _ = match self.has_mispredictions(key) {
                true => writeln!(text, "{mispredicted} {count}"),
                false => writeln!(text, "{count}"),
            };
        }
        text
    }
}

impl Totals {
    fn add(&mut self, records: &[(usize, Counts)], headers: &[fdata::Header<'_>]) {
        for &(index, counts) in records {
            if index >= self.counts.len() {
                self.counts.resize(index + 1, Counts::default());
            }
            self.counts[index] += counts;
        }
        for header in headers {
            match header {
                fdata::Header::Samples { events } => self.events.extend(events.fields().map(Vec::from)),
                fdata::Header::Translated => self.is_translated = true,
            }
        }
    }
}

/// A decimal number that `end` follows, and what follows that. One so long that it might overflow is not read.
fn number(text: &[u8], end: u8) -> Option<(u64, &[u8])> {
    let mut value = 0_u64;
    for (index, &byte) in text.iter().enumerate().take(20) {
        if !byte.is_ascii_digit() {
            return (byte == end && index > 0).then(|| (value, &text[index + 1..]));
        }
        value = value.wrapping_mul(10).wrapping_add((byte - b'0').into());
    }
    None
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn sum(profiles: &[impl AsRef<[u8]>]) -> Result<String> {
        let sums = Sums::like(&Text::new(profiles[0].as_ref())?, Path::new("first"));
        profiles.iter().try_for_each(|profile| sums.add(&Text::new(profile.as_ref())?, Scale::NONE))?;
        Ok(String::from_utf8(sums.into_text(Scale::NONE))?)
    }

    #[test]
    fn any_order_and_spelling_gives_the_sorted_sum() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let mut expected = BTreeMap::<_, [u64; 2]>::new();
            let mut profiles = vec![String::new(); 4];
            for profile in &mut profiles {
                for _ in 0..rng.usize(1..60) {
                    let key @ (name, from, to) = (["f", r"g\ 1"][rng.usize(..2)], 7 * rng.u64(..4), rng.u64(..2));
                    let counts @ [wrong, count] = [rng.u64(..3), u64::MAX >> rng.u32(..64)];
                    let total = expected.entry(key).or_default();
                    *total = [0, 1].map(|index| total[index].saturating_add(counts[index]));
                    profile.push_str(&match rng.u8(..6) {
                        0 => format!("\n 2  {name} 0{from:X} 1 h {to}\t{wrong} {count}\r\n"),
                        _ => format!("1 {name} {from:x} 1 h {to} {wrong} {count}\n"),
                    });
                }
            }
            let line = |((name, from, to), [wrong, count]): (_, [u64; 2])| {
                format!("1 {name} {from:x} 1 h {to} {wrong} {count}\n")
            };
            assert_eq!(sum(&profiles).unwrap(), expected.into_iter().map(line).collect::<String>());
        }
    }

    #[test]
    fn headers_and_memory_accesses_are_kept() {
        let profiles = [
            "boltedcollection\nno_lbr cycles:u:\n4 a 0 3 [heap] 8 1\n1 f 0 2\n",
            "no_lbr\n1 f 0 3\nno_lbr b:\n4 a 0 3 [heap] 8 1",
        ];
        assert_eq!(sum(&profiles).unwrap(), "no_lbr b: cycles:u:\nboltedcollection\n1 f 0 5\n4 a 0 3 [heap] 8 2\n");
    }

    #[test]
    fn a_known_key_excuses_no_damage() {
        for tail in ["0\n", "0 \n", " 1\n", "0 1 2\n", "0 x\n", "0 18446744073709551616\n"] {
            let error = sum(&["1 f 0 1 g 0 0 1\n", &format!("1 f 0 1 g 0 0 1\n1 f 0 1 g 0 {tail}")]).unwrap_err();
            assert!(error.to_string().starts_with("line 2: "), "{tail:?} gave {error}");
        }
    }
}
