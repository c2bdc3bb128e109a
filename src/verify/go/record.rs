//! The runtime's `_func`, and its tables of values by pc.

use std::ops::Range;

use bstr::{BStr, ByteSlice};

use super::module::Module;
use crate::base::Addr;
use crate::verify::file::word;

/// The offsets of the fields of `_func`. The offsets of the pcdata follow it, and then those of the funcdata.
const ENTRY: usize = 0;
const NAME: usize = 4;
const DEFER_RETURN: usize = 12;
const FIRST_TABLE: usize = 16;
const PC_DATA_COUNT: usize = 28;
const FUNC_DATA_COUNT: usize = 43;
const SIZE: usize = 44;

/// A function's tables are numbered from `pcsp`, `pcfile` and `pcln` on into its pcdata.
pub const STACK_DEPTHS: usize = 0;
pub const FILES: usize = 1;
pub const LINES: usize = 2;
const FIRST_PC_DATA: usize = 3;
pub const UNSAFE_POINTS: usize = FIRST_PC_DATA;
pub const INLINE_INDICES: usize = FIRST_PC_DATA + 2;

/// The value at every pc of a table that a function lacks.
pub const NO_VALUE: i32 = -1;

#[derive(Clone, Copy)]
pub struct Record<'a> {
    module: &'a Module<'a>,
    /// From the start of the records. It tells one record from another.
    pub offset: usize,
    /// With the offsets of the pcdata and the funcdata.
    pub bytes: &'a [u8],
}

/// A value for each address from a function's entry up to some end.
pub struct Table {
    entry: Addr,
    /// Each value, with the address at which it ends.
    steps: Vec<(Addr, i32)>,
}

impl<'a> Record<'a> {
    pub fn read(module: &'a Module<'a>, offset: usize) -> Option<Self> {
        let fixed = Self { module, offset, bytes: module.records.get(offset..)?.get(..SIZE)? };
        let len = SIZE + 4 * (fixed.field(PC_DATA_COUNT) as usize + fixed.func_data_count());
        Some(Self { bytes: module.records[offset..].get(..len)?, ..fixed })
    }

    fn field(&self, offset: usize) -> u64 {
        word(&self.bytes[offset..offset + 4])
    }

    pub fn entry(&self) -> Addr {
        self.module.text.start + self.field(ENTRY)
    }

    pub fn name(&self) -> &'a BStr {
        let rest = self.module.names.get(self.field(NAME) as usize..).unwrap_or_default();
        rest[..rest.find_byte(0).unwrap_or(rest.len())].as_bstr()
    }

    /// The fields that do not depend on where the code is: the name and the size of the arguments, and then all from the
    /// compilation unit on.
    pub fn fixed_fields(&self) -> [&'a [u8]; 2] {
        [&self.bytes[NAME..DEFER_RETURN], &self.bytes[PC_DATA_COUNT + 4..SIZE]]
    }

    pub fn defer_return(&self) -> Option<Addr> {
        Some(self.field(DEFER_RETURN)).filter(|&offset| offset != 0).map(|offset| self.entry() + offset)
    }

    pub fn func_data_count(&self) -> usize {
        self.bytes[FUNC_DATA_COUNT].into()
    }

    pub fn func_data(&self, index: usize) -> Option<Addr> {
        let after = self.func_data_count().checked_sub(index).filter(|&after| after > 0)?;
        let offset = self.field(self.bytes.len() - 4 * after);
        (offset != u64::from(u32::MAX)).then(|| self.module.func_data + offset)
    }

    pub fn table_count(&self) -> usize {
        FIRST_PC_DATA + self.field(PC_DATA_COUNT) as usize
    }

    /// Decodes a table as the runtime's `step` does. `None` if it is malformed.
    pub fn table(&self, number: usize) -> Option<Table> {
        let offset = match number.checked_sub(FIRST_PC_DATA) {
            None => self.field(FIRST_TABLE + 4 * number),
            Some(index) if number < self.table_count() => self.field(SIZE + 4 * index),
            Some(_) => 0,
        };
        let entry = self.entry();
        if offset == 0 {
            return Some(Table { entry, steps: vec![(Addr(u64::MAX), NO_VALUE)] });
        }
        let mut rest = self.module.pc_tables.get(offset as usize..)?;
        let (mut steps, mut end, mut value) = (Vec::new(), entry, NO_VALUE);
        while *rest.first()? != 0 || steps.is_empty() {
            let change = varint(&mut rest)?;
            value = value.wrapping_add(((change & 1).wrapping_neg() ^ change >> 1) as i32);
            end = Addr(end.0.checked_add(varint(&mut rest)?.wrapping_mul(self.module.quantum.into()).into())?);
            steps.push((end, value));
        }
        Some(Table { entry, steps })
    }
}

fn varint(rest: &mut &[u8]) -> Option<u32> {
    let mut value = 0;
    for shift in (0..32).step_by(7) {
        let byte = *rest.split_off_first()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

impl Table {
    /// The addresses that it has values for.
    pub fn range(&self) -> Range<Addr> {
        self.entry..self.steps.last().map_or(self.entry, |last| last.0)
    }

    /// The value at `pc`, and all the addresses that share its step.
    pub fn step_at(&self, pc: Addr) -> Option<(i32, Range<Addr>)> {
        let index = self.steps.partition_point(|step| step.0 <= pc);
        let &(end, value) = self.steps.get(index).filter(|_| self.entry <= pc)?;
        Some((value, index.checked_sub(1).map_or(self.entry, |before| self.steps[before].0)..end))
    }

    pub fn value_at(&self, pc: Addr) -> Option<i32> {
        self.step_at(pc).map(|step| step.0)
    }

    pub fn largest_value(&self) -> i32 {
        self.steps.iter().map(|step| step.1).fold(NO_VALUE, i32::max)
    }
}
