//! The encoded pointers of `.eh_frame` and of exception tables.

use gimli::constants::*;
use gimli::{DwEhPe, Reader as _};

use crate::base::{Addr, Reader};

/// A fixed-size pointer field, and the value that it must hold wherever it ends up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pointer {
    /// Where the field is, from the start of whatever holds it.
    pub offset: u32,
    pub encoding: DwEhPe,
    /// Zero stands for no pointer, in every encoding. For an indirect pointer this is the address of its slot.
    pub value: Addr,
}

pub fn width(encoding: DwEhPe) -> Option<usize> {
    match encoding.format() {
        DW_EH_PE_udata2 | DW_EH_PE_sdata2 => Some(2),
        DW_EH_PE_udata4 | DW_EH_PE_sdata4 => Some(4),
        DW_EH_PE_absptr | DW_EH_PE_udata8 | DW_EH_PE_sdata8 => Some(8),
        _ => None,
    }
}

pub fn is_relative(encoding: DwEhPe) -> bool {
    encoding.application() == DW_EH_PE_pcrel
}

/// Reads a number in the encoding's format, and applies no base.
pub fn read_number(input: &mut Reader<'_>, encoding: DwEhPe) -> Option<u64> {
    match encoding.format() {
        DW_EH_PE_uleb128 => input.read_uleb128(),
        DW_EH_PE_sleb128 => input.read_sleb128().map(|value| value as u64),
        DW_EH_PE_udata2 => input.read_u16().map(u64::from),
        DW_EH_PE_sdata2 => input.read_i16().map(|value| value as u64),
        DW_EH_PE_udata4 => input.read_u32().map(u64::from),
        DW_EH_PE_sdata4 => input.read_i32().map(|value| value as u64),
        DW_EH_PE_absptr | DW_EH_PE_udata8 | DW_EH_PE_sdata8 => input.read_u64(),
        _ => return None,
    }
    .ok()
}

impl Pointer {
    /// Reads from `input`, which is the rest of `whole`, whose address is `base`.
    pub(super) fn read(input: &mut Reader<'_>, encoding: DwEhPe, whole: Reader<'_>, base: Addr) -> Option<Self> {
        width(encoding).filter(|_| matches!(encoding.application(), DW_EH_PE_absptr | DW_EH_PE_pcrel))?;
        let offset = u32::try_from(input.offset_from(whole)).ok()?;
        let number = read_number(input, encoding)?;
        let value = if is_relative(encoding) && number != 0 { base + offset.into() + number } else { Addr(number) };
        Some(Self { offset, encoding, value })
    }

    /// Stores the value in `bytes`, whose address is `base`. Gives `None` if it does not fit.
    pub fn write(&self, bytes: &mut [u8], base: Addr) -> Option<()> {
        let relative = is_relative(self.encoding) && self.value != Addr(0);
        let number = if relative { self.value - (base + self.offset.into()) } else { self.value.0 };
        let stored = &number.to_le_bytes()[..width(self.encoding)?];
        bytes[self.offset as usize..][..stored.len()].copy_from_slice(stored);
        (read_number(&mut crate::base::reader(stored), self.encoding) == Some(number)).then_some(())
    }
}
