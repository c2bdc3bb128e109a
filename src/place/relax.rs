//! Assigns addresses, and chooses the form of each link.
//!
//! A link's form depends on addresses, and addresses on forms. Every link starts short and only ever grows, so the
//! loop ends, and it ends on addresses against which every link has been checked. Each unit first settles its own
//! links, in parallel, which leaves the global loop one round to run on most programs.

use rayon::prelude::*;

use super::addresses::Plan;
use super::{Demand, Layout, Regions, Slot, Temperature};
use crate::base::{Addr, UnitId};
use crate::ir::code::{Code, Link, Target};
use crate::ir::{Encoded, LinkKind, Obstacle, Pin, Reg};
use crate::lift::scratch;
use crate::lift::scratch::Arrival;
use crate::optimize::instrument::{Sizes, spares_main_thread};
use crate::optimize::lower::encoding;
use crate::optimize::passes::is_skipped;
use crate::optimize::{FragmentOrder, Moved};
use crate::options::Options;
use crate::program::Program;
use crate::program::hot_bounds::Bounds;
use crate::runtime::Runtime;
use crate::runtime::hugify::Hugify;

/// Placement failed because these units cannot reach something. The units are handed back for another try.
pub struct Stuck {
    pub moved: Vec<Moved>,
    pub pins: Vec<(UnitId, Pin)>,
}

/// A link that needs a longer form, and the register that the form goes through.
type Growth = (usize, u8, Option<Reg>);

/// `groups` is the order of the fragments. `data` is the size of the writable data that the output needs.
pub fn place<'a>(
    program: Program<'a>,
    moved: Vec<Moved>,
    groups: FragmentOrder,
    runtime: Option<&'a Runtime>,
    data: u64,
    options: &Options,
) -> Result<Layout<'a>, Stuck> {
    let mut indices = vec![None; program.survey.units.len()];
    let (mut sizes, mut slots) = (Sizes::default(), Vec::with_capacity(moved.len()));
    for (index, unit) in moved.iter().enumerate() {
        unit.units().for_each(|unit| indices[unit.index()] = Some(index as u32));
        slots.push(Slot { first_counter: sizes.counters, first_site: sizes.sites, ..Slot::default() });

        unit.counting.iter().for_each(|counting| sizes.add(counting));
    }
    let mut demand = Demand {
        runtime: runtime.map_or(0, Runtime::size),
        data,
        state: sizes.bytes(),
        counters: sizes.counters,
        is_gated: options.instrument.as_ref().is_some_and(|how| spares_main_thread(program, how)),
        jump_tables: 0,
        hook: 0,
    };
    let units = (0..indices.len()).into_par_iter().map(UnitId::new);
    let mut layout = Layout {
        program,
        runtime,
        moved,
        slots,
        redirected: vec![false; indices.len()],
        skipped: units.map(|unit| is_skipped(program, unit, options)).collect(),
        indices,
        entries: vec![None; program.functions.len()],
        order: groups.concat(),
        bounds: Bounds::find(program.image, options),
        old_text: None,
        regions: Regions::new(program.image),
    };
    let hot_size = groups[Temperature::Hot as usize].iter().map(|&id| layout.size_of(id)).sum();
    layout.regions.align(hot_size, layout.bounds.as_ref().is_some_and(Bounds::are_used), options);
    demand.hook = Hugify::new(program.image).filter(|_| layout.regions.wants_hook).map_or(0, |hugify| hugify.size());
    demand.jump_tables = layout.place_tables(options.changes.jump_tables);
    layout.choose_redirections();
    let alignments: Vec<_> = layout
        .moved
        .par_iter()
        .map(|moved| moved.units().map(|unit| layout.entry_alignment(unit)).fold(1, u32::max))
        .collect();
    if options.reuses_old_text() {
        layout.plan_old_text();
    }
    let plan = Plan { groups, alignments, demand, options };
    loop {
        layout.assign_addresses(&plan);
        let checked: Vec<_> = (0..layout.moved.len()).into_par_iter().map(|index| layout.grown_links(index)).collect();
        let pins: Vec<_> = checked
            .iter()
            .zip(&layout.moved)
            .filter_map(|(result, moved)| Some((moved.unit, *result.as_ref().err()?)))
            .collect();

        let grew = layout.moved.par_iter_mut().zip(checked).map(|(moved, grown)| {
            let (code, grown) = (&mut moved.lowered.code, grown.unwrap_or_default());
            grown.iter().for_each(|&(index, size, scratch)| {
                (code.links[index].size, code.links[index].scratch) = (size, scratch)
            });
            if !grown.is_empty() {
                code.settle();
            }
            !grown.is_empty()
        });
        let grew = grew.reduce(|| false, |a, b| a | b);
        if !pins.is_empty() {
            return Err(Stuck { moved: layout.moved, pins });
        } else if !grew && !layout.withdraw_unreachable_redirections() && layout.settle_old_text() {
            let hot = layout.hot_range();
            layout.bounds.iter_mut().for_each(|bounds| bounds.give_up_beyond_reach(&hot));
            return Ok(layout);
        }
    }
}

impl Layout<'_> {
    /// The links of one unit that need a longer form at their present addresses.
    fn grown_links(&self, owner: usize) -> Result<Vec<Growth>, Pin> {
        let code = &self.moved[owner].lowered.code;
        let stuck = Obstacle::OutOfReach.at(self.program.entry(self.moved[owner].unit));
        let mut grown = Vec::new();
        for (index, link, site) in code.fragments.iter().flat_map(|fragment| code.links_of(fragment)) {
            if matches!(link.kind, LinkKind::Padding(_)) {
                continue;
            }
            let (encoded, scratch) = match self.encode(owner, link, site) {
                Some(encoded) => (encoded, link.scratch),
                None => {
                    let mut far = *link;
                    far.scratch = self.find_scratch(code, link);
                    (self.encode(owner, &far, site).ok_or(stuck)?, far.scratch)
                }
            };
            if encoded.size() > link.size || scratch != link.scratch {
                grown.push((index, encoded.size(), scratch));
            }
        }
        let tables = &self.moved[owner].lowered.tables;
        tables.iter().all(|table| self.table_bytes(owner, table).is_some()).then_some(grown).ok_or(stuck)
    }

    /// Few links need a register, so the search for one waits until a link is found not to reach.
    fn find_scratch(&self, code: &Code, link: &Link) -> Option<Reg> {
        let (address, arrival) = match link.target {
            Target::Code(address) if link.kind == LinkKind::Call => (address, Arrival::Call),
            Target::Code(address) => (address, Arrival::TailCall),
            Target::Label(label) => (code.origin_of(label)?, Arrival::Within),
            _ => (code.origin_at(link.at)?, Arrival::Within),
        };
        scratch::free_at(self.program, address, arrival)
    }

    pub fn encode(&self, owner: usize, link: &Link, site: Addr) -> Option<Encoded> {
        let (image, code, target) =
            (self.program.image, &self.moved[owner].lowered.code, self.resolve(owner, link.target));
        let encoding = encoding(image, code, link, site, target, link.size);
        match link.kind {
            LinkKind::Gated => image.arch.capabilities().gated_counters?.encode(
                &encoding,
                self.regions.gate,
                target + 2 * self.regions.state_size,
            ),
            _ => image.arch.encode(&encoding),
        }
    }
}
