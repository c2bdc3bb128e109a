//! Parses `.rbolt.map`, the output's own account of what was done to it.
//!
//! The map only tells the verifier what to compare with what. Each of its claims is checked against the bytes of the
//! two files.

use std::io::Read as _;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use gimli::{EndianSlice, LittleEndian, Reader as _};
use rustc_hash::FxHashMap;

use super::placement::Claims;
use super::reuse::Reuse;
use crate::base::Addr;
use crate::format::verifier_map::{BOUND_CALLS, COMPRESSED_VERSION, INLINED_FRAMES, OVERWRITTEN, SHARED_TRAP};
use crate::format::verifier_map::{CONTINUATIONS, FOLDS, OLD_DEBUG_INFO, ORIGINAL_ID, REPLACEMENTS, SECTION};

/// The most bytes that one patch in old code may claim. No jump or reference is longer.
const LONGEST_PATCH: u8 = 16;
/// A map that unpacks to this many times the size of its file is damaged. No run takes that much more than its code.
const LARGEST_RATIO: u64 = 16;

#[derive(Default)]
pub struct Map {
    pub is_instrumented: bool,
    /// Whether some debug information could not be updated.
    pub has_old_debug_info: bool,
    /// Whether debug information gives inlined code its caller's frames too. Early outputs give it only the callee's.
    pub has_inlined_frames: bool,
    /// Whether a call through the PLT may go straight to the file's own function.
    pub has_bound_calls: bool,
    /// The original's build-id. Empty if it has none, and in early outputs.
    pub original_id: Vec<u8>,
    pub placement: Claims,
    pub reuse: Reuse,
    /// The fragments, and the runs of all of them, are in address order.
    pub fragments: Vec<Fragment>,
    pub runs: Vec<Run>,
    pub entry_points: Vec<EntryPoint>,
    /// For each entry point's old address: its new address, and whether pointers may be redirected there.
    entered: FxHashMap<Addr, (Addr, bool)>,
    /// The copied jump tables, sorted by function.
    pub tables: Vec<Table>,
    /// The references in old code that were redirected, in address order.
    pub fields: Vec<Range<Addr>>,
    /// The jumps that were written over old code, in address order.
    pub ports: Vec<Range<Addr>>,
    /// For each folded function, its entry in the original and that of the identical function which was kept.
    pub folds: Vec<[Addr; 2]>,
    /// The new code that stands for an instruction without being a copy of it, by address. Control enters each of the
    /// first list from anywhere, and each of the second only from other code that stands for the same instruction.
    replacements: Vec<Range<Addr>>,
    continuations: Vec<Range<Addr>>,
}

pub struct Fragment {
    /// The old entry of the function that the fragment belongs to.
    pub function: Addr,
    pub code: Range<Addr>,
    pub runs: Range<usize>,
}

/// A range of new code and where it came from. If `is_copy`, it matches the original byte for byte from `origin` on,
/// apart from displacements. Otherwise all of it stands for the one instruction at `origin`.
#[derive(Clone, Copy)]
pub struct Run {
    pub start: Addr,
    pub origin: Addr,
    pub len: u32,
    pub is_copy: bool,
}

pub struct EntryPoint {
    pub old: Addr,
    pub new: Addr,
}

/// A jump table and its copy. An entry leads to `anchor + (entry << shift)`. `width` and `is_signed` describe the
/// original's entries. If those are narrower than four bytes, the copy's are four bytes wide and signed.
pub struct Table {
    pub function: Addr,
    pub original: Addr,
    pub copy: Addr,
    pub anchor: Addr,
    pub len: u32,
    pub width: u8,
    pub is_signed: bool,
    pub shift: u8,
}

impl Run {
    pub fn end(&self) -> Addr {
        self.start + self.len.into()
    }

    pub fn origin_of(&self, address: Addr) -> Addr {
        if self.is_copy { self.origin + (address - self.start) } else { self.origin }
    }
}

type ByteReader<'a> = EndianSlice<'a, LittleEndian>;

fn address(input: &mut ByteReader<'_>) -> Option<Addr> {
    input.read_uleb128().ok().map(Addr)
}

fn list<T>(input: &mut ByteReader<'_>, mut item: impl FnMut(&mut ByteReader<'_>) -> Option<T>) -> Option<Vec<T>> {
    (0..input.read_uleb128().ok()?).map(|_| item(input)).collect()
}

fn patches(input: &mut ByteReader<'_>) -> Option<Vec<Range<Addr>>> {
    let mut at = 0u64;
    list(input, |input| {
        at = at.checked_add(input.read_uleb128().ok()?)?;
        let len = input.read_u8().ok().filter(|len| (1..=LONGEST_PATCH).contains(len))?;
        Some(Addr(at)..Addr(at.checked_add(len.into())?))
    })
}

fn table(input: &mut ByteReader<'_>) -> Option<Table> {
    Some(Table {
        function: address(input)?,
        original: address(input)?,
        copy: address(input)?,
        anchor: address(input)?,
        len: u32::try_from(input.read_uleb128().ok()?).ok()?,
        width: input.read_u8().ok().filter(|width| matches!(width, 1 | 2 | 4 | 8))?,
        is_signed: input.read_u8().ok()? != 0,
        shift: input.read_u8().ok().filter(|&shift| shift < 64)?,
    })
}

/// The range that contains `address`, among sorted ranges that do not overlap.
pub fn holding(ranges: &[Range<Addr>], address: Addr) -> Option<&Range<Addr>> {
    ranges[..ranges.partition_point(|range| range.start <= address)].last().filter(|range| address < range.end)
}

impl Map {
    /// `file_size` is that of the output.
    pub fn parse(bytes: &[u8], file_size: usize) -> Result<Self> {
        let damaged = || format!("its {SECTION} section is damaged");
        let (&[version, kind], mut rest) = bytes.split_first_chunk().with_context(damaged)?;
        ensure!(
            (1..=COMPRESSED_VERSION).contains(&version),
            "its map has version {version}, and this rbolt reads versions up to {COMPRESSED_VERSION}"
        );
        let mut unpacked = Vec::new();
        if version == COMPRESSED_VERSION {
            let limit = LARGEST_RATIO * file_size as u64;
            let size = zstd::Decoder::with_buffer(rest).and_then(|it| it.take(limit).read_to_end(&mut unpacked));
            ensure!(size.is_ok_and(|size| (size as u64) < limit), damaged());
            rest = &unpacked;
        }
        let (mut map, mut input) =
            (Self { is_instrumented: kind == 1, ..Self::default() }, ByteReader::new(rest, LittleEndian));
        let is_whole = (map.is_instrumented || map.read(&mut input).is_some()) && kind <= 1 && input.is_empty();
        is_whole.then_some(map).with_context(damaged)
    }

    fn read(&mut self, input: &mut ByteReader<'_>) -> Option<()> {
        self.fragments = list(input, |input| self.fragment(input))?;
        let (mut old, mut new) = (Addr(0), Addr(0));
        self.entry_points = list(input, |input| {
            let step = input.read_sleb128().ok()?;
            (old, new) = (old.offset(step >> 1), new.offset(input.read_sleb128().ok()?));
            self.entered.insert(old, (new, step & 1 == 1));
            Some(EntryPoint { old, new })
        })?;
        self.tables = list(input, table)?;
        self.tables.sort_by_key(|table| table.function);
        (self.fields, self.ports) = (patches(input)?, patches(input)?);
        while !input.is_empty() {
            let (tag, len) = (input.read_uleb128().ok()?, input.read_uleb128().ok()?);
            self.record(tag, input.split(usize::try_from(len).ok()?).ok()?)?;
        }
        self.ports.is_sorted_by(|a, b| a.end <= b.start).then_some(())
    }

    fn record(&mut self, tag: u64, mut input: ByteReader<'_>) -> Option<()> {
        while !input.is_empty() {
            let [first, second] = [address(&mut input)?, address(&mut input)?];
            match tag {
                OLD_DEBUG_INFO => self.has_old_debug_info = true,
                INLINED_FRAMES => self.has_inlined_frames = true,
                BOUND_CALLS => self.has_bound_calls = true,
                ORIGINAL_ID if first.0 == self.original_id.len() as u64 => {
                    self.original_id.push(second.0.try_into().ok()?)
                }
                FOLDS => self.folds.push([first, second]),
                REPLACEMENTS if first < first + second.0 => self.replacements.push(first..first + second.0),
                CONTINUATIONS if first < first + second.0 => self.continuations.push(first..first + second.0),
                OVERWRITTEN | SHARED_TRAP => self.reuse.record(tag, [first, second])?,
                _ => self.placement.record(tag, [first, second])?,
            }
        }
        self.replacements.sort_by_key(|code| code.start);
        self.continuations.sort_by_key(|code| code.start);
        Some(())
    }

    /// The stretch of a replacement that holds an address.
    pub fn replacement_holding(&self, address: Addr) -> Option<Range<Addr>> {
        holding(&self.replacements, address).or_else(|| holding(&self.continuations, address)).cloned()
    }

    /// Whether control enters a replacement here.
    pub fn starts_replacement(&self, address: Addr) -> bool {
        holding(&self.replacements, address).is_some_and(|code| code.start == address)
    }

    fn fragment(&mut self, input: &mut ByteReader<'_>) -> Option<Fragment> {
        let (start, function, first) = (address(input)?, address(input)?, self.runs.len());
        let (mut end, mut next) = (start, function);
        while let word @ 1.. = input.read_uleb128().ok()? {
            let len = u32::try_from(word >> 1).ok().filter(|&len| len > 0)?;
            let run = Run { start: end, origin: next.offset(input.read_sleb128().ok()?), len, is_copy: word & 1 == 1 };
            end = Addr(end.0.checked_add(len.into())?);
            run.origin.0.checked_add(len.into())?;
            next = run.origin_of(end);
            self.runs.push(run);
        }
        let follows = self.runs[..first].last().is_none_or(|last| last.end() <= start);
        (follows && start < end).then_some(Fragment { function, code: start..end, runs: first..self.runs.len() })
    }

    /// From the first byte of new code to the last.
    pub fn span(&self) -> Range<Addr> {
        self.runs.first().zip(self.runs.last()).map_or(Addr(0)..Addr(0), |(first, last)| first.start..last.end())
    }

    /// The extent of the new code that overwrites old code, and the extent of the rest of the new code.
    pub fn parts(&self) -> [Range<Addr>; 2] {
        let (over, rest) =
            self.fragments.split_at(self.fragments.partition_point(|it| self.reuse.holds(it.code.start)));
        [over, rest].map(|all| {
            all.first().zip(all.last()).map_or(Addr(0)..Addr(0), |(first, last)| first.code.start..last.code.end)
        })
    }

    pub fn fragment_at(&self, address: Addr) -> Option<&Fragment> {
        let before = &self.fragments[..self.fragments.partition_point(|it| it.code.start <= address)];
        before.last().filter(|it| address < it.code.end)
    }

    /// The run that contains `address`, which must lie in `fragment`.
    pub fn run_in(&self, fragment: &Fragment, address: Addr) -> Run {
        let runs = &self.runs[fragment.runs.clone()];
        runs[runs.partition_point(|run| run.start <= address) - 1]
    }

    pub fn is_entry_point(&self, old: Addr, new: Addr) -> bool {
        self.entered.get(&old).is_some_and(|entered| entered.0 == new)
    }

    /// Whether a pointer whose value was `old` may validly be `new` in the output.
    pub fn keeps_pointer(&self, old: Addr, new: Addr) -> bool {
        old == new || self.entered.get(&old) == Some(&(new, true)) || self.placement.replaces(old, new)
    }

    /// The value that redirected pointers to the code at `old` have, or else `old` itself.
    pub fn pointer_to(&self, old: Addr) -> Addr {
        self.entered.get(&old).filter(|entered| entered.1).map_or(old, |entered| entered.0)
    }

    pub fn tables_of(&self, function: Addr) -> impl Iterator<Item = &Table> {
        let first = self.tables.partition_point(|table| table.function < function);
        self.tables[first..].iter().take_while(move |table| table.function == function)
    }
}
