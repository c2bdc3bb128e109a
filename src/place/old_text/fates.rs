//! Finds everything that still leads into old code.

use object::elf;
use rayon::prelude::*;

use super::{Detour, Fate, OldText};
use crate::arch::Relocation;
use crate::base::{Addr, FuncId, UnitId};
use crate::ir::code::Target;
use crate::ir::{Insn, Kind, Obstacle};
use crate::optimize::Moved;
use crate::optimize::lower::ELSEWHERE;
use crate::optimize::lower::TableCopy;
use crate::place::Layout;
use crate::program::Program;
use crate::program::elf::LE;
use crate::program::survey::{How, Reference, Usage};

/// The most that can be given up of the unit at an address.
type Need = (Addr, Fate);

/// Where a unit's new code goes, and what addresses it takes, in the input's terms.
fn targets(moved: &Moved) -> impl Iterator<Item = Target> {
    let tables = moved.lowered.tables.iter().flat_map(|table| table.targets.iter().copied());
    moved.lowered.code.links.iter().map(|link| link.target).chain(tables)
}

impl Layout<'_> {
    /// Decides all that can be decided before anything has an address.
    pub(in crate::place) fn plan_old_text(&mut self) {
        let program = self.program;
        let Some(text) = program.image.section(".text").filter(|_| program.image.has_relocations) else { return };
        let mut fates = vec![Fate::Runs; program.survey.units.len()];
        for moved in &self.moved {
            let duplicates =
                moved.duplicates.iter().map(|duplicate| (duplicate.unit, duplicate.never_leads_to_old_code));
            for (unit, never_leads_to_old_code) in
                duplicates.chain([(moved.unit, moved.lowered.never_leads_to_old_code)])
            {
                let is_free = |&part: &FuncId| text.range().contains(&self.extent(part).start) && self.owns_frame(part);
                // A unit that has no port may be a cold part, whose landing pads another's table lists.
                if never_leads_to_old_code
                    && self.entry_port(unit).is_some()
                    && program.survey.units.parts(unit).iter().all(is_free)
                {
                    fates[unit.index()] = Fate::Gone;
                }
            }
        }
        let detours = self.moved.par_iter().flat_map_iter(targets).filter_map(|target| match target {
            Target::Code(address) if self.copy_of(address).is_none() => Some((address, self.way_round(address)?)),
            _ => None,
        });
        let detours = detours.collect();
        self.old_text =
            Some(OldText { fates, detours, trap: Addr(0), rounds: 0, spans: Vec::new(), stubs: Vec::new() });
        self.lower(self.unlisted_needs());
        self.lower_fates(false);
    }

    /// Whether the only FDE over a function's bytes describes nothing else.
    fn owns_frame(&self, id: FuncId) -> bool {
        let (fdes, extent) = (&self.program.frames.fdes, self.extent(id));
        let before_end = fdes[..fdes.partition_point(|fde| fde.start < extent.end)].iter().rev();
        before_end
            .take_while(|fde| fde.end > extent.start)
            .all(|fde| fde.start == extent.start && fde.end <= extent.end)
    }

    /// What happens to control that arrives just after a function, if that is not to run another from its start.
    fn way_round(&self, address: Addr) -> Option<Detour> {
        let program = self.program;
        let id = program.functions.around(address.offset(-1))?;
        let (function, behaviour) = (program.functions.get(id), program.survey.behaviour(id));
        let ends_frame =
            address == function.end && function.fde.is_some_and(|it| program.frames.fde(it).end == address);
        if ends_frame && behaviour.last_call.is_some_and(|callee| program.callee(callee).never_returns) {
            return Some(Detour::Trap);
        }
        (behaviour.is_padded && (function.end..function.limit).contains(&address)).then_some(())?;
        let mut insns = Vec::new();
        program.arch.decode(program.image.code(address..function.limit), address, &mut insns);
        let Some(stop) = insns.iter().find(|insn| insn.kind != Kind::Nop) else {
            return Some(Detour::Onward(function.limit));
        };
        let bytes = program.image.code(stop.addr..stop.end());
        bytes.iter().all(|&byte| byte == program.arch.facts().filler).then_some(Detour::Trap)
    }

    /// What the survey's lists leave out, because it does not matter while all old code runs.
    fn unlisted_needs(&self) -> Vec<Need> {
        let (program, survey) = (self.program, self.program.survey);
        // It lists all the calls of a function or none.
        let mut is_listed = vec![false; program.functions.len()];
        survey
            .calls
            .iter()
            .filter_map(|it| program.functions.around(it.target))
            .for_each(|id| is_listed[id.index()] = true);
        let called = program.functions.ids().filter(|&id| survey.behaviour(id).is_called && !is_listed[id.index()]);

        // A linker's veneer may read its target from a word that no relocation describes.
        let loads = survey.all_references().iter().filter(|it| it.how == How::Pins(Obstacle::ReadAsData));
        let veneers = loads.filter_map(|load| {
            let jump = Insn { target: load.site, ..Insn::new(Addr(0), 0, Kind::Call) };
            program
                .arch
                .capabilities()
                .veneers?
                .see_through(&jump, program.image.code(load.site..program.image.section_at(load.site)?.end()))
        });
        let entered = called.map(|id| program.functions.get(id).start).chain(veneers.map(|jump| jump.target));
        entered.map(|address| (address, Fate::Ported)).chain(self.distances_in_code()).collect()
    }

    /// Assembly may keep a table of distances to other functions among its instructions. Such a word's base is
    /// unknown, but lies in the function that holds it.
    fn distances_in_code(&self) -> Vec<Need> {
        let Program { arch, image, functions, survey, .. } = self.program;
        let in_code = image.static_relocations().filter(|(section, _)| section.is_code()).flat_map(|(_, list)| list);
        let distances =
            in_code.filter(|rela| matches!(arch.relocation(rela.r_type(LE, false)), Relocation::Distance(_)));
        let (mut needs, mut insns, mut swept) = (Vec::new(), Vec::new(), None);
        for rela in distances {
            let place = Addr(rela.r_offset.get(LE));
            let Some(symbol) = image.symtab.entries.get(rela.r_sym(LE, false) as usize) else { continue };
            let holder = functions.around(place).filter(|_| functions.span.contains(&Addr(symbol.st_value.get(LE))));
            let Some(holder) = holder.map(|id| functions.get(id)).filter(|_| !self.is_dead(place)) else { continue };
            if swept.is_none_or(|(start, _)| start != holder.start) {
                let inner = survey.references(holder.start + 1..holder.limit);
                let may_hold_data = holder.fde.is_none() || !inner.iter().all(Reference::is_transfer);
                insns.clear();
                if may_hold_data {
                    arch.decode(image.code(holder.range()), holder.start, &mut insns);
                }
                swept = Some((holder.start, may_hold_data));
            }
            let insn = insns[..insns.partition_point(|insn| insn.addr <= place)].last();
            let is_operand = insn.is_some_and(|it| place + 4 <= it.end() && (it.is_direct() || it.is_pc_relative()));
            if !is_operand && (place >= holder.end || swept == Some((holder.start, true))) {
                let named = Addr(symbol.st_value.get(LE));
                let targets = match named.offset(rela.r_addend.get(LE)) {
                    sum if symbol.st_type() == elf::STT_SECTION => {
                        Addr(sum.0.saturating_sub(place - holder.start))..sum + 5
                    }
                    _ => named..named + 1,
                };
                let first = functions.all().partition_point(|function| function.limit <= targets.start);
                let reached = functions.all()[first..].iter().take_while(|function| function.start < targets.end);
                needs.extend(reached.map(|function| (function.start, Fate::Runs)));
            }
        }
        needs
    }

    /// Lowers fates until nothing leads into what is given up, and says whether any fell. Unless code `is_placed`,
    /// every new address is taken to be [`ELSEWHERE`].
    pub(super) fn lower_fates(&mut self, is_placed: bool) -> bool {
        let mut any = false;
        while self.lower(self.needs(is_placed)) {
            any = true;
        }
        any
    }

    fn lower(&mut self, needs: Vec<Need>) -> bool {
        let (program, mut any) = (self.program, false);
        let onward = needs.iter().filter_map(|&(address, _)| match self.way_round(address)? {
            Detour::Onward(next) => Some((next, Fate::Ported)),
            Detour::Trap => None,
        });
        let needs = [onward.collect(), needs].concat();
        let Some(old) = &mut self.old_text else { return false };
        for (address, most) in needs {
            let Some(unit) = program.unit_at(address) else { continue };
            let most = if address == program.entry(unit) { most } else { Fate::Runs };
            any |= most < old.fates[unit.index()];
            old.fates[unit.index()] = most.min(old.fates[unit.index()]);
        }
        any
    }

    fn needs(&self, is_placed: bool) -> Vec<Need> {
        let (program, survey) = (self.program, self.program.survey);
        let references = survey.all_references().par_iter().chain(&survey.calls);
        let references = references.filter_map(|it| Some((it.target, self.need_of_reference(it, is_placed)?)));
        let links = self.moved.par_iter().flat_map_iter(|moved| {
            targets(moved).filter_map(move |target| match target {
                Target::Code(address) => self.destination_in_old_code(address),
                Target::Pointer(address) if is_anchor(moved, address) => None,
                Target::Pointer(address) => self.keeps_value(address, is_placed).then_some(address),
                _ => None,
            })
        });
        // A call that ends a function may return into the next.
        let ends = (0..program.functions.len()).into_par_iter().map(FuncId::new).filter_map(|id| {
            let end = program.functions.get(id).end;
            let may_return = survey.behaviour(id).last_call.is_some() && self.fate(survey.units.of(id)) == Fate::Runs;
            (may_return && !matches!(self.way_round(end), Some(Detour::Trap))).then_some(end)
        });
        let unported = (0..survey.units.len()).into_par_iter().map(UnitId::new).filter(|&unit| {
            self.fate(unit) == Fate::Ported
                && self.entry_port(unit).is_none_or(|(moved, port)| match is_placed {
                    true => self.port_patch(moved, port).is_none(),
                    false => port.bytes.end - port.bytes.start < self.program.arch.facts().long_jump_size.into(),
                })
        });
        let entered = links.chain(ends).map(|address| (address, Fate::Ported));
        let needs = references.chain(entered).chain(unported.map(|unit| (program.entry(unit), Fate::Runs)));
        needs.filter(|&(address, _)| self.fate_at(address) != Fate::Runs || self.way_round(address).is_some()).collect()
    }

    fn destination_in_old_code(&self, address: Addr) -> Option<Addr> {
        match self.copy_of(address).is_none().then(|| self.detour_in_force(address))? {
            None => Some(address),
            Some(Detour::Onward(next)) => self.copy_of(next).is_none().then_some(next),
            Some(Detour::Trap) => None,
        }
    }

    /// Whether pointers still lead here. A copy that happens to land on its old address counts as that too.
    fn keeps_value(&self, address: Addr, is_placed: bool) -> bool {
        self.redirection(address).is_none_or(|new| is_placed && new == address)
    }

    /// `None` if the reference no longer leads to its old target.
    fn need_of_reference(&self, it: &Reference, is_placed: bool) -> Option<Fate> {
        let owner = || self.program.unit_at(it.target);
        let own_copy = || self.moved_at(it.target).filter(|moved| Some(moved.unit) == owner());
        let is_own = || self.program.unit_at(it.site) == owner() && self.is_dead(it.site);
        match it.how {
            How::Call | How::Jump | How::Branch => {
                let is_led_on = || {
                    let new = self.copy_of(it.target).map(|new| if is_placed { new } else { it.site + ELSEWHERE });
                    self.fate_at(it.target) != Fate::Runs && new.is_some_and(|new| self.retarget(it, new).is_some())
                };
                (!self.is_dead(it.site) && !is_led_on()).then_some(Fate::Ported)
            }
            How::Listed(table) => table.keeps_old_code().then_some(Fate::Runs),
            How::TableEntry if is_own() => None,
            How::Taken(_) if is_own() && own_copy().is_some_and(|moved| is_anchor(moved, it.target)) => None,
            How::Word { .. } if own_copy().is_some_and(|moved| self.is_in_copied_table(moved, it)) => None,
            How::Word { .. } | How::Taken(Usage::Kept) | How::Export => {
                self.keeps_value(it.target, is_placed).then_some(Fate::Ported)
            }
            How::TableEntry | How::Maybe => Some(Fate::Ported),
            How::Taken(_) | How::Unexplained | How::Pins(_) => Some(Fate::Runs),
        }
    }

    /// Whether a stored address is an entry of a table that only the old code read. If a jump with no proved table
    /// could read it too, its target has been made an entry point.
    fn is_in_copied_table(&self, moved: &Moved, word: &Reference) -> bool {
        let holds = |table: &TableCopy| {
            let start = table.dispatch.table;
            let bytes = start..start + table.targets.len() as u64 * u64::from(table.dispatch.entry.bits / 8);
            let survey = self.program.survey;
            bytes.contains(&word.site)
                && survey.referrers(bytes).all(|referrer| survey.units.of(referrer) == moved.unit)
        };
        self.copy_of(word.target).is_none() && moved.lowered.tables.iter().any(holds)
    }
}

/// Such an address is only a number that a table's entries are added to.
fn is_anchor(moved: &Moved, address: Addr) -> bool {
    moved.lowered.tables.iter().any(|table| table.dispatch.anchor == address)
}
