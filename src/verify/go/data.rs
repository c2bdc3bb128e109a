//! Accounts for the data that changes when Go code moves, apart from plain pointers to functions.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use goblin::elf::dynamic::{DT_RELA, DT_RELASZ};
use goblin::elf::header::ET_DYN;

use super::Go;
use super::module::{BUCKETS, INDEX, MAX_PC, Module, PC_TABLES, RECORDS, SECTION_SIZE, TEXT_END};
use crate::base::Addr;
use crate::verify::Subject;
use crate::verify::file::{File, RELOCATION_SIZE};

/// `FUNCDATA_WrapInfo`.
const WRAPPED_FUNCTION: usize = 7;
/// A method has the offsets of its name and its type, and then those of two functions.
const METHODS_FUNCTIONS: [i64; 2] = [8, 12];
/// Where `.go.fipsinfo` has the bounds of the four ranges that the FIPS 140 module hashes when it starts.
const FIPS_BOUNDS: Range<u64> = 56..120;

/// The bytes of the original that may change so that `moduledata` leads to the new tables. Other checks show that their
/// new values are right. No other field up to the last of them may change, even to another address of the same code.
pub fn changed_fields(
    original: &File<'_>,
    output: &File<'_>,
    old: &Module<'_>,
    new: &Module<'_>,
) -> Result<Vec<Range<Addr>>> {
    let slices = [PC_TABLES, RECORDS, INDEX, old.sections_field];
    let mut changed = Vec::new();
    for field in (0..old.sections_field + 24).step_by(8) {
        let place = old.address + field;
        let (was, is) = (old.pointers.read(original, place), new.pointers.read(output, place));
        if slices.contains(&field) || [BUCKETS, MAX_PC, TEXT_END].contains(&field) {
            changed.push(old.pointers.stored_at(place));
            // Some linkers store the value at the relocated place as well as in the addend.
            let is_stored_twice = |file: &File<'_>, value| file.word(place, 8).map(Addr) == value;
            changed.extend((is_stored_twice(original, was) && is_stored_twice(output, is)).then_some(place));
        } else if slices.iter().any(|&slice| field == slice + 8 || field == slice + 16) {
            let is_full = slices.contains(&(field - 8)) || is == new.pointers.read(output, place.offset(-8));
            ensure!(is_full, "the capacity at {place} in Go's moduledata is not its slice's length");
            changed.push(place);
        } else {
            ensure!(was == is, "the field at {place} in Go's moduledata has changed");
        }
    }
    Ok(changed.into_iter().map(|start| start..start + 8).collect())
}

pub fn wrapped_places(module: &Module<'_>) -> Vec<Addr> {
    let records = (0..module.function_count()).filter_map(|position| module.record(position));
    let mut places: Vec<_> = records.filter_map(|record| record.func_data(WRAPPED_FUNCTION)).collect();
    places.sort_unstable();
    places
}

pub fn check(subject: &Subject<'_>, go: &Go<'_>) -> Result<()> {
    check_relocations(subject, &go.new)?;
    check_writable_segments(subject, &go.new)?;
    check_fips(subject, go)
}

/// The table of relocations must end with one for the address of each section in `textsectmap`.
fn check_relocations(subject: &Subject<'_>, module: &Module<'_>) -> Result<()> {
    let (output, size) = (&subject.output, subject.added_relocations_size());
    if size == 0 {
        return Ok(());
    }
    let kind = subject.arch().context("its architecture is not supported")?.facts().relative_relocation.0;
    let expected = module.sections.iter().zip(0..).flat_map(|(section, index)| {
        [(module.section_list + index * SECTION_SIZE + 16).0, kind.into(), section.address.0]
    });
    let end = Addr(output.tag(DT_RELA).unwrap_or(0)) + output.tag(DT_RELASZ).unwrap_or(0);
    let added = output.read(end.offset(-(size as i64))..end).unwrap_or_default();
    let is_writable = output.load_at(module.section_list).is_some_and(|load| load.is_write());
    let is_right = added.iter().copied().eq(expected.flat_map(u64::to_le_bytes));
    ensure!(is_right && is_writable, "the loader would not relocate Go's textsectmap rightly");
    Ok(())
}

/// `textsectmap` must be new data, and a new writable segment may hold nothing else.
fn check_writable_segments(subject: &Subject<'_>, module: &Module<'_>) -> Result<()> {
    let Subject { original, output, .. } = subject;
    ensure!(original.load_at(module.section_list).is_none(), "Go's textsectmap lies among the original's data");
    for load in output.loads().skip(original.loads().count()).filter(|load| load.is_write()) {
        let start = Addr(load.p_vaddr);
        let rest = output.from(start).get(module.sections.len() * SECTION_SIZE as usize..);
        let is_right = start == module.section_list && rest.is_some_and(|rest| rest.iter().all(|&byte| byte == 0));
        ensure!(is_right, "the new writable segment at {start} holds more than Go's textsectmap");
    }
    Ok(())
}

fn check_fips(subject: &Subject<'_>, Go { old, new, .. }: &Go<'_>) -> Result<()> {
    let Subject { original, output, .. } = subject;
    let Some(info) = original.section(".go.fipsinfo").filter(|it| it.sh_size >= FIPS_BOUNDS.end) else { return Ok(()) };
    let is_kept = |place| old.pointers.read(original, place) == new.pointers.read(output, place);
    for place in FIPS_BOUNDS.step_by(16).map(|offset| Addr(info.sh_addr) + offset) {
        let [start, end] = [place, place + 8].map(|it| old.pointers.read(original, it).unwrap_or_default());
        let relocated = old.pointers.relocations.keys().filter(|it| (start..end).contains(it));
        let is_same = original.read(start..end) == output.read(start..end)
            && relocated.copied().chain([place, place + 8]).all(is_kept);
        ensure!(is_same, "the range at {start} that Go's FIPS module hashes has changed");
    }
    Ok(())
}

impl Subject<'_> {
    /// How many bytes the table of `DT_RELA` must have gained.
    pub(in crate::verify) fn added_relocations_size(&self) -> u64 {
        let go = self.go.as_ref().filter(|_| self.output.header.e_type == ET_DYN);
        go.map_or(0, |go| RELOCATION_SIZE * go.new.sections.len() as u64)
    }

    /// The end of the field of `moduledata`, or of the validly redirected offset into Go's text, that contains the byte
    /// at `at`.
    pub(in crate::verify) fn go_data_over(&self, at: Addr) -> Option<Addr> {
        let go = self.go.as_ref()?;
        if let Some(field) = go.fields.iter().find(|field| field.contains(&at)) {
            return Some(field.end);
        }
        let wrapped = go.wrapped[..go.wrapped.partition_point(|&it| it <= at)].last().filter(|&&it| at - it < 4);
        let place = wrapped.copied().unwrap_or(Addr(at.0 & !3));
        let [old, new] = [&self.original, &self.output].map(|file| Some(go.old.text.start + file.word(place, 4)?));
        let is_offset = wrapped.is_some() || self.is_method(&go.old, place, old?);
        (is_offset && self.map.keeps_pointer(old?, new?) && go.new.holds(new?)).then_some(place + 4)
    }

    /// Whether `place` is in an entry of a method table whose name is that of the function at `entry`. Offsets are small
    /// numbers, which many other words of a type equal by chance.
    fn is_method(&self, module: &Module<'_>, place: Addr, entry: Addr) -> bool {
        let is_named = |distance: i64| {
            let name = module.types.start + self.original.word(place.offset(-distance), 4)?;
            // A name has a byte of flags, and then its length.
            let mut rest = crate::base::reader(self.original.from(name).get(1..)?);
            let len = usize::try_from(gimli::leb128::read::unsigned(&mut rest).ok()?).ok()?;
            let receiver = module.record_at(entry)?.name().strip_suffix(rest.slice().get(..len)?)?;
            receiver.ends_with(b".").then_some(())
        };
        module.types.contains(&place) && METHODS_FUNCTIONS.into_iter().any(|distance| is_named(distance).is_some())
    }
}
