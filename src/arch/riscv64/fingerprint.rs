//! Reduces a RISC-V instruction to the bits that do not depend on addresses, for the hashes in YAML profiles. A
//! compressed instruction counts as the full one that it stands for.

use super::ZERO;
use super::instruction::opcode::*;
use super::instruction::{B, I, S, U, first};
use crate::ir::Fingerprint;

pub fn of(bytes: &[u8]) -> Fingerprint {
    // A pair that acts as one instruction does what its second half does.
    let word = first(bytes.get(4..).filter(|second| !second.is_empty()).unwrap_or(bytes)).word;
    let operation = match word.opcode() {
        LUI | AUIPC => 0x7f,
        OP | OP_32 | OP_FP | AMO => 0xfe00_707f,
        _ => 0x707f,
    };
    let operands = match word.opcode() {
        LUI | AUIPC => word.with(U, 0),
        BRANCH => word.with(B, 0),
        STORE | STORE_FP => word.with(S, 0),
        LOAD | LOAD_FP | JALR => word.with(I, 0),
        _ if word.is_addi() && word.rs1() != ZERO => word.with(I, 0),
        _ => word,
    };
    Fingerprint { operation: word.0 & operation, operands: operands.0.into() }
}
