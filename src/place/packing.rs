//! With `-use-old-text`, fills the spans of old code that may be overwritten: hot code first, in its order and close
//! together, and then the rest by best fit.
//!
//! Packing again moves everything, which makes other links grow. So after a few rounds of relaxation each fragment
//! keeps to its span, and leaves it only if it no longer fits.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashSet;

use super::AddressMap;
use super::addresses::Alignments;
use crate::base::OutAddr;
use crate::optimize::{FragmentId, FragmentOrder};

/// Enough for a trap instruction on any target.
const TRAP_SIZE: u64 = 4;
/// For this many rounds, everything is packed from scratch.
const FRESH_ROUNDS: u32 = 3;
/// After this many rounds, a fragment that no longer fits its span goes to the new segment, and not to another span.
const SEARCHING_ROUNDS: u32 = 12;
/// Code that is packed in order skips spans with fewer free bytes. Filling them is not worth breaking the order.
const SMALLEST_USEFUL_SPAN: u64 = 64;
/// Hot code may be spread over this many times its size, plus a page. Beyond that it would touch too many pages.
const MOST_SPREAD: u64 = 2;
const PAGE: u64 = 1 << 12;
/// Neighbouring spans must take this many eighths of the code, or of all free bytes if those are fewer. Otherwise
/// the code is better off in one piece in the new segment.
const LEAST_EIGHTHS_HELD: u64 = 7;
/// How many spans are tried for one fragment, which bounds the time that packing takes.
const MOST_SPANS_TRIED: usize = 256;

/// What is still free of one stretch of old code. It is filled from its start.
type Span = Range<OutAddr>;

pub(super) struct Packer {
    /// How often it has packed so far.
    rounds: u32,
    /// Whether hot code must go in the new segment.
    keeps_hot_apart: bool,
}

/// One round of packing.
struct Round<'a, 'b> {
    map: &'a mut AddressMap<'b>,
    alignments: &'a Alignments<'a>,
    /// In address order.
    spans: Vec<Span>,
}

impl Packer {
    pub fn new(keeps_hot_apart: bool) -> Self {
        Self { rounds: 0, keeps_hot_apart }
    }

    /// Places the fragments that fit in `spans`, and removes them from `unplaced`. `previous` is the last round's
    /// address order.
    pub fn fill(
        &mut self,
        map: &mut AddressMap<'_>,
        alignments: &Alignments<'_>,
        mut spans: Vec<Span>,
        previous: &[FragmentId],
        unplaced: &mut FragmentOrder,
    ) {
        let Some(first) = spans.iter_mut().find(|span| len(span) >= TRAP_SIZE) else { return };
        map.trap = first.start;
        first.start = first.start + TRAP_SIZE;
        self.rounds += 1;

        let mut round = Round { map, alignments, spans };
        if self.rounds > FRESH_ROUNDS {
            let kept = round.pack_as_before(previous);
            for group in unplaced.iter_mut() {
                group.retain(|id| !kept.contains(id));
            }
        }
        let [hot, warm, cold] = unplaced;
        if self.rounds <= FRESH_ROUNDS {
            if !self.keeps_hot_apart && round.pack_in_order(hot) {
                round.pack_anywhere(hot);
            }
            round.pack_in_order(warm);
        }
        if self.rounds <= SEARCHING_ROUNDS {
            round.pack_anywhere(warm);
            round.pack_anywhere(cold);
        }
        map.sort_order();
    }
}

impl Round<'_, '_> {
    /// Puts a fragment at the start of a span, and returns whether it fitted.
    fn pack(&mut self, id: FragmentId, span: usize) -> bool {
        let span = &mut self.spans[span];
        if self.map.size_of(id) > len(span) {
            return false;
        }
        let range = self.alignments.fit(self.map, id, span.start);
        if range.end > span.end {
            return false;
        }
        self.map.put(id, range.start);
        span.start = range.end;
        true
    }

    /// Puts each fragment back in the span that it was in, and returns those that still fit.
    fn pack_as_before(&mut self, previous: &[FragmentId]) -> FxHashSet<FragmentId> {
        let mut kept = FxHashSet::default();
        for &id in previous {
            let address = self.map.fragment(id).address;
            let index = self.spans.partition_point(|span| span.end <= address);
            let is_near = self.spans.get(index).is_some_and(|span| span.start <= address + PAGE);
            if is_near && self.pack(id, index) {
                kept.insert(id);
            }
        }
        kept
    }

    /// Packs a group into neighbouring spans, and leaves in it what did not fit. Returns false, and packs nothing, if
    /// the free spans are too scattered for that.
    fn pack_in_order(&mut self, group: &mut Vec<FragmentId>) -> bool {
        let size = group.iter().map(|&id| self.map.size_of(id)).sum();
        let Some(mut first) = tightest(&self.spans, size) else { return false };
        group.retain(|&id| {
            first += self.spans[first..].iter().take_while(|span| useful_len(span) == 0).count();
            let mut tried = 0;
            for index in first..self.spans.len() {
                if useful_len(&self.spans[index]) == 0 {
                    continue;
                }
                if self.pack(id, index) {
                    return false;
                }
                tried += 1;
                if tried == MOST_SPANS_TRIED {
                    break;
                }
            }
            true
        });
        true
    }

    /// Puts each fragment in the smallest span that takes it, and leaves in `group` what did not fit.
    fn pack_anywhere(&mut self, group: &mut Vec<FragmentId>) {
        let mut by_size: BTreeSet<(u64, usize)> = self.spans.iter().map(len).zip(0..).collect();
        group.retain(|&id| {
            let mut large_enough = by_size.range((self.map.size_of(id), 0)..).copied().take(MOST_SPANS_TRIED);
            let Some((old_len, index)) = large_enough.find(|&(_, index)| self.pack(id, index)) else { return true };
            by_size.remove(&(old_len, index));
            by_size.insert((len(&self.spans[index]), index));
            false
        });
    }
}

fn len(span: &Span) -> u64 {
    span.end - span.start
}

fn useful_len(span: &Span) -> u64 {
    if len(span) >= SMALLEST_USEFUL_SPAN { len(span) } else { 0 }
}

/// The first of the neighbouring spans that hold `size` bytes within the fewest addresses, or failing that, hold the
/// most bytes. `None` if even those hold too little.
fn tightest(spans: &[Span], size: u64) -> Option<usize> {
    // A sliding window: the spans from `first` up to `end` have `held` useful bytes.
    let (mut best, mut end, mut held) = (None, 0, 0);
    for (first, span) in spans.iter().enumerate() {
        while held < size && spans.get(end).is_some_and(|next| next.start - span.start <= MOST_SPREAD * size + PAGE) {
            held += useful_len(&spans[end]);
            end += 1;
        }
        end = end.max(first + 1);
        let extent = (spans[end - 1].end - span.start).saturating_sub(held.saturating_sub(size));
        best = best.max(Some((held.min(size), Reverse((extent, first)))));
        held = held.saturating_sub(useful_len(span));
    }
    let (held, Reverse((_, first))) = best?;
    let most_possible = size.min(spans.iter().map(useful_len).sum());
    (8 * held >= LEAST_EIGHTHS_HELD * most_possible).then_some(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hot_code_takes_the_tightest_run_of_spans_or_none() {
        let spans =
            |list: &[(u64, u64)]| list.iter().map(|&(at, len)| OutAddr(at)..OutAddr(at + len)).collect::<Vec<_>>();
        let mixed = spans(&[(0, 5000), (9000, 5000), (50_000, 5000), (55_010, 6000), (90_000, 10)]);
        assert_eq!(tightest(&mixed, 10_000), Some(2));
        assert_eq!(tightest(&mixed, 1 << 20), Some(0));
        assert_eq!(tightest(&spans(&[(0, 5000), (90_000, 5000)]), 10_000), None);
        assert_eq!(tightest(&[], 10), None);
    }
}
