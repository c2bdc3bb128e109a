//! Reduces an x86-64 instruction to the parts that do not depend on addresses, for the hashes in YAML profiles.

use std::sync::LazyLock;

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::ir::{Fingerprint, Insn};

/// A hash of each mnemonic's name. The decoder's own numbers change between its versions, and stored hashes must not.
static OPERATIONS: LazyLock<Vec<u32>> =
    LazyLock::new(|| Mnemonic::values().map(|mnemonic| xxh3_64(format!("{mnemonic:?}").as_bytes()) as u32).collect());

pub fn of(insn: &Insn, bytes: &[u8]) -> Fingerprint {
    let mut decoder = Decoder::new(64, bytes, DecoderOptions::NONE);
    let decoded = decoder.decode();
    let has_memory = decoded.op_kinds().any(|kind| kind == OpKind::Memory);
    let operation = OPERATIONS[decoded.mnemonic() as usize] ^ u32::from(has_memory);
    if insn.is_direct() {
        return Fingerprint { operation, operands: 0 };
    }
    let fields = decoder.get_constant_offsets(&decoded);
    let displacement = fields.has_displacement().then(|| (fields.displacement_offset(), fields.displacement_size()));
    let immediate = fields.has_immediate().then(|| (fields.immediate_offset(), fields.immediate_size()));
    let head = displacement.or(immediate).map_or(bytes.len(), |(offset, _)| offset);
    // Nothing is mapped in the first 64 KiB, so a small number is no address.
    let numbers = displacement.filter(|_| !decoded.is_ip_rel_memory_operand()).into_iter().chain(immediate);
    let numbers = numbers.filter_map(|(offset, size)| bytes.get(offset..offset + size));
    let small = numbers.filter(|number| [0, 0xff].iter().any(|fill| number.iter().skip(2).all(|byte| byte == fill)));
    Fingerprint {
        operation,
        operands: small.fold(xxh3_64(&bytes[..head]), |hash, number| xxh3_64_with_seed(number, hash)),
    }
}
