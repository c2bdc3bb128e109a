//! Copies DWARF expressions into a new unit. Some operations refer to the old unit's tables, and some rely on the function
//! having a frame of its own.

use anyhow::Result;
use gimli::constants::*;
use gimli::{Operation, Reader as _, UnitOffset};

use super::copier::Copier;
use super::sources::{Die, Source};
use crate::base::{put_uleb, reader};
use crate::emit::dwarf::tree::Value;

/// Where an expression is evaluated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Frame {
    /// In the frame that it was written for.
    Own,
    /// In an inlined copy, where the stack and the values on entry are the caller's.
    Borrowed,
    /// On entry to its function, as part of another expression.
    Entry,
}

impl<'a> Copier<'a, '_> {
    /// Returns `None` if the expression would not have the same meaning in the new unit.
    pub(super) fn expression(&mut self, source: &Source<'a>, bytes: &[u8], frame: Frame) -> Result<Option<Vec<u8>>> {
        let (unit, stack_pointer) = (source.unit(), self.program.arch.facts().stack_pointer);
        // Operations may change their size, so each one's old and new offset is kept for the branches.
        let (mut input, mut out, mut offsets, mut branches) = (reader(bytes), Vec::new(), Vec::new(), Vec::new());
        while !input.is_empty() {
            let start = bytes.len() - input.len();
            offsets.push((start, out.len()));
            let Ok(operation) = Operation::parse(&mut input, unit.encoding()) else { return Ok(None) };
            let end = bytes.len() - input.len();
            let (opcode, is_borrowed) = (bytes[start], frame == Frame::Borrowed);
            match operation {
                Operation::Call { .. } | Operation::ParameterRef { .. } => return Ok(None),
                Operation::FrameOffset { .. } | Operation::CallFrameCFA if is_borrowed => return Ok(None),
                Operation::Register { register } | Operation::RegisterOffset { register, .. }
                    if is_borrowed && register == stack_pointer =>
                {
                    return Ok(None);
                }
                Operation::ImplicitPointer { .. } | Operation::VariableValue { .. }
                    if is_borrowed || source.is_split() || unit.encoding().format != gimli::Format::Dwarf32 =>
                {
                    return Ok(None);
                }
                Operation::EntryValue { .. } if frame != Frame::Own => return Ok(None),
                Operation::EntryValue { expression } => {
                    let Some(inner) = self.expression(source, expression.slice(), Frame::Entry)? else {
                        return Ok(None);
                    };
                    out.push(opcode);
                    put_uleb(&mut out, inner.len() as u64);
                    out.extend(inner);
                }
                Operation::AddressIndex { index } | Operation::ConstantIndex { index } => {
                    let is_address = matches!(operation, Operation::AddressIndex { .. });
                    out.push(if is_address { DW_OP_addr.0 } else { DW_OP_const8u.0 });
                    out.extend(unit.address(index)?.to_le_bytes());
                }
                Operation::Deref { base_type, size, .. } if base_type.0 != 0 => {
                    out.extend([opcode, size]);
                    put_uleb(&mut out, self.base_type(source, base_type)?);
                }
                Operation::RegisterOffset { register, base_type, .. } if base_type.0 != 0 => {
                    out.push(opcode);
                    put_uleb(&mut out, register.0.into());
                    put_uleb(&mut out, self.base_type(source, base_type)?);
                }
                Operation::Convert { base_type } | Operation::Reinterpret { base_type } if base_type.0 != 0 => {
                    out.push(opcode);
                    put_uleb(&mut out, self.base_type(source, base_type)?);
                }
                Operation::TypedLiteral { base_type, value } => {
                    out.push(opcode);
                    put_uleb(&mut out, self.base_type(source, base_type)?);
                    out.extend([value.len() as u8].iter().chain(value.slice()));
                }
                Operation::Bra { target } | Operation::Skip { target } => {
                    out.extend([opcode, 0, 0]);
                    branches.push((out.len(), end.wrapping_add_signed(target.into())));
                }
                _ => out.extend(&bytes[start..end]),
            }
        }
        offsets.push((bytes.len(), out.len()));
        for (after, target) in branches {
            let target = offsets.iter().find(|it| it.0 == target);
            let Some(Ok(distance)) = target.map(|it| i16::try_from(it.1 as i64 - after as i64)) else {
                return Ok(None);
            };
            out[after - 2..after].copy_from_slice(&distance.to_le_bytes());
        }
        Ok(Some(out))
    }

    /// The offset in the new unit of a copy of a base type. Expressions hold it, so it is written ahead of other DIEs.
    fn base_type(&mut self, source: &Source<'a>, offset: UnitOffset) -> Result<u64> {
        let die = Die { unit: source.index, offset };
        if let Some(&known) = self.base_types.get(&die) {
            return Ok(known);
        }
        let entry = source.unit().entry(offset)?;
        let number = |name| Some((name, Value::Unsigned(entry.attr(name)?.udata_value()?)));
        let mut attributes: Vec<_> = [DW_AT_encoding, DW_AT_byte_size].into_iter().filter_map(number).collect();
        if let Some(name) = entry.attr_value(DW_AT_name).and_then(|it| source.unit().attr_string(it).ok()) {
            attributes.push((DW_AT_name, self.tree.string(name.slice())));
        }
        let new = self.tree.write(DW_TAG_base_type, false, &attributes)? as u64;
        self.base_types.insert(die, new);
        Ok(new)
    }
}
