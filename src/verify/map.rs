//! The output's own account of what was done to it. Nothing here is believed until it has been checked.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use gimli::{EndianSlice, LittleEndian, Reader as _};
use rustc_hash::FxHashMap;

use super::placement::Claims;
use super::reuse::Reuse;
use crate::base::Addr;
use crate::format::verifier_map::{EXPANSIONS, FOLDS, OLD_DEBUG_INFO, SECTION, VERSION};
use crate::format::verifier_map::{OVERWRITTEN, SHARED_TRAP};

/// No jump or reference is longer.
const LONGEST_PATCH: u8 = 16;

#[derive(Default)]
pub struct Map {
    pub is_instrumented: bool,
    /// Whether some debug information could not be updated.
    pub has_old_debug_info: bool,
    pub placement: Claims,
    pub reuse: Reuse,
    /// These two are in address order.
    pub fragments: Vec<Fragment>,
    pub runs: Vec<Run>,
    pub entry_points: Vec<EntryPoint>,
    /// The new address of each entry point, and whether pointers may take it.
    entered: FxHashMap<Addr, (Addr, bool)>,
    /// In the order of their functions.
    pub tables: Vec<Table>,
    /// The references in old code that were changed, and the jumps that were written over it, by address.
    pub fields: Vec<Range<Addr>>,
    pub ports: Vec<Range<Addr>>,
    /// The entries of two functions of the original that are identical.
    pub folds: Vec<[Addr; 2]>,
    /// The code that stands, as a whole, for one call or jump, by address.
    expansions: Vec<Range<Addr>>,
}

pub struct Fragment {
    /// The old entry of its function.
    pub function: Addr,
    pub code: Range<Addr>,
    pub runs: Range<usize>,
}

/// New code that is either an image of the original from `origin` on, or stands for the one instruction there.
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

/// An entry leads to `anchor + (entry << shift)`. The copy's are signed and four bytes wide if these are narrower.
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

type Input<'a> = EndianSlice<'a, LittleEndian>;

fn address(input: &mut Input<'_>) -> Option<Addr> {
    input.read_uleb128().ok().map(Addr)
}

fn list<T>(input: &mut Input<'_>, mut item: impl FnMut(&mut Input<'_>) -> Option<T>) -> Option<Vec<T>> {
    (0..input.read_uleb128().ok()?).map(|_| item(input)).collect()
}

fn patches(input: &mut Input<'_>) -> Option<Vec<Range<Addr>>> {
    let mut at = 0u64;
    list(input, |input| {
        at = at.checked_add(input.read_uleb128().ok()?)?;
        let len = input.read_u8().ok().filter(|len| (1..=LONGEST_PATCH).contains(len))?;
        Some(Addr(at)..Addr(at.checked_add(len.into())?))
    })
}

fn table(input: &mut Input<'_>) -> Option<Table> {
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

/// The one of these sorted ranges that holds an address.
pub fn holding(ranges: &[Range<Addr>], address: Addr) -> Option<&Range<Addr>> {
    ranges[..ranges.partition_point(|range| range.start <= address)].last().filter(|range| address < range.end)
}

impl Map {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let damaged = || format!("its {SECTION} section is damaged");
        let (&[version, kind], rest) = bytes.split_first_chunk().with_context(damaged)?;
        ensure!(
            (1..=VERSION).contains(&version),
            "its map has version {version}, and this rbolt reads versions up to {VERSION}"
        );
        let (mut map, mut input) =
            (Self { is_instrumented: kind == 1, ..Self::default() }, Input::new(rest, LittleEndian));
        let is_whole = (map.is_instrumented || map.read(&mut input).is_some()) && kind <= 1 && input.is_empty();
        is_whole.then_some(map).with_context(damaged)
    }

    fn read(&mut self, input: &mut Input<'_>) -> Option<()> {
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

    fn record(&mut self, tag: u64, mut input: Input<'_>) -> Option<()> {
        while !input.is_empty() {
            let [first, second] = [address(&mut input)?, address(&mut input)?];
            match tag {
                OLD_DEBUG_INFO => self.has_old_debug_info = true,
                FOLDS => self.folds.push([first, second]),
                EXPANSIONS if first < first + second.0 => self.expansions.push(first..first + second.0),
                OVERWRITTEN | SHARED_TRAP => self.reuse.record(tag, [first, second])?,
                _ => self.placement.record(tag, [first, second])?,
            }
        }
        self.expansions.sort_by_key(|code| code.start);
        Some(())
    }

    pub fn is_in_expansion(&self, address: Addr) -> bool {
        holding(&self.expansions, address).is_some()
    }

    /// The expansion that starts here.
    pub fn expansion_at(&self, address: Addr) -> Option<Range<Addr>> {
        holding(&self.expansions, address).filter(|code| code.start == address).cloned()
    }

    fn fragment(&mut self, input: &mut Input<'_>) -> Option<Fragment> {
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

    /// The new code that lies over old code, and the rest, each from its first byte to its last.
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

    /// `fragment` must hold the address.
    pub fn run_in(&self, fragment: &Fragment, address: Addr) -> Run {
        let runs = &self.runs[fragment.runs.clone()];
        runs[runs.partition_point(|run| run.start <= address) - 1]
    }

    pub fn is_entry_point(&self, old: Addr, new: Addr) -> bool {
        self.entered.get(&old).is_some_and(|entered| entered.0 == new)
    }

    /// Whether a pointer that was `old` may now be `new`.
    pub fn keeps_pointer(&self, old: Addr, new: Addr) -> bool {
        old == new || self.entered.get(&old) == Some(&(new, true)) || self.placement.replaces(old, new)
    }

    pub fn tables_of(&self, function: Addr) -> impl Iterator<Item = &Table> {
        let first = self.tables.partition_point(|table| table.function < function);
        self.tables[first..].iter().take_while(move |table| table.function == function)
    }
}
