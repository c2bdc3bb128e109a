//! Sets of addresses, kept as sorted ranges.

use std::ops::Range;

use super::Addr;

/// Sorts ranges, and joins those that touch or overlap.
pub fn coalesce<A: Copy + Ord>(ranges: &mut Vec<Range<A>>) {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
}

/// A set of addresses.
#[derive(Debug, Clone, Default)]
pub struct RangeSet(Vec<Range<Addr>>);

impl RangeSet {
    pub fn contains(&self, address: Addr) -> bool {
        self.overlaps(address..address + 1)
    }

    pub fn overlaps(&self, range: Range<Addr>) -> bool {
        let first = self.0.partition_point(|own| own.end <= range.start);
        self.0.get(first).is_some_and(|own| own.start < range.end)
    }

    /// The set's own ranges that overlap this one, whole and in address order.
    pub fn overlapping(&self, range: Range<Addr>) -> &[Range<Addr>] {
        let rest = &self.0[self.0.partition_point(|own| own.end <= range.start)..];
        &rest[..rest.partition_point(|own| own.start < range.end)]
    }

    /// The ranges in address order. No two of them touch.
    pub fn iter(&self) -> impl Iterator<Item = Range<Addr>> {
        self.0.iter().cloned()
    }
}

impl FromIterator<Range<Addr>> for RangeSet {
    fn from_iter<I: IntoIterator<Item = Range<Addr>>>(ranges: I) -> Self {
        let mut ranges = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        coalesce(&mut ranges);
        Self(ranges)
    }
}
