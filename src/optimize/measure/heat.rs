//! Where the profiled run spends its time, in the input and in the output.

use crate::ir::cfg::{Arrangement, Cfg};
use crate::ir::code::Label;
use crate::optimize::Moved;

/// The code that ran, in address order.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct HeatMap {
    /// Each stretch of it.
    pub spans: Vec<HotSpan>,
}

/// Code that runs from its start to its end.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct HotSpan {
    /// Its link-time address.
    pub address: u64,
    /// Its size in bytes.
    pub size: u32,
    /// How often it ran.
    pub count: u64,
}

impl HeatMap {
    pub(crate) fn new(spans: impl Iterator<Item = HotSpan>) -> Self {
        let mut spans: Vec<_> = spans.filter(|span| span.count > 0 && span.size > 0).collect();
        spans.sort_unstable_by_key(|span| span.address);
        Self { spans }
    }

    /// The address of each aligned bucket that holds any, and how many bytes were executed in it.
    pub fn buckets(&self, size: u64) -> Vec<(u64, u64)> {
        let mut buckets = std::collections::BTreeMap::<u64, u64>::new();
        for span in &self.spans {
            let end = span.address.saturating_add(span.size.into());
            for start in (span.address - span.address % size..end).step_by(size as usize) {
                let bytes = end.min(start.saturating_add(size)) - span.address.max(start);
                let sum = buckets.entry(start).or_default();
                *sum = sum.saturating_add(bytes.saturating_mul(span.count));
            }
        }
        buckets.into_iter().collect()
    }

    /// The fewest buckets of this size, such as cache lines or pages, in which this share of all execution lies.
    pub fn working_set(&self, size: u64, share: f64) -> usize {
        let mut weights: Vec<_> = self.buckets(size).into_iter().map(|(_, weight)| u128::from(weight)).collect();
        weights.sort_unstable();
        let spare = (weights.iter().sum::<u128>() as f64 * (1.0 - share)) as u128;
        let sums = weights.iter().scan(0, |sum, weight| {
            *sum += weight;
            Some(*sum)
        });
        weights.len() - sums.take_while(|&sum| sum <= spare).count()
    }
}

/// A function that ran and moved.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct HotFunction {
    /// Its name, as a profile spells it.
    pub name: String,
    /// How often it was entered.
    pub entries: u64,
    /// Its blocks, in their new order.
    pub blocks: Vec<HotBlock>,
}

/// One block of a [`HotFunction`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct HotBlock {
    /// Where it was.
    pub before: HotSpan,
    /// Where it is.
    pub after: HotSpan,
    /// Whether it has been split off.
    pub is_split_off: bool,
    /// The position of each block that it leads to, and how often it does.
    pub successors: Vec<(u32, u64)>,
    label: Label,
}

impl HotFunction {
    /// How many bytes of its code were executed.
    pub fn weight(&self) -> u64 {
        let weights = self.blocks.iter().map(|block| block.before.count.saturating_mul(block.before.size.into()));
        weights.fold(0, u64::saturating_add)
    }

    pub(crate) fn new(name: String, cfg: &Cfg, arrangement: &Arrangement, entries: u64) -> Self {
        let mut positions = vec![0; cfg.blocks.len()];
        arrangement.order.iter().zip(0..).for_each(|(id, position)| positions[id.index()] = position);
        let blocks = arrangement.order.iter().enumerate().map(|(position, &id)| {
            let block = cfg.block(id);
            let span = HotSpan { address: block.start.0, size: block.size() as u32, count: block.count };
            let edges =
                cfg.edges(block).iter().filter_map(|edge| Some((positions[edge.to.block()?.index()], edge.count)));
            let is_split_off = position >= arrangement.first_len();
            HotBlock { before: span, after: span, is_split_off, successors: edges.collect(), label: Label(id.0) }
        });
        Self { name, entries, blocks: blocks.collect() }
    }

    /// A block ends where the next starts, or with its fragment.
    pub(crate) fn place(&mut self, moved: &Moved) {
        let (code, ranges) = (&moved.lowered.code, moved.ranges().collect::<Vec<_>>());
        let mut next = None;
        for block in self.blocks.iter_mut().rev() {
            let (start, fragment) = (code.address(block.label), code.fragment_of(block.label));
            let end = next.filter(|&(_, of)| of == fragment).map_or(ranges[fragment].end, |(end, _)| end);
            (block.after.address, block.after.size) = (start.0, (end - start) as u32);
            next = Some((start, fragment));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_is_shared_among_its_buckets() {
        let spans = [(60, 8, 100), (200, 2, 1), (900, 50, 0)];
        let map = HeatMap::new(spans.into_iter().map(|(address, size, count)| HotSpan { address, size, count }));
        assert_eq!(map.buckets(64), [(0, 400), (64, 400), (192, 2)]);
        assert_eq!([1.0, 0.99, 0.4].map(|share| map.working_set(64, share)), [3, 2, 1]);
    }
}
