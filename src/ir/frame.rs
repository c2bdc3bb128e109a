//! The unwind state of every instruction of one unit.

use std::ops::Range;

use gimli::{Operation, Register};

use crate::base::{Addr, reader};
use crate::format::unwind::row::{Pool, Row};
use crate::format::unwind::{Exceptions, Personality};

pub struct Frame {
    /// The CIE that the new FDEs use, and its row.
    pub cie: u32,
    pub initial: Row,
    /// By address. Each holds until the next.
    pub rows: Vec<(Addr, Row)>,
    pub pool: Pool,
    pub exceptions: Option<Box<Exceptions>>,
}

impl Frame {
    /// Whether it has saved nothing, and handles no exception, throughout a range of code.
    pub fn is_plain_within(&self, range: Range<Addr>) -> bool {
        let later = self.rows[self.row_index(range.start)..].iter().skip(1);
        self.is_fresh_at(range.start)
            && later.take_while(|&&(at, _)| at < range.end).all(|&(_, row)| row == self.initial)
            && self.pads_within(range).next().is_none()
    }

    /// Whether each landing pad must lie above the start of the fragment that holds its calls. A table can name a lower
    /// one only by its LPStart field, which compilers hardly use, and which some personality routines therefore reject.
    pub fn needs_pads_after_calls(&self) -> bool {
        self.exceptions.as_ref().is_some_and(|it| it.personality == Personality::Unknown)
            && self.pads().next().is_some()
    }

    pub fn is_fresh_at(&self, address: Addr) -> bool {
        self.rows[self.row_index(address)].1 == self.initial
    }

    /// Whether any expression reads this register, or cannot be read.
    pub fn has_expression_over(&self, wanted: Register) -> bool {
        let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
        self.pool.expressions.iter().any(|bytes| {
            let mut input = reader(bytes);
            std::iter::from_fn(|| (!input.is_empty()).then(|| Operation::parse(&mut input, encoding))).any(
                |operation| match operation {
                    Ok(Operation::Register { register } | Operation::RegisterOffset { register, .. }) => {
                        register == wanted
                    }
                    Ok(_) => false,
                    Err(_) => true,
                },
            )
        })
    }

    pub fn row_index(&self, address: Addr) -> usize {
        self.rows.partition_point(|&(at, _)| at <= address).saturating_sub(1)
    }

    /// Each range of code that has a landing pad, with the pad.
    pub fn pads(&self) -> impl Iterator<Item = (Range<Addr>, Addr)> {
        self.exceptions.iter().flat_map(|it| &it.sites).filter_map(|site| Some((site.range.clone(), site.handler.pad?)))
    }

    /// The landing pads of a range of code.
    pub fn pads_within(&self, range: Range<Addr>) -> impl Iterator<Item = Addr> {
        self.exceptions.iter().flat_map(move |it| it.within(range.clone())).filter_map(|site| site.handler.pad)
    }
}
