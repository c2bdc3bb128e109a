//! The unwind state of every instruction of one unit.

use std::fmt::Write as _;
use std::ops::Range;

use gimli::{Operation, Register};

use super::lsda::{CallSite, Exceptions, Handler, Personality};
use super::row::{Cfa, Interner, Pool, Row, Rule};
use super::table::{Cie, FdeId};
use super::{FrameTable, cfi, reader};
use crate::arch::Arch;
use crate::elf::Image;
use crate::ir::{Addr, Obstacle, Pin};

pub struct Frame {
    /// The CIE that the new FDEs use, and its row.
    pub(super) cie: u32,
    pub(super) initial: Row,
    /// By address. Each holds until the next.
    pub(super) rows: Vec<(Addr, Row)>,
    pub(super) pool: Pool,
    pub(super) exceptions: Option<Box<Exceptions>>,
}

impl Frame {
    /// Reads the FDEs of a unit's parts. A fragment may mix their code, so they must agree on all but their rows.
    pub fn read(
        image: &Image<'_>,
        table: &FrameTable<'_>,
        parts: &[(Range<Addr>, FdeId)],
        personality: Personality,
    ) -> Result<Self, Pin> {
        let cie_of = |id: FdeId| &table.cies[table.fde(id).cie as usize];
        let has_lsda = |id: FdeId| table.fde(id).lsda.is_some();
        let lead = parts.iter().find(|part| has_lsda(part.1)).unwrap_or(&parts[0]).1;
        let mut parts = parts.to_vec();
        parts.sort_by_key(|part| part.0.start);

        let (mut interner, mut rows, mut initial) = (Interner::default(), Vec::new(), None);
        let mut exceptions = has_lsda(lead).then(|| Box::new(Exceptions::new(personality)));
        let unreadable =
            if personality == Personality::Known { Obstacle::ExceptionTable } else { Obstacle::Personality };
        for (range, id) in parts {
            let (fde, cie) = (table.fde(id), cie_of(id));
            let unsupported = Obstacle::Unwind.at(range.start);
            if cie.letters.contains(&b'S') {
                return Err(Obstacle::SignalFrame.at(range.start));
            }
            let same_personality = cie.personality.map(|it| it.value) == cie_of(lead).personality.map(|it| it.value);
            if !agree(cie, cie_of(lead)) || (has_lsda(id) && !same_personality) || range.end > fde.end {
                return Err(unsupported);
            }
            let mut own = Vec::new();
            let own_initial = cfi::evaluate(cie, fde, &mut interner, &mut own).ok_or(unsupported)?;
            if id == lead {
                initial = Some(own_initial);
            }
            let first = own.partition_point(|&(at, _)| at <= range.start).saturating_sub(1);
            own[first].0 = range.start;
            rows.pop_if(|&mut (at, _)| at == range.start);
            rows.extend(own[first..].iter().take_while(|&&(at, _)| at <= range.end));
            if let Some(exceptions) = &mut exceptions {
                match fde.lsda {
                    Some(lsda) if lsda.encoding.is_indirect() => return Err(unsupported),
                    Some(lsda) => exceptions
                        .add(image, lsda.value..table.next_lsda(lsda.value), fde.start..fde.end)
                        .ok_or(unreadable.at(range.start))?,
                    None => exceptions.sites.push(CallSite { range, handler: Handler::default() }),
                }
            }
        }
        if exceptions.as_ref().is_some_and(|it| !it.sites.is_sorted_by(|a, b| a.range.end <= b.range.start)) {
            return Err(Obstacle::ExceptionTable.at(rows[0].0));
        }
        rows.shrink_to_fit();
        let unsupported = Obstacle::Unwind.at(rows[0].0);
        let frame = Self {
            cie: table.fde(lead).cie,
            initial: initial.ok_or(unsupported)?,
            rows,
            pool: interner.pool,
            exceptions,
        };
        let facts = image.arch.facts();
        let tied_to_address = facts.program_counter.is_some_and(|pc| frame.has_expression_over(pc));
        if tied_to_address || u64::from(facts.code_alignment) % cie_of(lead).code_factor != 0 {
            return Err(unsupported);
        }
        Ok(frame)
    }

    /// Whether a function starts with the frame that a call sets up, as a cold part seldom does.
    pub fn starts_fresh(table: &FrameTable<'_>, id: FdeId, start: Addr) -> bool {
        let (fde, mut rows) = (table.fde(id), Vec::new());
        let initial = cfi::evaluate(&table.cies[fde.cie as usize], fde, &mut Interner::default(), &mut rows);
        initial.is_none_or(|initial| rows.iter().rfind(|row| row.0 <= start).is_some_and(|row| row.1 == initial))
    }

    /// Whether it saves nothing, and handles no exception.
    pub fn is_plain(&self) -> bool {
        self.exceptions.is_none() && self.rows.iter().all(|&(_, row)| row == self.initial)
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

    pub(super) fn row_index(&self, address: Addr) -> usize {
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

    /// The row at an address, for people.
    pub fn describe(&self, address: Addr, arch: &dyn Arch) -> String {
        let name = |register: Register| {
            arch.register_name(register).map_or_else(|| format!("r{}", register.0), str::to_lowercase)
        };
        let row = self.rows[self.row_index(address)].1;
        let mut text = match row.cfa {
            Cfa::Register(register, offset) => format!("cfa={}{offset:+}", name(register)),
            Cfa::Expression(id) => format!("cfa=expr{:02x?}", self.pool.expression(id)),
        };
        for &(register, rule) in self.pool.rules(row.rules) {
            let place = match rule {
                Rule::Undefined => "undefined".to_owned(),
                Rule::Same => "same".to_owned(),
                Rule::Offset(offset) => format!("[cfa{offset:+}]"),
                Rule::ValueOffset(offset) => format!("cfa{offset:+}"),
                Rule::Register(other) => name(other),
                Rule::Expression(id) => format!("[expr{:02x?}]", self.pool.expression(id)),
                Rule::ValueExpression(id) => format!("expr{:02x?}", self.pool.expression(id)),
            };
            let _ = write!(text, " {}={place}", name(register));
        }
        if row.args_size != 0 {
            let _ = write!(text, " args={}", row.args_size);
        }
        text + if row.signed { " signed" } else { "" }
    }
}

fn agree(a: &Cie<'_>, b: &Cie<'_>) -> bool {
    (&a.letters, a.return_address, a.data_factor) == (&b.letters, b.return_address, b.data_factor)
}
