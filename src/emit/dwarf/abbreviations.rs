//! Rewrites a unit's abbreviations so that the same bytes of each DIE mean other attributes, and no DIE changes size.
//!
//! Moved code is no longer contiguous, so `DW_AT_low_pc` and `DW_AT_high_pc` must become `DW_AT_ranges`. That takes
//! fewer bytes. The bytes left over are declared as vendor attributes that no tool knows, and that every tool therefore
//! skips.

// gimli's constants keep DWARF's spelling.
#![allow(non_upper_case_globals)]

use anyhow::{Result, bail};
use gimli::constants::*;
use gimli::{Abbreviation, DwAt, DwForm};

use crate::base::{put_sleb, put_uleb};

/// The attributes for left-over bytes. They are in the vendor range, at numbers that no vendor uses. There are several
/// because a DIE may not have the same attribute twice.
const SPARE_LOW: DwAt = DwAt(0x3d00);
const SPARE_HIGH: DwAt = DwAt(0x3d01);
const SPARE_TAIL: DwAt = DwAt(0x3d02);
const SPARE_VIEWS: DwAt = DwAt(0x3d03);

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
    /// `DW_FORM_data4`, before DWARF 4.
    Data,
    /// `DW_FORM_sec_offset`.
    Offset,
    /// `DW_FORM_rnglistx`, for a split unit of DWARF 5, where readers disagree about what an offset is relative to.
    Index,
}

fn form_of(abbreviation: &Abbreviation, name: DwAt) -> Option<DwForm> {
    abbreviation.attributes().iter().find(|it| it.name() == name).map(|it| it.form())
}

fn is_wide(form: DwForm) -> bool {
    form == DW_FORM_data8 || form == DW_FORM_addr
}

pub fn bounds(abbreviation: &Abbreviation) -> Result<Option<BoundsRewrite>> {
    let Some((low, high)) = form_of(abbreviation, DW_AT_low_pc).zip(form_of(abbreviation, DW_AT_high_pc)) else {
        return Ok(None);
    };
    let ranges_in = match () {
        () if form_of(abbreviation, DW_AT_ranges).is_some() => bail!("an entry has both bounds and ranges"),
        () if high == DW_FORM_data4 || is_wide(high) => DW_AT_high_pc,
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

pub fn write(abbreviation: &Abbreviation, bounds: Option<BoundsRewrite>, ranges: RangesForm, out: &mut Vec<u8>) {
    put_uleb(out, abbreviation.code());
    put_uleb(out, abbreviation.tag().0.into());
    out.push(abbreviation.has_children().into());
    let put = |out: &mut Vec<u8>, name: DwAt, form: DwForm| [name.0, form.0].map(|it| put_uleb(out, it.into()));
    for attribute in abbreviation.attributes() {
        let (name, form) = (attribute.name(), attribute.form());
        match (bounds, name) {
            (Some(bounds), _) if name == bounds.ranges_in => match ranges {
                RangesForm::Index => put(out, DW_AT_ranges, DW_FORM_rnglistx),
                _ => {
                    if is_wide(form) {
                        put(out, SPARE_TAIL, DW_FORM_data4);
                    }
                    put(out, DW_AT_ranges, if ranges == RangesForm::Data { DW_FORM_data4 } else { DW_FORM_sec_offset })
                }
            },
            (Some(bounds), DW_AT_low_pc) => put(out, bounds.low, form),
            (Some(_), DW_AT_high_pc) => put(out, SPARE_HIGH, form),
            // gcc's location views run parallel to the entries of a location list, and those change. No debugger reads
            // the views, so they are hidden.
            (_, DW_AT_GNU_locviews) => put(out, SPARE_VIEWS, DW_FORM_data4),
            _ => put(out, name, form),
        };
        if let Some(value) = attribute.implicit_const_value() {
            put_sleb(out, value);
        }
    }
    out.extend([0, 0]);
}
