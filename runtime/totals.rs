//! Sums by index, in fresh memory of which little is ever used. Reading an unused page would cost a page fault.

/// So many words share a bit that says whether any of them is in use.
const GROUP_WORDS: usize = 512;

pub struct Totals<'a> {
    words: &'a mut [u64],
    /// A bit for each group.
    is_used: &'a mut [u64],
}

impl<'a> Totals<'a> {
    /// How many words of zeros [`Totals::new`] needs for so many sums.
    pub fn scratch_words(len: usize) -> usize {
        len + len.div_ceil(64 * GROUP_WORDS)
    }

    pub fn new(len: usize, scratch: &'a mut [u64]) -> Self {
        let (words, is_used) = scratch.split_at_mut(len);
        Self { words, is_used }
    }

    pub fn add(&mut self, index: usize, count: u64) {
        let group = index / GROUP_WORDS;
        if let (Some(word), Some(bits)) = (self.words.get_mut(index), self.is_used.get_mut(group / 64)) {
            // A store before any load takes one page fault, and not two.
            let is_used = *bits >> (group % 64) & 1 == 1;
            *word = if is_used { word.wrapping_add(count) } else { count };
            *bits |= 1 << (group % 64);
        }
    }

    pub fn get(&self, index: usize) -> u64 {
        let group = index / GROUP_WORDS;
        let is_used = self.is_used.get(group / 64).is_some_and(|bits| bits >> (group % 64) & 1 == 1);
        if is_used { self.words.get(index).copied().unwrap_or(0) } else { 0 }
    }
}
