//! Reduces an AArch64 instruction to the bits that do not depend on addresses, for the hashes in YAML profiles.

use super::words::first;
use crate::ir::Fingerprint;

pub fn of(bytes: &[u8]) -> Fingerprint {
    let word = first(bytes);
    // The bits that hold the operation, and those that may hold a distance or the low part of an address.
    let (operation, address) = match word {
        _ if word.is(0xff00_0000, 0x5400_0000) => (0xff00_001f, 0x00ff_ffe0),
        _ if word.is(0x7e00_0000, 0x3600_0000) => (0x7f00_0000, 0x0007_ffe0),
        _ if word.is(0x7e00_0000, 0x3400_0000) || word.is_literal_load() => (0xff00_0000, 0x00ff_ffe0),
        _ if word.addend().is_some() || word.memory_offset().is_some() => (0xffc0_0000, 0x003f_fc00),
        // The encoding's main groups: system, immediates, loads and stores, registers, and vectors.
        _ if word.is(0x1c00_0000, 0x1400_0000) => (0xffff_fc00, 0),
        _ if word.is(0x1c00_0000, 0x1000_0000) => (0xff80_0000, 0),
        _ if word.is_load_or_store() => (0xffc0_0000, 0),
        _ if word.is(0x0e00_0000, 0x0a00_0000) => (0xffe0_0000, 0),
        _ => (0xffe0_fc00, 0),
    };
    Fingerprint { operation: word.0 & operation, operands: (word.0 & !address).into() }
}
