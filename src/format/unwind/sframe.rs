//! Reads and writes `.sframe`, versions 1 and 2: the small unwind table that the kernel and profilers trace stacks with.
//!
//! It has a header, a sorted descriptor for each function, and their rows. A row gives only the CFA, and where the return
//! address and the frame pointer are saved.

use std::borrow::Cow;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use gimli::{Reader as _, Register};

use super::row::{Cfa, Interner, Row, Rule, Rules, rule_of};
use super::{Cie, Fde, cfi};
use crate::base::{Addr, Reader, reader};

pub const SECTION: &str = ".sframe";

const MAGIC: [u8; 2] = 0xdee2_u16.to_le_bytes();
/// The header starts with this many bytes of facts about the whole table. Five words of counts and offsets follow.
const FACTS_SIZE: usize = 8;
const HEADER_SIZE: usize = FACTS_SIZE + 5 * 4;

// The header's flags.
const IS_SORTED: u8 = 1;
const KEEPS_FRAME_POINTERS: u8 = 2;
/// A function's start counts from the field that holds it, and not from the section's start.
const IS_FIELD_RELATIVE: u8 = 4;

/// In a function's info byte: its return addresses are signed with the B key.
const USES_KEY_B: u8 = 1 << 5;

pub struct Table<'a> {
    version: u8,
    flags: u8,
    /// The target's number, and then the two offsets from the CFA that hold in every frame, or else are 0: that of the
    /// saved frame pointer, and that of the return address.
    abi: [u8; 3],
    auxiliary_header: &'a [u8],
    pub functions: Vec<Function<'a>>,
}

pub struct Function<'a> {
    pub code: Range<Addr>,
    /// Its low four bits are the logarithm of the size of a row's address.
    info: u8,
    /// For a PLT, the size of the entries that the rows repeat over.
    period: u8,
    row_count: u32,
    rows: Cow<'a, [u8]>,
}

/// The numbers in `.eh_frame` of the two registers that a CFA may be based on.
#[derive(Clone, Copy)]
pub struct Bases {
    pub stack: Register,
    pub frame: Register,
}

impl<'a> Table<'a> {
    pub fn parse(bytes: &'a [u8], address: Addr) -> Result<Self> {
        let (&[first, second, version, flags, abi @ .., auxiliary_size], rest) =
            bytes.split_first_chunk::<FACTS_SIZE>().context("it is cut short")?;
        ensure!([first, second] == MAGIC, "it is damaged");
        ensure!(matches!(version, 1 | 2), "it has version {version}, and rbolt knows 1 and 2");
        ensure!(flags & !(IS_SORTED | KEEPS_FRAME_POINTERS | IS_FIELD_RELATIVE) == 0, "it has unknown flags");
        let mut table = Self { version, flags, abi, auxiliary_header: &[], functions: Vec::new() };
        let beyond = table.read(reader(rest), auxiliary_size.into(), address).context("it is damaged")?;
        ensure!(beyond.iter().all(|&byte| byte == 0), "the linker has not merged its parts");
        Ok(table)
    }

    /// Reads all that follows the facts. Returns the bytes after the table.
    fn read(&mut self, mut input: Reader<'a>, auxiliary_size: usize, address: Addr) -> Option<&'a [u8]> {
        let mut word = || input.read_u32().ok().map(|word| word as usize);
        let [count, _, rows_size, descriptors_start, rows_start] = [word()?, word()?, word()?, word()?, word()?];
        self.auxiliary_header = input.split(auxiliary_size).ok()?.slice();
        let (body, size) = (input.slice(), self.descriptor_size());
        let descriptors = body.get(descriptors_start..)?.get(..count * size)?;
        let (all_rows, mut unclaimed) = (body.get(rows_start..)?.get(..rows_size)?, rows_size);
        for (descriptor, at) in descriptors.chunks(size).zip((descriptors_start..).step_by(size)) {
            let mut input = reader(descriptor);
            let start = self.base(address, at).offset(input.read_i32().ok()?.into());
            let [length, first_row, row_count] =
                [input.read_u32().ok()?, input.read_u32().ok()?, input.read_u32().ok()?];
            let (info, period) = (input.read_u8().ok()?, input.read_u8().unwrap_or(0));
            let rows = leading_rows(all_rows.get(first_row as usize..)?, info, row_count)?;
            // Each function's rows are copied, so they must not be shared.
            unclaimed = unclaimed.checked_sub(rows.len())?;
            self.functions.push(Function {
                code: start..start + length.into(),
                info,
                period,
                row_count,
                rows: rows.into(),
            });
        }
        body.get((descriptors_start + descriptors.len()).max(rows_start + rows_size)..)
    }

    fn descriptor_size(&self) -> usize {
        if self.version == 1 { 17 } else { 20 }
    }

    /// What a function's start counts from, if its descriptor is at this offset after the headers.
    fn base(&self, section: Addr, offset: usize) -> Addr {
        let field = HEADER_SIZE + self.auxiliary_header.len() + offset;
        if self.flags & IS_FIELD_RELATIVE != 0 { section + field as u64 } else { section }
    }

    /// Says what an FDE says. `None` if some row of it cannot be expressed, in which case assemblers leave it out too.
    pub fn translate(&self, cie: &Cie<'_>, fde: &Fde<'_>, bases: Bases) -> Option<Function<'a>> {
        let (mut interner, mut rows) = (Interner::default(), Vec::new());
        cfi::evaluate(cie, fde, &mut interner, &mut rows).filter(|_| !cie.letters.contains(&b'S'))?;
        let address_log = size_log(i64::from(u32::try_from(fde.end - fde.start).ok()?) >> 1);
        let (mut bytes, mut row_count, mut last) = (Vec::new(), 0, Vec::new());
        for (at, row) in rows.into_iter().filter(|&(at, _)| at < fde.end) {
            let encoded = self.encode_row(row, interner.pool.rules(row.rules), cie.return_address, bases)?;
            if encoded != last {
                bytes.extend(&(at - fde.start).to_le_bytes()[..1 << address_log]);
                bytes.extend(&encoded);
                (row_count, last) = (row_count + 1, encoded);
            }
        }
        let info = address_log | if cie.letters.contains(&b'B') { USES_KEY_B } else { 0 };
        Some(Function { code: fde.start..fde.end, info, period: 0, row_count, rows: bytes.into() })
    }

    /// A row without its address: an info byte, and the offsets of the CFA, the return address and the frame pointer.
    fn encode_row(&self, row: Row, rules: &Rules, return_address: Register, bases: Bases) -> Option<Vec<u8>> {
        let Cfa::Register(base, cfa_offset) = row.cfa else { return None };
        let base = [bases.frame, bases.stack].iter().position(|&it| it == base)? as u8;
        let saved_at = |register| match rule_of(rules, register) {
            None | Some(Rule::Same) => Some(None),
            Some(Rule::Offset(offset)) => Some(Some(offset)),
            Some(_) => None,
        };
        let fixed = i32::from(self.abi[2].cast_signed());
        let offsets = match (saved_at(return_address)?, saved_at(bases.frame)?) {
            (Some(returns), frame) if returns == fixed && fixed != 0 => [Some(cfa_offset), frame, None],
            // An offset is known by its position, so the frame pointer's cannot come without the other.
            (returns, frame) if fixed == 0 && (returns.is_some() || frame.is_none()) => {
                [Some(cfa_offset), returns, frame]
            }
            _ => return None,
        };
        let offsets = offsets.into_iter().flatten();
        let log = offsets.clone().map(|offset| size_log(offset.into())).max()?;
        let info = base | (offsets.clone().count() as u8) << 1 | log << 5 | u8::from(row.signed) << 7;
        Some([info].into_iter().chain(offsets.flat_map(|it| it.to_le_bytes().into_iter().take(1 << log))).collect())
    }

    /// The section's contents at `address`. `None` if some function is out of its reach.
    pub fn encode(mut self, address: Addr) -> Option<Vec<u8>> {
        self.functions.sort_by_key(|function| function.code.start);
        let (mut descriptors, mut rows, mut row_count) = (Vec::new(), Vec::new(), 0);
        for Function { code, info, period, row_count: count, rows: own } in &self.functions {
            let at = descriptors.len();
            descriptors.extend(i32::try_from(code.start.from(self.base(address, at))).ok()?.to_le_bytes());
            descriptors
                .extend([(code.end - code.start) as u32, rows.len() as u32, *count].map(u32::to_le_bytes).concat());
            descriptors.extend([*info, *period]);
            descriptors.resize(at + self.descriptor_size(), 0);
            rows.extend_from_slice(own);
            row_count += *count as usize;
        }
        let mut out = [&MAGIC[..], &[self.version, self.flags | IS_SORTED], &self.abi].concat();
        out.push(self.auxiliary_header.len() as u8);
        for word in [self.functions.len(), row_count, rows.len(), 0, descriptors.len()] {
            out.extend(u32::try_from(word).ok()?.to_le_bytes());
        }
        Some([&out, self.auxiliary_header, &descriptors, &rows].concat())
    }
}

/// The logarithm of the fewest bytes, up to four, that hold a signed number.
fn size_log(number: i64) -> u8 {
    u8::from(i8::try_from(number).is_err()) + u8::from(i16::try_from(number).is_err())
}

/// The first `count` rows in `bytes`, for a function with this info byte.
fn leading_rows(bytes: &[u8], info: u8, count: u32) -> Option<&[u8]> {
    let size_of = |log: u8| (log <= 2).then(|| 1_usize << log);
    let (address_size, mut end) = (size_of(info & 0xf)?, 0);
    for _ in 0..count {
        let row_info = bytes.get(end + address_size)?;
        end += address_size + 1 + usize::from(row_info >> 1 & 0xf) * size_of(row_info >> 5 & 3)?;
    }
    bytes.get(..end)
}
