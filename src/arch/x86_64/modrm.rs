//! Takes apart an instruction with a one-byte opcode, a ModRM operand and no immediate, so as to change the operand.

use crate::ir::Encoded;

pub fn is_prefix(byte: u8) -> bool {
    matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3)
}

pub struct Parts<'a> {
    pub prefixes: &'a [u8],
    pub opcode: u8,
    pub modrm: u8,
    pub sib: Option<u8>,
    pub displacement: i32,
}

impl<'a> Parts<'a> {
    pub fn of(bytes: &'a [u8]) -> Option<Self> {
        let (prefixes, rest) = bytes.split_at(bytes.iter().position(|&byte| !is_prefix(byte))?);
        let &[opcode, modrm, ref rest @ ..] = rest else { return None };
        let (sib, rest) = match rest {
            [sib, rest @ ..] if modrm & 7 == 4 && modrm >> 6 != 3 => (Some(*sib), rest),
            _ => (None, rest),
        };
        let displacement = match *rest {
            [] => 0,
            [byte] => (byte as i8).into(),
            [a, b, c, d] => i32::from_le_bytes([a, b, c, d]),
            _ => return None,
        };
        Some(Self { prefixes, opcode, modrm, sib, displacement })
    }

    fn has_no_base(&self) -> bool {
        self.modrm >> 6 == 0 && self.sib.unwrap_or(self.modrm) & 7 == 5
    }

    /// REX.X and REX.B, which extend the operand's index and base, as they lie in a REX prefix.
    pub fn extensions(&self) -> u8 {
        self.prefixes.last().filter(|&&rex| rex & 0xf0 == 0x40).map_or(0, |rex| rex & 3)
    }

    /// The number of the register that is the operand, or `None` for memory.
    pub fn register(&self) -> Option<u8> {
        (self.modrm >> 6 == 3).then(|| (self.extensions() & 1) << 3 | self.modrm & 7)
    }

    pub fn is_based_on_rsp(&self) -> bool {
        self.sib.is_some_and(|sib| sib & 7 == 4) && self.extensions() & 1 == 0
    }

    /// The same instruction with a memory operand whose displacement is this, in its last four bytes.
    pub fn with_displacement(&self, displacement: i32) -> Encoded {
        let modrm = if self.has_no_base() { self.modrm } else { self.modrm & 0x3f | 0x80 };
        Encoded::of(&[self.prefixes, &[self.opcode, modrm], self.sib.as_slice(), &displacement.to_le_bytes()])
    }
}
