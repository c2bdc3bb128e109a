//! Evaluates CFI programs to unwind rows, and encodes the difference between two rows as CFI again.

use gimli::constants::*;
use gimli::{DwCfa, Reader as _, Register};

use super::row::{Cfa, Interner, Pool, Row, Rule, Rules, rule_of, set_rule};
use super::table::{Cie, Fde, counted};
use crate::base::{Addr, Reader, put_sleb, put_uleb, reader};

/// Limits on register numbers and on the nesting of `DW_CFA_remember_state`. They are far above what real code needs,
/// and bound the memory that a damaged FDE can take.
const REGISTER_LIMIT: u16 = 256;
const REMEMBER_LIMIT: usize = 4096;
/// Most functions' CFI takes fewer bytes than this.
const USUAL_PROGRAM_SIZE: usize = 64;

#[derive(Clone, Default)]
struct State {
    cfa: Option<Cfa>,
    /// The last register and offset, which `def_cfa_register` and `def_cfa_offset` build on after an expression.
    last: (u16, i32),
    rules: Vec<(Register, Rule)>,
    signed: bool,
}

struct Machine<'a, 'b> {
    cie: &'b Cie<'a>,
    interner: &'b mut Interner,
    state: State,
    /// The value of `DW_CFA_GNU_args_size`. Unwinders do not save it at `DW_CFA_remember_state`, so it is kept apart
    /// from the rest.
    args_size: u32,
    initial: Vec<(Register, Rule)>,
    remembered: Vec<State>,
}

/// Appends an FDE's rows, each with the address that it holds from. Returns the CIE's own row.
pub fn evaluate(cie: &Cie<'_>, fde: &Fde<'_>, interner: &mut Interner, rows: &mut Vec<(Addr, Row)>) -> Option<Row> {
    let mut machine =
        Machine { cie, interner, state: State::default(), args_size: 0, initial: Vec::new(), remembered: Vec::new() };
    let mut input = reader(cie.program);
    while !input.is_empty() {
        machine.step(&mut input).filter(|&advance| advance == 0)?;
    }
    machine.initial = machine.state.rules.clone();
    let initial = machine.row()?;
    // A row takes at least an advance and a two-byte instruction, unless the program is odd.
    rows.reserve(fde.program.len() / 3 + 1);
    let (mut input, mut at) = (reader(fde.program), fde.start);
    while !input.is_empty() && at <= fde.end {
        let advance = machine.step(&mut input)?;
        if advance > 0 {
            rows.push((at, machine.row()?));
            at = Addr(at.0.checked_add(advance * cie.code_factor)?);
        }
    }
    if at <= fde.end {
        rows.push((at, machine.row()?));
    }
    Some(initial)
}

impl Machine<'_, '_> {
    fn row(&mut self) -> Option<Row> {
        let rules = self.interner.rules(&self.state.rules);
        Some(Row { cfa: self.state.cfa?, rules, args_size: self.args_size, signed: self.state.signed })
    }

    /// Runs one instruction, and says how far it advances.
    fn step(&mut self, input: &mut Reader<'_>) -> Option<u64> {
        let byte = input.read_u8().ok()?;
        let (opcode, low) = if byte >= 0x40 { (DwCfa(byte & 0xc0), byte & 0x3f) } else { (DwCfa(byte), 0) };
        let factor = self.cie.data_factor;
        let register =
            |input: &mut Reader<'_>| input.read_uleb128_u16().ok().filter(|&it| it < REGISTER_LIMIT).map(Register);
        let unsigned = |input: &mut Reader<'_>| i32::try_from(input.read_uleb128().ok()?).ok();
        let scaled = |number: i64| i32::try_from(number.checked_mul(factor)?).ok();
        let unsigned_scaled = |input: &mut Reader<'_>| scaled(unsigned(input)?.into());
        let signed_scaled = |input: &mut Reader<'_>| scaled(input.read_sleb128().ok()?);
        let (last_register, last_offset) = (Register(self.state.last.0), self.state.last.1);
        match opcode {
            DW_CFA_advance_loc => return Some(low.into()),
            DW_CFA_advance_loc1 => return input.read_u8().ok().map(u64::from),
            DW_CFA_advance_loc2 => return input.read_u16().ok().map(u64::from),
            DW_CFA_advance_loc4 => return input.read_u32().ok().map(u64::from),
            DW_CFA_nop => {}
            DW_CFA_def_cfa => self.define(register(input)?, unsigned(input)?),
            DW_CFA_def_cfa_sf => self.define(register(input)?, signed_scaled(input)?),
            DW_CFA_def_cfa_register => self.define(register(input)?, last_offset),
            DW_CFA_def_cfa_offset | DW_CFA_def_cfa_offset_sf if matches!(self.state.cfa, Some(Cfa::Expression(_))) => {
                return None;
            }
            DW_CFA_def_cfa_offset => self.define(last_register, unsigned(input)?),
            DW_CFA_def_cfa_offset_sf => self.define(last_register, signed_scaled(input)?),
            DW_CFA_def_cfa_expression => {
                self.state.cfa = Some(Cfa::Expression(self.interner.expression(counted(input)?.slice())))
            }
            DW_CFA_offset => self.set(Register(low.into()), Rule::Offset(unsigned_scaled(input)?)),
            DW_CFA_offset_extended => self.set(register(input)?, Rule::Offset(unsigned_scaled(input)?)),
            DW_CFA_offset_extended_sf => self.set(register(input)?, Rule::Offset(signed_scaled(input)?)),
            DW_CFA_GNU_negative_offset_extended => {
                self.set(register(input)?, Rule::Offset(unsigned_scaled(input)?.checked_neg()?))
            }
            DW_CFA_val_offset => self.set(register(input)?, Rule::ValueOffset(unsigned_scaled(input)?)),
            DW_CFA_val_offset_sf => self.set(register(input)?, Rule::ValueOffset(signed_scaled(input)?)),
            DW_CFA_undefined => self.set(register(input)?, Rule::Undefined),
            DW_CFA_same_value => self.set(register(input)?, Rule::Same),
            DW_CFA_register => self.set(register(input)?, Rule::Register(register(input)?)),
            DW_CFA_expression | DW_CFA_val_expression => {
                let (register, id) = (register(input)?, self.interner.expression(counted(input)?.slice()));
                self.set(
                    register,
                    if opcode == DW_CFA_expression { Rule::Expression(id) } else { Rule::ValueExpression(id) },
                );
            }
            DW_CFA_restore => self.restore(Register(low.into())),
            DW_CFA_restore_extended => self.restore(register(input)?),
            DW_CFA_remember_state if self.remembered.len() < REMEMBER_LIMIT => self.remembered.push(self.state.clone()),
            DW_CFA_restore_state => self.state = self.remembered.pop()?,
            DW_CFA_GNU_args_size => self.args_size = unsigned(input)? as u32,
            // On every supported target this opcode toggles return-address signing.
            DW_CFA_GNU_window_save => self.state.signed ^= true,
            _ => return None,
        }
        Some(0)
    }

    fn define(&mut self, register: Register, offset: i32) {
        (self.state.cfa, self.state.last) = (Some(Cfa::Register(register, offset)), (register.0, offset));
    }

    fn set(&mut self, register: Register, rule: Rule) {
        set_rule(&mut self.state.rules, register, Some(rule));
    }

    fn restore(&mut self, register: Register) {
        set_rule(&mut self.state.rules, register, rule_of(&self.initial, register));
    }
}

/// Writes a CFI program, one row at a time.
pub struct Writer<'a> {
    cie: &'a Cie<'a>,
    pool: &'a Pool,
    initial: &'a Rules,
    at: Addr,
    row: Row,
    /// The rule for the return address that added code has put in place of the row's own.
    link: Option<Rule>,
    pub bytes: Vec<u8>,
}

impl<'a> Writer<'a> {
    pub fn new(cie: &'a Cie<'a>, pool: &'a Pool, initial: Row, start: Addr) -> Self {
        let bytes = Vec::with_capacity(USUAL_PROGRAM_SIZE);
        Self { cie, pool, initial: pool.rules(initial.rules), at: start, row: initial, link: None, bytes }
    }

    /// Makes `row` hold from `at` on, with `link` as the return address's rule if that is given.
    #[inline]
    pub fn row(&mut self, at: Addr, row: Row, link: Option<Rule>) {
        if (row, link) != (self.row, self.link) {
            self.change(at, row, link);
        }
    }

    fn change(&mut self, at: Addr, row: Row, link: Option<Rule>) {
        self.advance(at);
        self.cfa(row.cfa);
        if (row.rules, link) != (self.row.rules, self.link) {
            let (old, new) = (self.pool.rules(self.row.rules), self.pool.rules(row.rules));
            let return_address = self.cie.return_address;
            for &(register, rule) in new {
                if register != return_address && rule_of(old, register) != Some(rule) {
                    self.rule(register, Some(rule));
                }
            }
            for &(register, _) in old {
                if register != return_address && rule_of(new, register).is_none() {
                    self.rule(register, None);
                }
            }
            let wanted = link.or(rule_of(new, return_address));
            if wanted != self.link.or(rule_of(old, return_address)) {
                self.rule(return_address, wanted);
            }
        }
        if row.args_size != self.row.args_size {
            self.op(DW_CFA_GNU_args_size, &[row.args_size.into()]);
        }
        if row.signed != self.row.signed {
            self.op(DW_CFA_GNU_window_save, &[]);
        }
        (self.row, self.link) = (row, link);
    }

    fn op(&mut self, opcode: DwCfa, operands: &[u64]) {
        self.bytes.push(opcode.0);
        operands.iter().for_each(|&operand| put_uleb(&mut self.bytes, operand));
    }

    fn advance(&mut self, at: Addr) {
        let steps = (at - self.at) / self.cie.code_factor;
        self.at = at;
        let (opcode, width) = match steps {
            0 => return,
            1..0x40 => (DW_CFA_advance_loc.0 | steps as u8, 0),
            0x40..0x100 => (DW_CFA_advance_loc1.0, 1),
            0x100..0x1_0000 => (DW_CFA_advance_loc2.0, 2),
            _ => (DW_CFA_advance_loc4.0, 4),
        };
        self.bytes.push(opcode);
        self.bytes.extend_from_slice(&steps.to_le_bytes()[..width]);
    }

    fn cfa(&mut self, cfa: Cfa) {
        match (self.row.cfa, cfa) {
            (old, new) if old == new => {}
            (_, Cfa::Expression(id)) => {
                self.op(DW_CFA_def_cfa_expression, &[]);
                self.expression(self.pool.expression(id));
            }
            (_, Cfa::Register(register, offset @ ..0)) => {
                self.op(DW_CFA_def_cfa_sf, &[register.0.into()]);
                put_sleb(&mut self.bytes, i64::from(offset) / self.cie.data_factor);
            }
            (Cfa::Register(old, _), Cfa::Register(new, offset)) if old == new => {
                self.op(DW_CFA_def_cfa_offset, &[offset as u64])
            }
            (Cfa::Register(_, old), Cfa::Register(register, new)) if old == new => {
                self.op(DW_CFA_def_cfa_register, &[register.0.into()])
            }
            (_, Cfa::Register(register, offset)) => self.op(DW_CFA_def_cfa, &[register.0.into(), offset as u64]),
        }
    }

    fn expression(&mut self, bytes: &[u8]) {
        put_uleb(&mut self.bytes, bytes.len() as u64);
        self.bytes.extend_from_slice(bytes);
    }

    fn rule(&mut self, register: Register, rule: Option<Rule>) {
        let number = u64::from(register.0);
        let factored = |offset: i32| i64::from(offset) / self.cie.data_factor;
        match rule {
            // libgcc takes `DW_CFA_restore` to mean "not saved", whatever the CIE says. So if the CIE has a rule for
            // the register, the new rule is spelled out.
            None if rule_of(self.initial, register).is_some() => self.op(DW_CFA_same_value, &[number]),
            None if number < 0x40 => self.op(DwCfa(DW_CFA_restore.0 | number as u8), &[]),
            None => self.op(DW_CFA_restore_extended, &[number]),
            Some(Rule::Undefined) => self.op(DW_CFA_undefined, &[number]),
            Some(Rule::Same) => self.op(DW_CFA_same_value, &[number]),
            Some(Rule::Register(other)) => self.op(DW_CFA_register, &[number, other.0.into()]),
            Some(Rule::Offset(offset)) if number < 0x40 && factored(offset) >= 0 => {
                self.op(DwCfa(DW_CFA_offset.0 | number as u8), &[factored(offset) as u64]);
            }
            Some(rule @ (Rule::Offset(offset) | Rule::ValueOffset(offset))) => {
                let offset = factored(offset);
                self.op(
                    if matches!(rule, Rule::Offset(_)) { DW_CFA_offset_extended_sf } else { DW_CFA_val_offset_sf },
                    &[number],
                );
                put_sleb(&mut self.bytes, offset);
            }
            Some(rule @ (Rule::Expression(id) | Rule::ValueExpression(id))) => {
                self.op(
                    if matches!(rule, Rule::Expression(_)) { DW_CFA_expression } else { DW_CFA_val_expression },
                    &[number],
                );
                self.expression(self.pool.expression(id));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cie() -> Cie<'static> {
        Cie {
            offset: 0,
            letters: Vec::new(),
            has_augmentation_data: true,
            code_factor: 2,
            data_factor: -8,
            return_address: Register(16),
            address_encoding: DW_EH_PE_absptr,
            lsda_encoding: None,
            personality: None,
            program: &[0x0c, 7, 8],
        }
    }

    fn rows_of(program: &[u8], interner: &mut Interner) -> Option<(Row, Vec<(Addr, Row)>)> {
        let fde = Fde { offset: 0, cie: 0, start: Addr(0), end: Addr(1 << 40), lsda: None, program };
        let mut rows = Vec::new();
        Some((evaluate(&cie(), &fde, interner, &mut rows)?, rows))
    }

    fn random_row(rng: &mut fastrand::Rng, interner: &mut Interner) -> Row {
        let expression = interner.expression(&[0x77, rng.u8(..4)]);
        let mut rules = Vec::new();
        for _ in 0..rng.usize(..6) {
            let (offset, other) = (rng.i32(-40..40) * 8, Register(rng.u16(..90)));
            let choices = [
                Rule::Undefined,
                Rule::Same,
                Rule::Offset(offset),
                Rule::ValueOffset(offset),
                Rule::Register(other),
                Rule::Expression(expression),
                Rule::ValueExpression(expression),
            ];
            set_rule(&mut rules, Register(rng.u16(..10) * 8), rng.choice(choices));
        }
        let cfa = if rng.u8(..8) == 0 {
            Cfa::Expression(expression)
        } else {
            Cfa::Register(Register(rng.u16(6..8)), rng.i32(-1..4) * 8)
        };
        Row { cfa, rules: interner.rules(&rules), args_size: rng.u32(..2) * 16, signed: rng.bool() }
    }

    #[test]
    fn any_sequence_of_rows_survives_encoding() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..300 {
            let mut interner = Interner::default();
            let (initial, _) = rows_of(&[], &mut interner).unwrap();
            let mut at = Addr(0);
            let mut wanted = Vec::new();
            for _ in 0..20 {
                wanted.push((at, random_row(&mut rng, &mut interner)));
                at = at + 2 * (1 + (rng.u64(..100_000) >> rng.u32(..17)));
            }
            wanted.dedup_by_key(|(_, row)| *row);
            let cie = cie();
            let mut writer = Writer::new(&cie, &interner.pool, initial, Addr(0));
            wanted.iter().for_each(|&(at, row)| writer.row(at, row, None));
            let program = writer.bytes;
            assert_eq!(rows_of(&program, &mut interner).unwrap().1, wanted);
        }
    }

    #[test]
    fn a_restore_with_nothing_remembered_is_refused() {
        assert!(rows_of(&[0x0a, 0x41, 0x0b], &mut Interner::default()).is_some());
        assert!(rows_of(&[0x41, 0x0b], &mut Interner::default()).is_none());
    }
}
