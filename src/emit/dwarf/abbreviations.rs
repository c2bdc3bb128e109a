//! Rewrites a unit's abbreviations so that the same bytes of each DIE mean other attributes, and no DIE changes size.
//!
//! Moved code is no longer contiguous, so `DW_AT_low_pc` and `DW_AT_high_pc` must become `DW_AT_ranges`. That takes
//! fewer bytes. The bytes left over are declared as vendor attributes that no tool knows, and that every tool therefore
//! skips.

// gimli's constants keep DWARF's spelling.
#![allow(non_upper_case_globals)]

use anyhow::{Context, Result, bail};
use gimli::constants::*;
use gimli::{Abbreviation, DwAt, DwForm, Format};

use crate::base::{put_sleb, put_uleb};

/// The attributes for left-over bytes. They are in the vendor range, at numbers that no vendor uses. There are several
/// because a DIE may not have the same attribute twice.
const SPARE_LOW: DwAt = DwAt(0x3d00);
const SPARE_HIGH: DwAt = DwAt(0x3d01);
const SPARE_TAIL: DwAt = DwAt(0x3d02);
const SPARE_VIEWS: DwAt = DwAt(0x3d03);
const SPARE_CALLEE: DwAt = DwAt(0x3d04);
const SPARE_ENTRIES: DwAt = DwAt(0x3d05);

/// The tag of a DIE that takes the place of others, and says nothing.
const FILLER: DwTag = DwTag(0x7d00);

/// How the DIEs that use one abbreviation change their meaning.
#[derive(Clone, Copy, Default)]
pub struct Rewrite {
    pub bounds: Option<BoundsRewrite>,
    pub callee: Option<CalleeRewrite>,
}

/// What becomes of a call site's reference to the function that it calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CalleeRewrite {
    /// It counts from the start of `.debug_info`, so that it can lead to another unit.
    Global,
    Hidden,
}

/// How a DIE's `DW_AT_low_pc` and `DW_AT_high_pc` are reused.
#[derive(Clone, Copy)]
pub struct BoundsRewrite {
    /// The one of the two whose bytes become `DW_AT_ranges`.
    pub ranges_in: DwAt,
    /// The new name of `DW_AT_low_pc`, unless its bytes become `DW_AT_ranges`.
    pub low: DwAt,
}

/// How a unit refers to a list of ranges.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RangesForm {
    /// `DW_FORM_data4` or `DW_FORM_data8`, before DWARF 4.
    Data,
    /// `DW_FORM_sec_offset`.
    Offset,
    /// `DW_FORM_rnglistx`, for a split unit of DWARF 5, where readers disagree about what an offset is relative to.
    /// 64-bit DWARF 5 uses it too where it can, because an index fits where an offset does not.
    Index,
}

fn form_of(abbreviation: &Abbreviation, name: DwAt) -> Option<DwForm> {
    abbreviation.attributes().iter().find(|it| it.name() == name).map(|it| it.form())
}

fn is_wide(form: DwForm) -> bool {
    form == DW_FORM_data8 || form == DW_FORM_addr
}

/// The attribute by which a DIE with this tag names the function that it calls, if it is a call site.
pub fn callee_attribute(tag: DwTag) -> Option<DwAt> {
    match tag {
        DW_TAG_call_site => Some(DW_AT_call_origin),
        DW_TAG_GNU_call_site => Some(DW_AT_abstract_origin),
        _ => None,
    }
}

/// Whether [`write`] would give the abbreviation another meaning.
pub fn changes(abbreviation: &Abbreviation, rewrite: Rewrite) -> bool {
    rewrite.bounds.is_some() || rewrite.callee.is_some() || form_of(abbreviation, DW_AT_GNU_locviews).is_some()
}

pub fn bounds(abbreviation: &Abbreviation, ranges: RangesForm, format: Format) -> Result<Option<BoundsRewrite>> {
    let Some((low, high)) = form_of(abbreviation, DW_AT_low_pc).zip(form_of(abbreviation, DW_AT_high_pc)) else {
        return Ok(None);
    };
    let fits_word = format == Format::Dwarf32 || ranges == RangesForm::Index;
    let ranges_in = match () {
        () if form_of(abbreviation, DW_AT_ranges).is_some() => bail!("an entry has both bounds and ranges"),
        () if high == DW_FORM_data4 && fits_word || is_wide(high) => DW_AT_high_pc,
        () if is_wide(low) => DW_AT_low_pc,
        () => bail!("its bounds of form {low} and {high} leave no room for a list of ranges"),
    };
    let low = match abbreviation.tag() {
        // A unit's `DW_AT_low_pc` must stay, as the base address of the lists that are not rewritten.
        DW_TAG_compile_unit | DW_TAG_partial_unit | DW_TAG_skeleton_unit => DW_AT_low_pc,
        DW_TAG_subprogram if form_of(abbreviation, DW_AT_entry_pc).is_none() => DW_AT_entry_pc,
        _ => SPARE_LOW,
    };
    Ok(Some(BoundsRewrite { ranges_in, low }))
}

/// Overwrites whole DIEs with one that has this abbreviation, and that is mostly zeros.
pub fn fill(entries: &mut [u8], code: u8) -> Result<()> {
    let ([first, size @ ..], rest) = entries.split_first_chunk_mut::<5>().context("an entry is too short to erase")?;
    (*first, *size) = (code, u32::try_from(rest.len())?.to_le_bytes());
    rest.fill(0);
    Ok(())
}

/// Writes the abbreviation that [`fill`] needs.
pub fn write_filler(code: u8, out: &mut Vec<u8>) {
    let numbers = [code.into(), FILLER.0, DW_CHILDREN_no.0.into(), SPARE_ENTRIES.0, DW_FORM_block4.0, 0, 0];
    numbers.into_iter().for_each(|it| put_uleb(out, it.into()));
}

pub fn write(abbreviation: &Abbreviation, rewrite: Rewrite, ranges: RangesForm, format: Format, out: &mut Vec<u8>) {
    let offset_sized = if format == Format::Dwarf32 { DW_FORM_data4 } else { DW_FORM_data8 };
    put_uleb(out, abbreviation.code());
    put_uleb(out, abbreviation.tag().0.into());
    out.push(abbreviation.has_children().into());
    let put = |out: &mut Vec<u8>, name: DwAt, form: DwForm| [name.0, form.0].map(|it| put_uleb(out, it.into()));
    for attribute in abbreviation.attributes() {
        let (name, form) = (attribute.name(), attribute.form());
        let callee = rewrite.callee.filter(|_| callee_attribute(abbreviation.tag()) == Some(name));
        match (rewrite.bounds, name) {
            _ if callee == Some(CalleeRewrite::Global) => put(out, name, DW_FORM_ref_addr),
            _ if callee == Some(CalleeRewrite::Hidden) => put(out, SPARE_CALLEE, form),
            (Some(bounds), _) if name == bounds.ranges_in => match ranges {
                RangesForm::Index => put(out, DW_AT_ranges, DW_FORM_rnglistx),
                _ => {
                    if is_wide(form) && format == Format::Dwarf32 {
                        put(out, SPARE_TAIL, DW_FORM_data4);
                    }
                    put(out, DW_AT_ranges, if ranges == RangesForm::Data { offset_sized } else { DW_FORM_sec_offset })
                }
            },
            (Some(bounds), DW_AT_low_pc) => put(out, bounds.low, form),
            (Some(_), DW_AT_high_pc) => put(out, SPARE_HIGH, form),
            // gcc's location views run parallel to the entries of a location list, and those change. No debugger reads
            // the views, so they are hidden.
            (_, DW_AT_GNU_locviews) => put(out, SPARE_VIEWS, offset_sized),
            _ => put(out, name, form),
        };
        if let Some(value) = attribute.implicit_const_value() {
            put_sleb(out, value);
        }
    }
    out.extend([0, 0]);
}
