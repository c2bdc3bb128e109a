//! Patches the DIEs of one compilation unit in place.

// gimli's constants keep DWARF's spelling.
#![allow(non_upper_case_globals)]

use std::collections::hash_map::Entry;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use gimli::constants::*;
use gimli::{
    Abbreviation, AttributeValue, DwAt, DwForm, DwarfFileType, Encoding, Format, Section, SectionId, UnitOffset,
};
use rustc_hash::FxHashMap;

use super::abbreviations::{BoundsRewrite, CalleeRewrite, RangesForm, Rewrite};
use super::calls::{Callee, Units};
use super::edit::{Edit, set_padded, set_word};
use super::lists::{ListKind, ListReference, ListWriter};
use super::{Reader, Unit, abbreviations, addresses_of, lines, lists};
use crate::base::{Addr, OutAddr};
use crate::format::debug_sections::Dwarf;
use crate::place::RangeIndex;

/// An attribute's value, and its bytes' offsets in the unit.
struct AttributeField<'a> {
    name: DwAt,
    value: AttributeValue<Reader<'a>>,
    bytes: Range<usize>,
}

/// What has happened to a unit's code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change<'e> {
    Moved,
    /// Go functions have moved, and another unit describes them. These ranges of offsets hold their DIEs, in order.
    Erased(&'e [Range<usize>]),
    /// Nothing has. The unit is patched only because its lists and its lines get new offsets.
    None,
}

impl<'e> Change<'e> {
    fn erased(self) -> &'e [Range<usize>] {
        match self {
            Self::Erased(entries) => entries,
            Self::Moved | Self::None => &[],
        }
    }
}

/// What must be done to the DIEs that use one abbreviation.
#[derive(Clone, Copy)]
struct AbbreviationPlan<'b> {
    abbreviation: &'b Abbreviation,
    rewrite: Rewrite,
    has_addresses: bool,
}

/// A call site's reference to the function that it calls.
struct Call<'a> {
    abbreviation: u64,
    form: DwForm,
    /// Its offset in the unit.
    at: usize,
    target: AttributeValue<Reader<'a>>,
}

type Plans<'b> = FxHashMap<u64, AbbreviationPlan<'b>>;

struct Patcher<'a, 'b> {
    dwarf: &'b Dwarf<'a>,
    unit: &'b Unit<'a>,
    change: Change<'b>,
    addresses: &'b RangeIndex,
    edit: Edit,
    ranges: ListWriter,
    locations: ListWriter,
    form: RangesForm,
}

/// `others` are the units that this one can refer to, which for a split unit are none.
pub fn rewrite<'a>(
    dwarf: &Dwarf<'a>,
    unit: &Unit<'a>,
    change: Change<'_>,
    addresses: &RangeIndex,
    others: Option<&Units<'a, '_>>,
) -> Result<Edit> {
    let (encoding, is_split) = (unit.encoding(), dwarf.file_type == DwarfFileType::Dwo);
    ensure!(encoding.address_size == 8, "it is for 32-bit code");
    let form = match encoding.version {
        ..=3 => RangesForm::Data,
        5.. if is_split || encoding.format == Format::Dwarf64 && unit.rnglists_base.0 != 0 => RangesForm::Index,
        _ => RangesForm::Offset,
    };
    let section = dwarf.debug_info.reader().slice();
    let info = section[unit.header.offset().0..][..unit.header.length_including_self()].to_vec();
    let mut patcher = Patcher {
        dwarf,
        unit,
        change,
        addresses,
        edit: Edit { info, ..Edit::default() },
        ranges: ListWriter::new(ListKind::Ranges, encoding, is_split),
        locations: ListWriter::new(ListKind::Locations, encoding, is_split),
        form,
    };
    let (mut plans, calls) = patcher.entries()?;
    patcher.call_sites(&calls, &mut plans, others)?;
    let filler = patcher.erase()?;
    patcher.abbreviations(plans, filler)?;
    let Patcher { mut edit, ranges, locations, .. } = patcher;
    ranges.finish(&mut edit)?;
    locations.finish(&mut edit)?;
    Ok(edit)
}

/// Whether an attribute of this form can hold an address, a reference to a list or the offset of a table.
fn may_hold_address(form: DwForm, Encoding { version, format, .. }: Encoding) -> bool {
    matches!(form, DW_FORM_addr | DW_FORM_addrx | DW_FORM_GNU_addr_index | DW_FORM_sec_offset | DW_FORM_indirect)
        || matches!(form, DW_FORM_addrx1 | DW_FORM_addrx2 | DW_FORM_addrx3 | DW_FORM_addrx4)
        || matches!(form, DW_FORM_rnglistx | DW_FORM_loclistx)
        || version < 4 && matches!((form, format), (DW_FORM_data4, Format::Dwarf32) | (DW_FORM_data8, Format::Dwarf64))
}

impl<'a, 'b> Patcher<'a, 'b> {
    fn plan(&self, abbreviation: &'b Abbreviation) -> Result<AbbreviationPlan<'b>> {
        let encoding = self.unit.encoding();
        let bounds = match self.change {
            Change::Moved => abbreviations::bounds(abbreviation, self.form, encoding.format)?,
            Change::Erased(_) | Change::None => None,
        };
        let has_addresses = abbreviation.attributes().iter().any(|it| may_hold_address(it.form(), encoding));
        Ok(AbbreviationPlan { abbreviation, rewrite: Rewrite { bounds, callee: None }, has_addresses })
    }

    fn entries(&mut self) -> Result<(Plans<'b>, Vec<Call<'a>>)> {
        let (encoding, mut entries) = (self.unit.encoding(), self.unit.entries_raw(None)?);
        let (mut plans, mut calls, mut fields) = (Plans::default(), Vec::new(), Vec::new());
        let mut erased = self.change.erased();
        while !entries.is_empty() {
            if let Some((next, rest)) = erased.split_first().filter(|it| it.0.start == entries.next_offset().0) {
                (entries, erased) = (self.unit.entries_raw(Some(UnitOffset(next.end)))?, rest);
                continue;
            }
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            let plan = match plans.entry(abbreviation.code()) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(slot) => *slot.insert(self.plan(abbreviation)?),
            };
            if !plan.has_addresses {
                entries.skip_attributes(abbreviation.attributes())?;
                continue;
            }
            fields.clear();
            for &specification in abbreviation.attributes() {
                let (at, attribute) = (entries.next_offset().0, entries.read_attribute(specification)?);
                let (name, form) = (attribute.name(), specification.form());
                if may_hold_address(form, encoding) || name == DW_AT_high_pc {
                    ensure!(form != DW_FORM_indirect, "its {name} has an indirect form");
                    fields.push(AttributeField { name, value: attribute.value(), bytes: at..entries.next_offset().0 });
                } else if abbreviations::callee_attribute(abbreviation.tag()) == Some(name) {
                    calls.push(Call { abbreviation: abbreviation.code(), form, at, target: attribute.raw_value() });
                }
            }
            self.entry(abbreviation, plan.rewrite.bounds, &fields)?;
        }
        Ok((plans, calls))
    }

    /// Leads call sites away from the functions that they should not refer to. [`super::calls`] says why.
    fn call_sites(&mut self, calls: &[Call<'a>], plans: &mut Plans<'b>, others: Option<&Units<'a, '_>>) -> Result<()> {
        let (Encoding { version, format, .. }, start) = (self.unit.encoding(), self.unit.header.offset().0);
        let offset_sized = if format == Format::Dwarf32 { DW_FORM_ref4 } else { DW_FORM_ref8 };
        // gdb 13 crashes on a reference between units if the file has type units.
        let may_widen = version >= 3 && others.is_some_and(|units| !units.has_type_units);
        let in_section = |call: &Call<'a>| match call.target {
            AttributeValue::UnitRef(offset) => Some(start.saturating_add(offset.0)),
            AttributeValue::DebugInfoRef(offset) => Some(offset.0),
            _ => None,
        };
        let mut callees = FxHashMap::default();
        for call in calls {
            let look_up = || Callee::at(call.target, (self.dwarf, self.unit), others, self.addresses);
            let Some(callee) = *callees.entry(in_section(call)).or_insert_with(look_up) else { continue };
            let rewrite = match call.form == DW_FORM_ref_addr || call.form == offset_sized && may_widen {
                true => Some(CalleeRewrite::Global),
                false => callee.is_harmful.then_some(CalleeRewrite::Hidden),
            };
            plans.entry(call.abbreviation).and_modify(|plan| plan.rewrite.callee = plan.rewrite.callee.or(rewrite));
        }
        for call in calls.iter().filter(|call| plans[&call.abbreviation].rewrite.callee == Some(CalleeRewrite::Global))
        {
            match callees[&in_section(call)] {
                Some(callee) => self.edit.callees.push((call.at, callee.entry)),
                None => set_word(&mut self.edit.info, call.at, in_section(call).unwrap_or(0))?,
            }
        }
        Ok(())
    }

    /// Overwrites the DIEs that the unit loses, if any, and returns the abbreviation of those that take their place.
    fn erase(&mut self) -> Result<Option<u8>> {
        let Change::Erased(erased) = self.change else { return Ok(None) };
        let is_free = |code: &u8| self.unit.abbreviations.get((*code).into()).is_none();
        let code = (1..0x80).find(is_free).context("it has no short abbreviation to spare")?;
        erased.iter().try_for_each(|entries| abbreviations::fill(&mut self.edit.info[entries.clone()], code))?;
        Ok(Some(code))
    }

    /// Gives the unit a table of its own, unless every abbreviation keeps its meaning.
    fn abbreviations(&mut self, plans: Plans<'b>, filler: Option<u8>) -> Result<()> {
        let Encoding { version, format, .. } = self.unit.encoding();
        let (mut plans, mut table): (Vec<_>, _) = (plans.into_values().collect(), Vec::new());
        if filler.is_none() && !plans.iter().any(|plan| abbreviations::changes(plan.abbreviation, plan.rewrite)) {
            return Ok(());
        }
        plans.sort_unstable_by_key(|plan| plan.abbreviation.code());
        plans
            .iter()
            .for_each(|plan| abbreviations::write(plan.abbreviation, plan.rewrite, self.form, format, &mut table));
        filler.into_iter().for_each(|code| abbreviations::write_filler(code, &mut table));
        table.push(0);
        self.edit.added.insert(SectionId::DebugAbbrev, table);
        // The offset follows the unit's length and its version, and in DWARF 5 two more bytes.
        let at = usize::from(format.initial_length_size()) + if version < 5 { 2 } else { 4 };
        self.edit.link(at, SectionId::DebugAbbrev, 0)
    }

    fn entry(
        &mut self,
        abbreviation: &Abbreviation,
        bounds: Option<BoundsRewrite>,
        fields: &[AttributeField<'a>],
    ) -> Result<()> {
        let (tag, is_split) = (abbreviation.tag(), self.dwarf.file_type == DwarfFileType::Dwo);
        let is_root =
            matches!(tag, DW_TAG_compile_unit | DW_TAG_partial_unit | DW_TAG_skeleton_unit | DW_TAG_type_unit);
        if is_root && !is_split {
            // Delve takes the start of a unit's first range for its base, and that code may have gone to another unit.
            let loses_base = bounds.is_some_and(|bounds| bounds.ranges_in == DW_AT_low_pc)
                || matches!(self.change, Change::Erased(_));
            let has_base = !loses_base && fields.iter().any(|field| field.name == DW_AT_low_pc);
            let base = has_base.then_some(OutAddr(self.unit.low_pc));
            (self.ranges.unit_base, self.locations.unit_base) = (base, base);
        }
        if let Some(bounds) = bounds {
            self.bounds(bounds, fields)?;
        }
        for field in fields {
            let at = field.bytes.start;
            match (field.name, field.value) {
                (DW_AT_low_pc | DW_AT_high_pc, _) if bounds.is_some() || is_root => {}
                (DW_AT_low_pc, _) if tag == DW_TAG_GNU_call_site => self.point(field, RangeIndex::end)?,
                (DW_AT_call_return_pc, _) => self.point(field, RangeIndex::end)?,
                (DW_AT_low_pc | DW_AT_entry_pc | DW_AT_call_pc, _) => self.point(field, RangeIndex::start)?,
                (_, AttributeValue::RangeListsRef(_)) => self.range_list(field, ListReference::Offset(at))?,
                (_, AttributeValue::DebugRngListsIndex(index)) => {
                    self.range_list(field, ListReference::Index(index.0))?
                }
                (_, AttributeValue::LocationListsRef(_)) => self.location_list(field, ListReference::Offset(at))?,
                (_, AttributeValue::DebugLocListsIndex(index)) => {
                    self.location_list(field, ListReference::Index(index.0))?
                }
                (DW_AT_rnglists_base, _) if is_root => self.ranges.base = Some(at),
                (DW_AT_loclists_base, _) if is_root => self.locations.base = Some(at),
                (DW_AT_stmt_list, _) if is_root && !is_split => self.line_program(at)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn line_program(&mut self, at: usize) -> Result<()> {
        let program = self.unit.line_program.as_ref().context("it has no line program")?;
        self.edit.lines = Some((at, lines::extent(program.header())));
        if self.change != Change::None {
            let new = lines::rewrite(self.dwarf, program.clone(), self.addresses).context("its line program")?;
            self.edit.new_lines = Some(new);
        }
        Ok(())
    }

    fn address(&self, field: &AttributeField<'a>) -> Result<Option<Addr>> {
        Ok(self.dwarf.attr_address(self.unit, field.value)?.map(Addr))
    }

    /// Updates an attribute that holds a single address, which `moved` translates.
    fn point(&mut self, field: &AttributeField<'a>, moved: fn(&RangeIndex, Addr) -> Option<OutAddr>) -> Result<()> {
        let (Change::Moved, Some(old)) = (self.change, self.address(field)?) else { return Ok(()) };
        // The address of an instruction that has no copy is left alone, unless other code has overwritten it.
        let nowhere = || self.addresses.is_overwritten(&(old..old + 1)).then_some(OutAddr(0));
        let Some(OutAddr(new)) = moved(self.addresses, old).or_else(nowhere) else { return Ok(()) };
        match field.value {
            AttributeValue::DebugAddrIndex(index) => {
                self.edit.addresses.push((self.unit.addr_base.0 + 8 * index.0, new))
            }
            _ => self.edit.info[field.bytes.clone()].copy_from_slice(&new.to_le_bytes()),
        }
        Ok(())
    }

    /// Replaces a DIE's `DW_AT_low_pc` and `DW_AT_high_pc` by a range list.
    fn bounds(&mut self, bounds: BoundsRewrite, fields: &[AttributeField<'a>]) -> Result<()> {
        let find = |name| fields.iter().find(|field| field.name == name).context("an entry's bounds are not addresses");
        let (low, high) = (find(DW_AT_low_pc)?, find(DW_AT_high_pc)?);
        let start = self.address(low)?.context("an entry's lower bound is not an address")?;
        let end = self.address(high)?.or(high.value.udata_value().map(|size| start + size));
        let range = start..end.context("an entry's upper bound is not a number")?;
        let list = self.ranges.add_ranges(self.addresses, &[range]);

        let ranges_in = find(bounds.ranges_in)?.bytes.clone();
        if self.form == RangesForm::Index {
            let index = self.ranges.new_index(self.dwarf, self.unit, list);
            set_padded(&mut self.edit.info[ranges_in], index as u64);
        } else {
            self.edit.info[ranges_in.clone()].fill(0);
            let width = usize::from(self.unit.encoding().format.word_size());
            self.ranges.refer(ListReference::Offset(ranges_in.end - width), list);
        }
        if bounds.low == DW_AT_entry_pc && bounds.ranges_in != DW_AT_low_pc {
            self.point(low, RangeIndex::start)?;
        }
        Ok(())
    }

    fn range_list(&mut self, field: &AttributeField<'a>, reference: ListReference) -> Result<()> {
        let ranges = self.dwarf.attr_ranges(self.unit, field.value)?.into_iter().flatten();
        let ranges = ranges.map(|range| range.map(addresses_of)).collect::<Result<Vec<_>, _>>()?;
        if !self.ranges.has(reference) {
            let list = self.ranges.add_ranges(self.addresses, &ranges);
            self.ranges.refer(reference, list);
        }
        Ok(())
    }

    fn location_list(&mut self, field: &AttributeField<'a>, reference: ListReference) -> Result<()> {
        let locations = lists::read_locations(self.dwarf, self.unit, field.value)?;
        if !self.locations.has(reference) {
            let list = self.locations.add_locations(self.addresses, &locations)?;
            self.locations.refer(reference, list);
        }
        Ok(())
    }
}
