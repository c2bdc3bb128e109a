//! Gives a unit's abbreviations other attributes of the same sizes, so that no entry moves.
//!
//! Moved code is no longer one stretch, so `DW_AT_low_pc` and `DW_AT_high_pc` become `DW_AT_ranges`. Bytes that are
//! left over go to attributes that no tool knows, and that all therefore skip.

// gimli's constants keep DWARF's spelling.
#![allow(non_upper_case_globals)]

use anyhow::{Result, bail};
use gimli::constants::*;
use gimli::{Abbreviation, DwAt, DwForm};

use crate::base::{put_sleb, put_uleb};

/// In the range for vendors, where none has put anything. An entry may not have one attribute twice.
const SPARE_LOW: DwAt = DwAt(0x3d00);
const SPARE_HIGH: DwAt = DwAt(0x3d01);
const SPARE_TAIL: DwAt = DwAt(0x3d02);
const SPARE_VIEWS: DwAt = DwAt(0x3d03);

/// What becomes of an entry's bounds.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// Which of the two attributes holds the ranges.
    pub holder: DwAt,
    /// What `DW_AT_low_pc` is called, if it is not that one.
    pub low: DwAt,
}

/// How a unit refers to a list of ranges.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RangesForm {
    /// Before DWARF 4.
    Data,
    Offset,
    /// In a split unit of DWARF 5, where readers disagree about offsets.
    Index,
}

fn form_of(abbreviation: &Abbreviation, name: DwAt) -> Option<DwForm> {
    abbreviation.attributes().iter().find(|it| it.name() == name).map(|it| it.form())
}

fn is_wide(form: DwForm) -> bool {
    form == DW_FORM_data8 || form == DW_FORM_addr
}

pub fn bounds(abbreviation: &Abbreviation) -> Result<Option<Bounds>> {
    let Some((low, high)) = form_of(abbreviation, DW_AT_low_pc).zip(form_of(abbreviation, DW_AT_high_pc)) else {
        return Ok(None);
    };
    let holder = match () {
        () if form_of(abbreviation, DW_AT_ranges).is_some() => bail!("an entry has both bounds and ranges"),
        () if high == DW_FORM_data4 || is_wide(high) => DW_AT_high_pc,
        () if is_wide(low) => DW_AT_low_pc,
        () => bail!("its bounds of form {low} and {high} leave no room for a list of ranges"),
    };
    let low = match abbreviation.tag() {
        // It is the base of the lists that stay as they are.
        DW_TAG_compile_unit | DW_TAG_partial_unit | DW_TAG_skeleton_unit => DW_AT_low_pc,
        DW_TAG_subprogram if form_of(abbreviation, DW_AT_entry_pc).is_none() => DW_AT_entry_pc,
        _ => SPARE_LOW,
    };
    Ok(Some(Bounds { holder, low }))
}

pub fn write(abbreviation: &Abbreviation, bounds: Option<Bounds>, ranges: RangesForm, out: &mut Vec<u8>) {
    put_uleb(out, abbreviation.code());
    put_uleb(out, abbreviation.tag().0.into());
    out.push(abbreviation.has_children().into());
    let put = |out: &mut Vec<u8>, name: DwAt, form: DwForm| [name.0, form.0].map(|it| put_uleb(out, it.into()));
    for attribute in abbreviation.attributes() {
        let (name, form) = (attribute.name(), attribute.form());
        match (bounds, name) {
            (Some(bounds), _) if name == bounds.holder => match ranges {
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
            // gcc numbers views for each entry of a location list, and the entries change. No debugger reads them.
            (_, DW_AT_GNU_locviews) => put(out, SPARE_VIEWS, DW_FORM_data4),
            _ => put(out, name, form),
        };
        attribute.implicit_const_value().into_iter().for_each(|value| put_sleb(out, value));
    }
    out.extend([0, 0]);
}
