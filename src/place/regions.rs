//! Where the new segments go: code, then writable data, then read-only data, all above the input's.
//!
//! Read-only data is last because the unwind tables in it can be sized only after the code has its addresses. In
//! the file each segment follows the one before at once, so neither `.bss` nor page alignment costs any bytes.

use std::ops::Range;

use super::linker::COUNTER_SIZE;
use crate::base::OutAddr;
use crate::ir::code::Temperature;
use crate::options::{HugePages, Options};
use crate::program::elf::Image;
use crate::runtime::Runtime;

/// New segments start on a cache line.
const START_ALIGNMENT: u64 = 64;
/// The page size is taken from the alignment of the input's segments, so the output loads wherever the input does.
const SMALLEST_PAGE: u64 = 1 << 12;
/// A segment that is aligned to more than this was linked for huge pages. That is no reason to space the new ones out.
const LARGEST_PAGE: u64 = 1 << 16;
const HUGE_PAGE: u64 = 1 << 21;
/// By default, hot code is aligned for huge pages only from this size on. For less, most of the page would be padding.
const LEAST_HOT_SIZE_FOR_HUGE_PAGES: u64 = HUGE_PAGE / 2;

/// The sizes that are known before code is placed.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Demand {
    pub runtime: u64,
    /// Initialized, writable data.
    pub data: u64,
    /// The size of one copy of the memory that counts are kept in.
    pub state: u64,
    /// How many edge counters that memory starts with.
    pub counters: u64,
    /// The cache of indirect targets.
    pub cache: u64,
    pub jump_tables: u64,
    /// The hook that asks for huge pages.
    pub hook: u64,
    pub hook_alignment: u64,
}

#[derive(Debug, Clone, Default)]
pub struct Regions {
    pub page_size: u64,
    /// Where the input's loaded bytes end in the file.
    pub old_end: u64,
    /// The address that the first segment gives to the start of the file.
    base: OutAddr,
    /// The new executable segment.
    pub code: Range<OutAddr>,
    /// Its `p_align`: its address and its file offset are equal modulo this.
    pub code_alignment: u64,
    /// The boundary that hot code starts on.
    hot_alignment: u64,
    /// The segment reaches at least to the next multiple of this after the hot code. It is 1 without huge pages.
    hot_page: u64,
    /// Whether nothing else may lie among the hot code.
    pub(super) keeps_hot_apart: bool,
    pub hot: Range<OutAddr>,
    pub warm: Range<OutAddr>,
    pub cold: Range<OutAddr>,
    /// The start-up code that asks for huge pages.
    pub hook: Range<OutAddr>,
    /// Traps that complete the last huge page.
    pub padding: Range<OutAddr>,
    pub runtime: Range<OutAddr>,
    pub data: Range<OutAddr>,
    /// Zero-filled, and a whole number of pages, so that the runtime can map something else there.
    pub counters: Range<OutAddr>,
    /// Where the slots for the targets of indirect calls and jumps start, within the first copy of the counting memory.
    pub slots: OutAddr,
    /// The first of the two copies of the counting memory, with which `counters` starts.
    pub state: Range<OutAddr>,
    /// The cache of indirect targets, which follows the second copy.
    pub cache: OutAddr,
    /// The copies of jump tables, with which the read-only segment starts.
    pub jump_tables: Range<OutAddr>,
}

impl Regions {
    /// Decides where new code starts. `uses_bounds` says whether the program refers to `__hot_start` or `__hot_end`, as
    /// one does that remaps its own hot code.
    pub(super) fn new(image: &Image<'_>, hot_size: u64, uses_bounds: bool, options: &Options) -> Self {
        let asked = image.loads().map(|load| load.alignment.min(LARGEST_PAGE));
        let page_size = asked.fold(SMALLEST_PAGE, u64::max);
        let old_end =
            image.loads().filter(|load| load.file_size > 0).map(|load| load.offset + load.file_size).max().unwrap_or(0);
        let old_top = image.loads().map(|load| load.end()).max().unwrap_or_default().in_output();
        let start = old_top.align_up(page_size) + old_end.next_multiple_of(START_ALIGNMENT) % page_size;
        let base =
            image.loads().next().map_or(OutAddr(0), |first| OutAddr(first.address.0.saturating_sub(first.offset)));
        let mut regions = Self { page_size, old_end, base, code: start..start, ..Self::default() };
        regions.align(hot_size, uses_bounds, options);
        regions
    }

    /// Moves the start of new code up to a larger boundary, if one is asked for or worth its padding.
    fn align(&mut self, hot_size: u64, uses_bounds: bool, options: &Options) {
        let placement = &options.placement;
        let is_remapped = uses_bounds || placement.hot_text == Some(true);
        let is_huge = match placement.huge_pages {
            HugePages::Never => false,
            HugePages::IfUseful if is_remapped => true,
            HugePages::IfUseful => {
                let is_profiled = options.profile.is_some() && options.instrument.is_none();
                is_profiled
                    && placement.align_text.is_none()
                    && !placement.use_old_text
                    && hot_size >= LEAST_HOT_SIZE_FOR_HUGE_PAGES
            }
            HugePages::AtStartUp => true,
        };
        self.hot_page = if is_huge { HUGE_PAGE } else { 1 };
        self.hot_alignment = self.hot_page.max(placement.align_text.map_or(1, u64::from));
        self.keeps_hot_apart = is_remapped || self.hot_alignment > 1;
        self.code_alignment = self.hot_alignment.max(self.page_size);
        // Program headers that move to the end of the file must lie as far above their offset as the first segment
        // does.
        let least = self.base + self.old_end.next_multiple_of(self.hot_alignment);
        let start = if self.hot_alignment > 1 { self.code.start.max(least) } else { self.code.start };
        self.code.start = start.align_up(self.hot_alignment);
    }

    /// Where code of this temperature starts, if other code ends at `next`.
    pub(super) fn start_of(&self, temperature: Temperature, next: OutAddr) -> OutAddr {
        if temperature == Temperature::Hot { next.align_up(self.hot_alignment) } else { next }
    }

    pub(super) fn set(&mut self, temperature: Temperature, range: Range<OutAddr>) {
        *[&mut self.hot, &mut self.warm, &mut self.cold][temperature as usize] = range;
    }

    /// The whole pages that hold hot code.
    pub fn hot_pages(&self) -> Range<OutAddr> {
        self.hot.start..self.hot.end.align_up(self.hot_page)
    }

    pub fn is_aligned_for_huge_pages(&self) -> bool {
        self.hot_page == HUGE_PAGE
    }

    /// Where the last fragment ends.
    pub fn fragments_end(&self) -> OutAddr {
        self.hot.end.max(self.cold.end)
    }

    /// Places all that follows the fragments, given where the fragments end.
    pub(super) fn place_rest(&mut self, end: OutAddr, demand: &Demand) {
        let sized = |start: OutAddr, size: u64| start..start + size;
        self.runtime = sized(end.align_up(if demand.runtime > 0 { Runtime::ALIGNMENT } else { 1 }), demand.runtime);
        self.hook = sized(self.runtime.end.align_up(demand.hook_alignment), demand.hook);
        self.code.end = self.hook.end.max(self.hot_pages().end);
        self.padding = self.hook.end..self.code.end;
        let (mut top, mut file_end) = (self.code.end, self.code.end);
        if demand.data > 0 {
            self.data = sized(self.after(top, file_end), demand.data);
            let start = self.data.end.align_up(self.page_size);
            let state_size = demand.state.next_multiple_of(self.page_size);
            self.state = sized(start, state_size);
            self.cache = self.state.end + state_size;
            self.counters = start..(self.cache + demand.cache).align_up(self.page_size);
            self.slots = self.state.start + COUNTER_SIZE * demand.counters;
            (top, file_end) = (self.counters.end, self.data.end);
        }
        self.jump_tables = sized(self.after(top, file_end), demand.jump_tables);
    }

    /// The start of a segment above `top`, whose bytes follow in the file those that end at `file_end`.
    fn after(&self, top: OutAddr, file_end: OutAddr) -> OutAddr {
        top.align_up(self.page_size) + file_end.align_up(START_ALIGNMENT).0 % self.page_size
    }
}
