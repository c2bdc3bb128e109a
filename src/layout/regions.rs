//! Where the new segments go: code, then writable data, then read-only data, all above the input's.
//!
//! Read-only data is last because the unwind tables in it can be sized only after the code has its addresses. In
//! the file each segment follows the one before at once, so neither `.bss` nor page alignment costs any bytes.

use std::ops::Range;

use crate::elf::Image;
use crate::instrument::Runtime;
use crate::ir::Addr;

/// New segments start on a cache line.
const START_ALIGNMENT: u64 = 64;
/// The output loads with any page size that the input does.
const SMALLEST_PAGE: u64 = 1 << 12;
/// A segment that asks for more wants huge pages, and is no reason to space the new ones out.
const LARGEST_PAGE: u64 = 1 << 16;

/// The sizes that are known before code is placed.
#[derive(Debug, Clone, Copy, Default)]
pub struct Demand {
    pub runtime: u64,
    /// Initialized, writable data.
    pub data: u64,
    /// Each of the two copies of the counting memory, and the edge counters at its start.
    pub state: u64,
    pub counters: u64,
    pub jump_tables: u64,
}

#[derive(Debug, Clone, Default)]
pub struct Regions {
    pub page_size: u64,
    /// Where the input's loaded bytes end in the file.
    pub old_end: u64,
    pub hot: Range<Addr>,
    pub cold: Range<Addr>,
    pub runtime: Range<Addr>,
    pub data: Range<Addr>,
    /// Zero-filled, and a whole number of pages, so that the runtime can map something else there.
    pub counters: Range<Addr>,
    pub sites: Addr,
    /// These open the read-only segment.
    pub jump_tables: Range<Addr>,
}

impl Regions {
    /// Decides where code starts.
    pub(super) fn new(image: &Image<'_>) -> Self {
        let asked = image.loads().map(|load| load.alignment.min(LARGEST_PAGE));
        let page_size = asked.fold(SMALLEST_PAGE, u64::max);
        let old_end =
            image.loads().filter(|load| load.file_size > 0).map(|load| load.offset + load.file_size).max().unwrap_or(0);
        let old_top = image.loads().map(|load| load.end()).max().unwrap_or_default();
        let start = old_top.align_up(page_size) + old_end.next_multiple_of(START_ALIGNMENT) % page_size;
        Self { page_size, old_end, hot: start..start, ..Self::default() }
    }

    /// Places the rest, given where hot and cold code end.
    pub(super) fn follow(&mut self, hot_end: Addr, cold: Range<Addr>, demand: &Demand) {
        let sized = |start: Addr, size: u64| start..start + size;
        (self.hot.end, self.cold) = (hot_end, cold);
        self.runtime =
            sized(self.cold.end.align_up(if demand.runtime > 0 { Runtime::ALIGNMENT } else { 1 }), demand.runtime);
        let (mut top, mut file_end) = (self.runtime.end, self.runtime.end);
        if demand.data > 0 {
            self.data = sized(self.after(top, file_end), demand.data);
            self.counters =
                sized(self.data.end.align_up(self.page_size), 2 * demand.state.next_multiple_of(self.page_size));
            self.sites = self.counters.start + 8 * demand.counters;
            (top, file_end) = (self.counters.end, self.data.end);
        }
        self.jump_tables = sized(self.after(top, file_end), demand.jump_tables);
    }

    /// The start of a segment above `top`, whose bytes follow in the file those that end at `file_end`.
    fn after(&self, top: Addr, file_end: Addr) -> Addr {
        top.align_up(self.page_size) + file_end.align_up(START_ALIGNMENT).0 % self.page_size
    }
}
