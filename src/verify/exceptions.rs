//! Reads the exception table (LSDA) that an FDE points to.

// gimli's constants keep DWARF's spelling.
#![allow(non_upper_case_globals)]

use std::ops::Range;

use gimli::constants::*;
use gimli::{DwEhPe, EndianSlice, LittleEndian, Reader as _};

use super::file::File;
use crate::base::Addr;

/// The most records that are followed in one chain of actions, so that a damaged chain which loops is an error and not
/// a hang.
const LONGEST_CHAIN: usize = 1 << 16;

type ByteReader<'a> = EndianSlice<'a, LittleEndian>;

pub struct ExceptionTable<'a> {
    address: Addr,
    bytes: &'a [u8],
    /// The call sites, in address order.
    pub sites: Vec<CallSiteRecord>,
    /// The offset of the action table.
    actions: usize,
    /// The offset of the end of the type table, which is indexed backwards, and the encoding of its entries.
    types: Option<(usize, DwEhPe)>,
}

pub struct CallSiteRecord {
    pub code: Range<Addr>,
    pub pad: Option<Addr>,
    pub action: u64,
}

/// One record of a chain of actions: the selector that the landing pad receives, and the types that it matches.
#[derive(Debug, PartialEq, Eq)]
pub struct Filter(i64, Vec<(DwEhPe, Addr)>);

fn number(input: &mut ByteReader<'_>, encoding: DwEhPe) -> Option<u64> {
    let value = match encoding.format() {
        DW_EH_PE_uleb128 => input.read_uleb128(),
        DW_EH_PE_sleb128 => input.read_sleb128().map(|it| it as u64),
        DW_EH_PE_udata2 => input.read_u16().map(u64::from),
        DW_EH_PE_udata4 => input.read_u32().map(u64::from),
        DW_EH_PE_sdata2 => input.read_i16().map(|it| it as u64),
        DW_EH_PE_sdata4 => input.read_i32().map(|it| it as u64),
        DW_EH_PE_absptr | DW_EH_PE_udata8 | DW_EH_PE_sdata8 => input.read_u64(),
        _ => return None,
    };
    value.ok()
}

impl<'a> ExceptionTable<'a> {
    /// `place` runs from the table's start to that of the next table, and `code` is the range that its FDE covers.
    pub fn read(file: &File<'a>, place: Range<Addr>, code: &Range<Addr>) -> Option<Self> {
        let address = place.start;
        let mut table = Self { address, bytes: file.from(address), sites: Vec::new(), actions: 0, types: None };
        let mut input = table.at(0)?;
        let encoding = |input: &mut ByteReader<'_>| input.read_u8().ok().map(DwEhPe);
        let base = match encoding(&mut input)? {
            DW_EH_PE_omit => code.start,
            encoding => table.pointer(&mut input, encoding)?,
        };
        table.types = match encoding(&mut input)? {
            DW_EH_PE_omit => None,
            encoding => Some((table.end_of_block(&mut input)?, encoding)),
        };
        let format = encoding(&mut input)?;
        table.actions = table.end_of_block(&mut input)?;
        // A call-site record takes at least four bytes. Any fewer that are left before the next table are padding.
        while table.offset(&input) < table.actions && table.offset(&input) as u64 + 4 <= place.end - address {
            let mut field = || number(&mut input, format);
            let (start, len, pad) = (code.start + field()?, field()?, field()?);
            // A call-site table may run on into the header of the next table. Unwinders never notice, because they stop
            // at the first site beyond the address, so stop at a site that is out of order or out of range.
            if !code.contains(&start) || table.sites.last().is_some_and(|last| start < last.code.end) {
                break;
            }
            let (code, pad) = (start..start + len.min(code.end - start), (pad != 0).then(|| base + pad));
            table.sites.push(CallSiteRecord { code, pad, action: input.read_uleb128().ok()? });
        }
        Some(table)
    }

    fn at(&self, offset: usize) -> Option<ByteReader<'a>> {
        Some(ByteReader::new(self.bytes.get(offset..)?, LittleEndian))
    }

    fn offset(&self, input: &ByteReader<'_>) -> usize {
        self.bytes.len() - input.len()
    }

    fn end_of_block(&self, input: &mut ByteReader<'_>) -> Option<usize> {
        usize::try_from(input.read_uleb128().ok()?).ok()?.checked_add(self.offset(input))
    }

    fn pointer(&self, input: &mut ByteReader<'_>, encoding: DwEhPe) -> Option<Addr> {
        let place = self.address + self.offset(input) as u64;
        match (number(input, encoding)?, encoding.application()) {
            (value @ 0, _) | (value, DW_EH_PE_absptr) => Some(Addr(value)),
            (value, DW_EH_PE_pcrel) => Some(place + value),
            _ => None,
        }
    }

    pub fn site_at(&self, address: Addr) -> Option<&CallSiteRecord> {
        self.sites[..self.sites.partition_point(|it| it.code.start <= address)]
            .last()
            .filter(|it| address < it.code.end)
    }

    /// The filters that an action tries, in order.
    pub fn action(&self, action: u64) -> Option<Vec<Filter>> {
        let Some(offset) = action.checked_sub(1) else { return Some(Vec::new()) };
        let (mut at, mut filters) = (self.actions.checked_add(usize::try_from(offset).ok()?)?, Vec::new());
        while filters.len() < LONGEST_CHAIN {
            let mut input = self.at(at)?;
            filters.push(self.filter(input.read_sleb128().ok()?)?);
            at = self.offset(&input);
            match input.read_sleb128().ok()? {
                0 => return Some(filters),
                next => at = at.checked_add_signed(isize::try_from(next).ok()?)?,
            }
        }
        None
    }

    fn filter(&self, filter: i64) -> Option<Filter> {
        let mut types = Vec::new();
        if filter > 0 {
            types.push(self.type_at(filter as u64)?);
        } else if filter < 0 {
            let mut list = self.at(self.types?.0.checked_add(usize::try_from(!filter).ok()?)?)?;
            while let index @ 1.. = list.read_uleb128().ok()? {
                types.push(self.type_at(index)?);
            }
        }
        Some(Filter(filter, types))
    }

    fn type_at(&self, index: u64) -> Option<(DwEhPe, Addr)> {
        let (end, encoding) = self.types?;
        let width = match encoding.format() {
            DW_EH_PE_udata2 | DW_EH_PE_sdata2 => 2,
            DW_EH_PE_udata4 | DW_EH_PE_sdata4 => 4,
            _ => 8,
        };
        let mut input = self.at(end.checked_sub(usize::try_from(index).ok()?.checked_mul(width)?)?)?;
        Some((encoding, self.pointer(&mut input, encoding)?))
    }
}
