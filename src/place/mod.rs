//! Gives all new code and data its addresses, and decides what becomes of the old code.
//!
//! Three things depend on the addresses, and the addresses depend on them in turn: the size of each link, which
//! pointers can be redirected, and how much old code can be overwritten. [`place`] starts from the best case for each,
//! and repeats until none changes. Each changes in one direction only, so the loop ends.

mod address_map;
mod addresses;
mod linker;
mod old_code;
mod packing;
mod range_index;
mod regions;
mod relax;

use std::ops::Range;

pub use address_map::AddressMap;
pub use linker::Linker;
pub use old_code::{Cut, OldCode, Patch, Patches};
pub use range_index::{InlinedCopy, Mapping, RangeIndex};
pub use regions::Regions;

use self::addresses::Placer;
use self::linker::CounterNumbers;
use self::old_code::Decisions;
use self::regions::Demand;
use crate::base::{OutAddr, UnitId};
use crate::ir::Pin;
use crate::ir::code::{SlotPart, Target, Temperature};
use crate::optimize::instrument::Callees;
use crate::optimize::{FragmentOrder, Moved};
use crate::options::Options;
use crate::program::Program;
use crate::program::hot_bounds::Bounds;
use crate::runtime::Runtime;
use crate::runtime::hugify::Hugify;

/// Where everything is in the output. Later phases only read it.
pub struct Layout<'a> {
    pub program: Program<'a>,
    /// The counting runtime, if the output is instrumented.
    pub runtime: Option<&'a Runtime>,
    /// The start-up hook that asks for huge pages, if the output has it.
    pub hugify: Option<Hugify>,
    pub map: AddressMap<'a>,
    pub regions: Regions,
    pub old_code: OldCode<'a>,
    /// Present if the output has `__hot_start` and `__hot_end`.
    pub bounds: Option<Bounds>,
    counters: CounterNumbers,
}

/// Placement failed because the units in `pins` cannot reach something. All units are handed back for another try.
pub struct Stuck {
    pub moved: Vec<Moved>,
    pub pins: Vec<(UnitId, Pin)>,
}

/// `moved` is in the input's address order. `callees` are present if threads count in shards.
/// `data_size` is how much initialized, writable data the output needs.
pub fn place<'a>(
    program: Program<'a>,
    moved: Vec<Moved>,
    order: FragmentOrder,
    runtime: Option<&'a Runtime>,
    callees: Option<Callees>,
    data_size: u64,
    options: &Options,
) -> Result<Layout<'a>, Stuck> {
    let mut map = AddressMap::new(program, moved, order.concat());
    let mut bounds = Bounds::find(program.image, options);
    let hot_size = order[Temperature::Hot as usize].iter().map(|&id| map.size_of(id)).sum();
    let regions = Regions::new(program.image, hot_size, bounds.as_ref().is_some_and(Bounds::are_used), options);
    let counters = CounterNumbers::new(map.moved(), callees);
    let hugify = Hugify::new(program.image, options);
    let demand = Demand {
        runtime: runtime.map_or(0, Runtime::size),
        data: data_size,
        state: counters.total.bytes(),
        counters: counters.total.counters,
        cache: counters.total.cache_bytes(),
        jump_tables: addresses::place_jump_tables(&mut map, options.changes.jump_tables),
        hook: hugify.as_ref().map_or(0, Hugify::size),
        hook_alignment: hugify.as_ref().map_or(1, Hugify::alignment),
    };
    let mut decisions = Decisions::new(&mut map, options);
    let mut placer = Placer::new(&map, order, regions, demand, options);

    loop {
        let free = decisions.free_spans(&map);
        placer.assign_addresses(&mut map, free);
        let linker = Linker { map: &map, regions: &placer.regions, runtime, counters: &counters };
        let (growth, pins) = relax::check_links(linker);
        let have_links_grown = growth.apply(&mut map);
        if !pins.is_empty() {
            return Err(Stuck { moved: map.into_moved(), pins });
        }
        if have_links_grown {
            continue;
        }
        if !decisions.revise(&mut map, &placer.regions) {
            break;
        }
    }

    let regions = placer.regions;
    if let Some(bounds) = &mut bounds {
        bounds.give_up_beyond_reach(&hot_range(&map, &regions));
    }
    let old_code = decisions.finish(&map, &regions);
    Ok(Layout { program, runtime, hugify, map, regions, old_code, bounds, counters })
}

impl Layout<'_> {
    pub fn linker(&self) -> Linker<'_> {
        Linker { map: &self.map, regions: &self.regions, runtime: self.runtime, counters: &self.counters }
    }

    /// If threads count in shards: each pointer to a function that an indirect call needs no check for, with the place
    /// past that function's own check.
    pub fn shortcuts(&self) -> Option<Vec<[OutAddr; 2]>> {
        let (program, callees) = (self.program, self.counters.callees.as_ref()?);
        let shortcuts = self.map.moved().iter().filter_map(|moved| {
            let entry = program.entry(moved.unit);
            let is_pointed_to = program.survey.references_at(entry).iter().any(|it| !it.is_transfer());
            (is_pointed_to && !callees.at(program, entry).needs_check).then(|| [self.map.pointer(entry), moved.start()])
        });
        Some(shortcuts.collect())
    }

    /// The address of each instruction that increments a count, in order.
    pub fn increments(&self) -> impl Iterator<Item = OutAddr> {
        let links = self.map.fragments().flat_map(|(owner, it)| self.map.moved()[owner].lowered.code.links_of(it));
        let counts = |target| matches!(target, Target::Counter(_) | Target::Slot(_, SlotPart::Count));
        links.filter(move |(_, link, _)| counts(link.target)).map(|(_, _, address)| address)
    }

    /// Every change to the bytes of old code and data. The lists are large, so they are made when they are needed.
    pub fn patches(&self) -> Patches {
        Patches::new(self)
    }

    /// From the first byte of hot code to the last, in the first segment that has any.
    pub fn hot_range(&self) -> Range<OutAddr> {
        hot_range(&self.map, &self.regions)
    }

    /// The fragments of one temperature that have been put over old code, in address order.
    pub fn in_old_text(&self, temperature: Temperature) -> impl Iterator<Item = Range<OutAddr>> {
        self.map.fragments_below(self.regions.code.start, temperature)
    }
}

fn hot_range(map: &AddressMap<'_>, regions: &Regions) -> Range<OutAddr> {
    let in_old_text = map.fragments_below(regions.code.start, Temperature::Hot);
    in_old_text.reduce(|first, last| first.start..last.end).unwrap_or(regions.hot.clone())
}
