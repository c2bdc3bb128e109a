//! Assigns addresses, and chooses the form of each link.
//!
//! A link's form depends on addresses, and addresses on forms. Every link starts short and only ever grows, so the
//! loop ends, and it ends on addresses against which every link has been checked. Each unit first settles its own
//! links, in parallel, which leaves the global loop one round to run on most programs.

use rayon::prelude::*;

use super::addresses::Plan;
use super::{Bounds, Demand, Layout, Moved, Regions, Slot, Temperature};
use crate::arch::{Encoded, Encoding, Features, LinkKind, Reg};
use crate::elf::Image;
use crate::hugify::Hugify;
use crate::instrument::{Runtime, Sizes, spares_main_thread};
use crate::ir::code::{Code, Link, Target};
use crate::ir::{Addr, Obstacle, Pin, UnitId};
use crate::lift::scratch::{self, Arrival};
use crate::options::Options;
use crate::passes::is_skipped;
use crate::program::Program;

/// Where a jump to another fragment is first assumed to go: beyond the shortest forms.
pub const ELSEWHERE: u64 = 1 << 16;

/// Placement failed because these units cannot reach something. The units are handed back for another try.
pub struct Stuck {
    pub moved: Vec<Moved>,
    pub pins: Vec<(UnitId, Pin)>,
}

/// A link that needs a longer form, and the register that the form goes through.
type Growth = (usize, u8, Option<Reg>);

fn encode(image: &Image<'_>, code: &Code, link: &Link, site: Addr, target: Addr, at_least: u8) -> Option<Encoded> {
    image.arch.encode(&encoding(image, code, link, site, target, at_least))
}

fn encoding<'a>(
    image: &Image<'_>,
    code: &'a Code,
    link: &Link,
    site: Addr,
    target: Addr,
    at_least: u8,
) -> Encoding<'a> {
    // The runtime's entry points have landing pads.
    let landing_pads = image.features.landing_pads && !matches!(link.target, Target::Runtime(_));
    let (template, features) = (code.template(link), Features { landing_pads, ..image.features });
    Encoding { kind: link.kind, template, site, target, at_least, scratch: link.scratch, features }
}

/// Sizes the links that stay within a fragment, and gives the others a first size.
pub(super) fn relax_within(image: &Image<'_>, code: &mut Code) {
    let mut local = Vec::new();
    for (number, fragment) in code.fragments.clone().iter().enumerate() {
        for index in fragment.links.clone().map(|index| index as usize) {
            let link = code.links[index];
            let is_local = matches!(link.target, Target::Label(label) if code.fragment_of(label) == number);
            if link.kind.is_transfer() {
                let target = Addr(if is_local { 0 } else { ELSEWHERE });
                code.links[index].size =
                    encode(image, code, &link, Addr(0), target, 0).map_or(link.size, |it| it.size());
            }
            local.extend(is_local.then_some((number, index)));
        }
    }
    loop {
        code.settle();
        let grown = local.iter().filter_map(|&(fragment, index)| {
            let link = &code.links[index];
            let Target::Label(label) = link.target else { return None };
            let size = encode(
                image,
                code,
                link,
                code.link_address(&code.fragments[fragment], index),
                code.address(label),
                link.size,
            )?
            .size();
            (size > link.size).then_some((index, size))
        });
        let grown: Vec<_> = grown.collect();
        if grown.is_empty() {
            return;
        }
        grown.into_iter().for_each(|(index, size)| code.links[index].size = size);
    }
}

/// `hot` lists the units that go first, in order. `data` is the size of the writable data that the output needs.
pub fn place<'a>(
    program: Program<'a>,
    moved: Vec<Moved>,
    hot: &[UnitId],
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
        order: Vec::new(),
        hot: Vec::new(),
        bounds: Bounds::find(program.image, options),
        old_text: None,
        regions: Regions::new(program.image),
    };
    let groups = layout.group_fragments(hot);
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
            LinkKind::Gated => {
                image.arch.encode_gated(&encoding, self.regions.gate, target + 2 * self.regions.state_size)
            }
            _ => image.arch.encode(&encoding),
        }
    }
}
