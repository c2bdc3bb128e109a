//! Patches the DIEs of one compilation unit in place.

// gimli's constants keep DWARF's spelling.
#![allow(non_upper_case_globals)]

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use gimli::constants::*;
use gimli::{Abbreviation, AttributeValue, DwAt, DwarfFileType, Format, SectionId};
use rustc_hash::FxHashMap;

use super::abbreviations::{BoundsRewrite, RangesForm};
use super::edit::{Edit, set_padded};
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

/// What must be done to the DIEs that use one abbreviation.
#[derive(Clone, Copy)]
struct AbbreviationPlan {
    bounds: Option<BoundsRewrite>,
    has_addresses: bool,
}

struct Patcher<'a, 'b> {
    dwarf: &'b Dwarf<'a>,
    unit: &'b Unit<'a>,
    addresses: &'b RangeIndex,
    edit: Edit,
    ranges: ListWriter,
    locations: ListWriter,
    form: RangesForm,
    /// Whether a list with no moved code may stay where it is. That requires that nothing it depends on changes either:
    /// the unit's base address, and entries of `.debug_addr`.
    keeps_lists: bool,
}

/// `section` is the contents of the `.debug_info` section that holds the unit.
pub fn rewrite<'a>(dwarf: &Dwarf<'a>, unit: &Unit<'a>, section: &[u8], addresses: &RangeIndex) -> Result<Edit> {
    let (encoding, is_split) = (unit.encoding(), dwarf.file_type == DwarfFileType::Dwo);
    ensure!(encoding.format == Format::Dwarf32 && encoding.address_size == 8, "it is 64-bit DWARF, or for 32-bit code");
    let form = match encoding.version {
        ..=3 => RangesForm::Data,
        5.. if is_split => RangesForm::Index,
        _ => RangesForm::Offset,
    };
    let info = section[unit.header.offset().0..][..unit.header.length_including_self()].to_vec();
    let mut patcher = Patcher {
        dwarf,
        unit,
        addresses,
        edit: Edit { info, ..Edit::default() },
        ranges: ListWriter::new(ListKind::Ranges, encoding.version, is_split),
        locations: ListWriter::new(ListKind::Locations, encoding.version, is_split),
        form,
        keeps_lists: !is_split && unit.addr_base.0 == 0 && unit.dwo_id.is_none(),
    };
    patcher.entries()?;
    let Patcher { mut edit, ranges, locations, .. } = patcher;
    ranges.finish(&mut edit)?;
    locations.finish(&mut edit)?;
    Ok(edit)
}

/// Whether an attribute of this form can hold an address, a reference to a list or the offset of a table.
fn may_hold_address(form: DwForm, version: u16) -> bool {
    matches!(form, DW_FORM_addr | DW_FORM_addrx | DW_FORM_GNU_addr_index | DW_FORM_sec_offset | DW_FORM_indirect)
        || matches!(form, DW_FORM_addrx1 | DW_FORM_addrx2 | DW_FORM_addrx3 | DW_FORM_addrx4)
        || matches!(form, DW_FORM_rnglistx | DW_FORM_loclistx)
        || (form == DW_FORM_data4 && version < 4)
}

impl<'a> Patcher<'a, '_> {
    fn entries(&mut self) -> Result<()> {
        let version = self.unit.header.version();
        let (mut entries, mut plans, mut fields) = (self.unit.entries_raw(None)?, FxHashMap::default(), Vec::new());
        while !entries.is_empty() {
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            let specifications = abbreviation.attributes();
            let plan = match plans.get(&abbreviation.code()) {
                Some(&(_, plan)) => plan,
                None => {
                    let has_addresses = specifications.iter().any(|it| may_hold_address(it.form(), version));
                    let plan = AbbreviationPlan { bounds: abbreviations::bounds(abbreviation)?, has_addresses };
                    plans.insert(abbreviation.code(), (abbreviation, plan));
                    plan
                }
            };
            if !plan.has_addresses {
                entries.skip_attributes(specifications)?;
                continue;
            }
            fields.clear();
            for &specification in specifications {
                let (start, attribute) = (entries.next_offset().0, entries.read_attribute(specification)?);
                let name = attribute.name();
                if may_hold_address(specification.form(), version) || name == DW_AT_high_pc {
                    ensure!(specification.form() != DW_FORM_indirect, "its {name} has an indirect form");
                    fields.push(AttributeField {
                        name,
                        value: attribute.value(),
                        bytes: start..entries.next_offset().0,
                    });
                }
            }
            self.entry(abbreviation, plan.bounds, &fields)?;
        }

        let (mut plans, mut table): (Vec<_>, _) = (plans.into_values().collect(), Vec::new());
        plans.sort_unstable_by_key(|(abbreviation, _)| abbreviation.code());
        for (abbreviation, plan) in &plans {
            abbreviations::write(abbreviation, plan.bounds, self.form, &mut table);
        }
        table.push(0);
        self.edit.added.insert(SectionId::DebugAbbrev, table);
        // In the unit's header, DWARF 5 puts two more bytes before the offset of the abbreviations.
        self.edit.link(if version < 5 { 6 } else { 8 }, SectionId::DebugAbbrev, 0)
    }

    fn entry(
        &mut self,
        abbreviation: &Abbreviation,
        bounds: Option<BoundsRewrite>,
        fields: &[AttributeField<'a>],
    ) -> Result<()> {
        let (tag, is_split) = (abbreviation.tag(), self.dwarf.file_type == DwarfFileType::Dwo);
        let is_root = matches!(tag, DW_TAG_compile_unit | DW_TAG_partial_unit | DW_TAG_skeleton_unit);
        if let Some(bounds) = bounds {
            self.keeps_lists &= !(is_root && bounds.ranges_in == DW_AT_low_pc);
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
                (DW_AT_stmt_list, _) if is_root && !is_split => {
                    let program = self.unit.line_program.clone().context("it has no line program")?;
                    let program = lines::rewrite(self.dwarf, program, self.addresses).context("its line program")?;
                    self.edit.added.insert(SectionId::DebugLine, program);
                    self.edit.link(at, SectionId::DebugLine, 0)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn address(&self, field: &AttributeField<'a>) -> Result<Option<Addr>> {
        Ok(self.dwarf.attr_address(self.unit, field.value)?.map(Addr))
    }

    /// Updates an attribute that holds a single address, which `moved` translates.
    fn point(&mut self, field: &AttributeField<'a>, moved: fn(&RangeIndex, Addr) -> Option<OutAddr>) -> Result<()> {
        let Some(old) = self.address(field)? else { return Ok(()) };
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
        // Linkers give discarded code the address 0, -1 or -2.
        let is_live = (1..u64::MAX - 1).contains(&start.0);
        let list = self.ranges.add_ranges(self.addresses, is_live.then_some(range).as_slice());

        let ranges_in = find(bounds.ranges_in)?.bytes.clone();
        if self.form == RangesForm::Index {
            let index = self.ranges.new_index(self.dwarf, list);
            set_padded(&mut self.edit.info[ranges_in], index as u64);
        } else {
            self.edit.info[ranges_in.clone()].fill(0);
            self.ranges.refer(ListReference::Offset(ranges_in.end - 4), list);
        }
        if bounds.low == DW_AT_entry_pc && bounds.ranges_in != DW_AT_low_pc {
            self.point(low, RangeIndex::start)?;
        }
        Ok(())
    }

    fn may_keep<'r>(&self, reference: ListReference, mut ranges: impl Iterator<Item = &'r Range<Addr>>) -> bool {
        self.keeps_lists
            && matches!(reference, ListReference::Offset(_))
            && !ranges.any(|it| self.addresses.has_changed(it))
    }

    fn range_list(&mut self, field: &AttributeField<'a>, reference: ListReference) -> Result<()> {
        let ranges = self.dwarf.attr_ranges(self.unit, field.value)?.into_iter().flatten();
        let ranges = ranges.map(|range| range.map(addresses_of)).collect::<Result<Vec<_>, _>>()?;
        if !self.may_keep(reference, ranges.iter()) {
            let list = self.ranges.add_ranges(self.addresses, &ranges);
            self.ranges.refer(reference, list);
        }
        Ok(())
    }

    fn location_list(&mut self, field: &AttributeField<'a>, reference: ListReference) -> Result<()> {
        let locations = lists::read_locations(self.dwarf, self.unit, field.value)?;
        if !self.may_keep(reference, locations.iter().filter_map(|it| it.range.as_ref())) {
            let list = self.locations.add_locations(self.addresses, &locations)?;
            self.locations.refer(reference, list);
        }
        Ok(())
    }
}
