//! Turns counters into fdata records.
//!
//! Only the edges outside a spanning tree of each unit's flow graph have counters. The other counts are inferred: what
//! flows into a node flows out of it, so if just one of a node's edges has an unknown count, the rest determine it. The
//! tables list the tree's edges in an order in which each can be inferred so.

use core::ops::Range;

use super::digits;
use super::format::{Field, OUTSIDE, Record};
use super::tables::{Function, Numbers, Tables};

/// The counters, by index.
pub trait Counts {
    /// The key of a pair that counts an indirect call's or jump's target.
    fn key(&self, index: usize) -> u64;
    /// The count to write for a counter. It is called once for each.
    fn take(&self, index: usize) -> u64;
    /// The indices of the tables of further pairs.
    fn spill_tables(&self) -> impl Iterator<Item = Range<usize>>;
}

/// How many words of scratch space [`write()`] needs.
pub fn scratch_words(tables: Tables<'_>) -> usize {
    2 * tables.get(Field::LargestUnit) as usize + tables.function_count()
}

/// A function and an address in it, or `None` for a place outside the file.
pub type Place<'a> = Option<(&'a Function, u64)>;

struct Writer<'a, W> {
    tables: Tables<'a>,
    /// For each function, how often it was entered, less the entries that known calls account for. The rest came from
    /// outside the file.
    unexplained: &'a mut [u64],
    /// The index of the function that the last record came from. Most lie within the same one.
    latest: usize,
    out: &'a mut W,
}

/// What a [`Writer`] does with each record.
trait Emit {
    fn emit(&mut self, from: Place<'_>, to: Place<'_>, count: u64);
}

/// Takes records as they are, and not as text.
struct Visitor<V>(V);

/// Writes the profile as fdata text to `out`. `scratch` must be [`scratch_words`] words of zeros.
pub fn write(tables: Tables<'_>, counters: &impl Counts, scratch: &mut [u64], out: &mut impl FnMut(&[u8])) {
    solve(tables, counters, scratch, out);
}

/// Like [`write()`], but calls `each` with the source, the target and the count of every record.
#[allow(dead_code, reason = "only rbolt itself calls this, and the runtime does not")]
pub fn visit(
    tables: Tables<'_>,
    counters: &impl Counts,
    scratch: &mut [u64],
    each: impl FnMut(Place<'_>, Place<'_>, u64),
) {
    solve(tables, counters, scratch, &mut Visitor(each));
}

fn solve<W>(tables: Tables<'_>, counters: &impl Counts, scratch: &mut [u64], out: &mut W)
where
    for<'a> Writer<'a, W>: Emit,
{
    let largest = tables.get(Field::LargestUnit) as usize;
    let Some((counts, rest)) = scratch.split_at_mut_checked(largest) else { return };
    let Some((surplus, unexplained)) = rest.split_at_mut_checked(largest) else { return };
    let mut writer = Writer { tables, unexplained, latest: 0, out };
    for (indices, description) in tables.units() {
        // Other threads may still be counting, so read each counter once, and infer from that snapshot.
        let Some(counts) = counts.get_mut(..indices.len()) else { continue };
        counts.iter_mut().zip(indices).for_each(|(count, index)| *count = counters.take(index));
        if counts.iter().any(|&count| count != 0) {
            writer.unit(description, counts, surplus);
        }
    }
    let spilled = counters.spill_tables().flat_map(|table| table.step_by(2));
    for (index, key) in
        tables.pairs().chain(spilled).map(|index| (index, counters.key(index))).filter(|&(_, key)| key >> 32 != 0)
    {
        let target = (key & OUTSIDE != OUTSIDE).then(|| tables.get(Field::CodeStart).wrapping_add(key & OUTSIDE));
        writer.transfer(
            tables.site((key >> 32) as usize - 1),
            target.map(|target| tables.original(target)),
            counters.take(index + 1),
        );
    }
    for index in 0..tables.function_count() {
        if let Some(&count @ 1..) = writer.unexplained.get(index) {
            let function = tables.function(index);
            writer.emit(None, Some((&function, function.start)), count);
        }
    }
}

impl<W> Writer<'_, W>
where
    Self: Emit,
{
    fn unit(&mut self, mut description: Numbers<'_>, counts: &[u64], surplus: &mut [u64]) {
        let base = description.unsigned();
        let Some(surplus) = surplus.get_mut(..description.count()) else { return };
        surplus.fill(0);
        for edge in 0..description.count() {
            let (from, to) = (description.unsigned() as usize, description.unsigned() as usize);
            let (to, to_is_known) = (to / 2, to % 2 == 1);
            let of = |node: usize| surplus.get(node).copied().unwrap_or(0);
            let count = counts.get(edge).copied().unwrap_or(if to_is_known { of(to).wrapping_neg() } else { of(from) });
            for (node, change) in [(from, count.wrapping_neg()), (to, count)] {
                if let Some(surplus) = surplus.get_mut(node) {
                    *surplus = surplus.wrapping_add(change);
                }
            }
            for _ in 0..description.count() {
                let kind = description.unsigned();
                let (from, to) =
                    (base.wrapping_add_signed(description.signed()), base.wrapping_add_signed(description.signed()));
                if !is_positive(count) {
                    continue;
                } else if kind == Record::Local as u64 {
                    self.between(from, Some(to), count);
                } else if kind == Record::Transfer as u64 {
                    self.transfer(from, Some(to), count);
                } else if kind == Record::Entry as u64 {
                    self.explain(to, count.wrapping_neg());
                }
            }
        }
    }

    fn explain(&mut self, entry: u64, count: u64) {
        let function = self.tables.function_at(entry).filter(|function| function.start == entry);
        if let Some(unexplained) = function.and_then(|function| self.unexplained.get_mut(function.index)) {
            *unexplained = unexplained.wrapping_sub(count);
        }
    }

    fn transfer(&mut self, from: u64, to: Option<u64>, count: u64) {
        to.into_iter().for_each(|to| self.explain(to, count));
        self.between(from, to, count);
    }

    fn between(&mut self, from: u64, to: Option<u64>, count: u64) {
        let find =
            |address| self.tables.function_if_at(self.latest, address).or_else(|| self.tables.function_at(address));
        let (source, target) = (find(from), to.and_then(find));
        self.latest = source.as_ref().map_or(self.latest, |source| source.index);
        self.emit(source.as_ref().map(|source| (source, from)), target.as_ref().zip(to), count);
    }

    fn line(&mut self, from: Place<'_>, to: Place<'_>, count: u64)
    where
        W: FnMut(&[u8]),
    {
        if !is_positive(count) {
            return;
        }
        let mut buffer = [0; 20];
        for place in [from, to] {
            let Some((function, address)) = place else {
                (self.out)(b"0 [unknown] 0 ");
                continue;
            };
            (self.out)(b"1 ");
            (self.out)(self.tables.name(function));
            (self.out)(b" ");
            (self.out)(digits::<16>(address.wrapping_sub(function.start), &mut buffer));
            (self.out)(b" ");
        }
        (self.out)(b"0 ");
        (self.out)(digits::<10>(count, &mut buffer));
        (self.out)(b"\n");
    }
}

impl<W: FnMut(&[u8])> Emit for Writer<'_, W> {
    #[inline(always)]
    fn emit(&mut self, from: Place<'_>, to: Place<'_>, count: u64) {
        self.line(from, to, count);
    }
}

impl<V: FnMut(Place<'_>, Place<'_>, u64)> Emit for Writer<'_, Visitor<V>> {
    fn emit(&mut self, from: Place<'_>, to: Place<'_>, count: u64) {
        if is_positive(count) {
            self.out.0(from, to, count);
        }
    }
}

/// Whether a count is worth writing. An inferred one can be negative, if a call has not returned yet or has returned
/// twice.
fn is_positive(count: u64) -> bool {
    count as i64 > 0
}
