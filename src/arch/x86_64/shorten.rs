//! Finds shorter encodings of x86-64 instructions.

use iced_x86::{Decoder, DecoderOptions, EncodingKind, Instruction, Register};

use crate::ir::Encoded;

pub fn shorter(bytes: &[u8]) -> Option<Encoded> {
    match *bytes {
        // A linker pads with this prefix when it makes a direct call of one through the GOT.
        [0x67, 0xe8, _, _, _, _] => Some(Encoded::of(&[&bytes[1..]])),
        // Writing a 32-bit register clears its upper half.
        [rex @ (0x48 | 0x49), opcode @ 0xb8..=0xbf, a, b, c, d, 0, 0, 0, 0] => Some(load_32(rex, opcode, [a, b, c, d])),
        [rex @ (0x48 | 0x49), 0xc7, modrm @ 0xc0..=0xc7, a, b, c, d @ ..0x80] => {
            Some(load_32(rex, modrm, [a, b, c, d]))
        }
        _ => {
            let with_short_immediate = short_immediate(bytes);
            short_displacement(with_short_immediate.as_ref().map_or(bytes, Encoded::bytes)).or(with_short_immediate)
        }
    }
}

fn load_32(rex: u8, register: u8, value: [u8; 4]) -> Encoded {
    Encoded::of(&[if rex & 1 == 1 { &[0x41] } else { &[] }, &[0xb8 | register & 7], &value])
}

/// Arithmetic has a form whose immediate is one byte, which is extended by its sign.
fn short_immediate(bytes: &[u8]) -> Option<Encoded> {
    let (prefixes, rest) = bytes.split_at(bytes.iter().position(|&byte| !super::modrm::is_prefix(byte))?);
    let &[opcode, ref operand @ .., value @ ..0x80, 0, 0, 0] = rest else { return None };
    match opcode {
        // With this prefix the immediate has two bytes.
        _ if prefixes.contains(&0x66) => None,
        0x69 | 0x81 => Some(Encoded::of(&[prefixes, &[opcode | 2], operand, &[value]])),
        // These forms name no register, and work on the accumulator whatever REX.B says.
        ..0x40 if opcode & 7 == 5 && matches!(prefixes, [] | [0x48]) => {
            Some(Encoded::of(&[prefixes, &[0x83, 0xc0 | opcode & 0x38, value]]))
        }
        _ => None,
    }
}

fn short_displacement(bytes: &[u8]) -> Option<Encoded> {
    let mut decoder = Decoder::new(64, bytes, DecoderOptions::NONE);
    let long = decoder.decode();
    let offsets = decoder.get_constant_offsets(&long);
    let has_base = !matches!(long.memory_base(), Register::None | Register::RIP | Register::EIP);
    // EVEX scales a short displacement by the operand's size.
    if !(has_base && offsets.displacement_size() == 4 && long.encoding() != EncodingKind::EVEX) {
        return None;
    }
    let at = offsets.displacement_offset();
    let is_same = |candidate: &Encoded| {
        let mut short: Instruction = Decoder::new(64, candidate.bytes(), DecoderOptions::NONE).decode();
        short.set_memory_displ_size(long.memory_displ_size());
        short.len() == usize::from(candidate.size()) && short == long
    };
    // A SIB byte may lie between ModRM and the displacement. Decoding shows which reading is right, and whether the
    // displacement fits.
    let candidates = [1, 2].into_iter().filter_map(|back| {
        let mut candidate = Encoded::of(&[&bytes[..=at], &bytes[at + 4..]]);
        *candidate.bytes_mut().get_mut(at.checked_sub(back)?)? ^= 0xc0;
        Some(candidate)
    });
    candidates.into_iter().find(is_same)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::verify::{Line, ShortForms};
    use crate::arch::x86_64::verify::Text;
    use crate::base::Addr;

    #[test]
    fn each_kind_is_shortened_only_if_its_value_fits() {
        let cases: [(&[u8], &[u8]); 10] = [
            (&[0x49, 0xb9, 1, 2, 3, 0x84, 0, 0, 0, 0], &[0x41, 0xb9, 1, 2, 3, 0x84]),
            (&[0x48, 0xb9, 1, 2, 3, 4, 1, 0, 0, 0], &[]),
            (&[0x48, 0xc7, 0xc2, 5, 0, 0, 0], &[0xba, 5, 0, 0, 0]),
            (&[0x48, 0xc7, 0xc2, 0xff, 0xff, 0xff, 0xff], &[]),
            (&[0x48, 0x2d, 0x7f, 0, 0, 0], &[0x48, 0x83, 0xe8, 0x7f]),
            (&[0x48, 0x2d, 0x80, 0, 0, 0], &[]),
            (&[0x81, 0x84, 0x24, 0xf8, 0xff, 0xff, 0xff, 1, 0, 0, 0], &[0x83, 0x44, 0x24, 0xf8, 1]),
            (&[0x8b, 0x87, 0x80, 0, 0, 0], &[]),
            (&[0x8b, 0x05, 8, 0, 0, 0], &[]),
            (&[0x67, 0xe8, 1, 2, 3, 4], &[0xe8, 1, 2, 3, 4]),
        ];
        for (long, short) in cases {
            assert_eq!(shorter(long).unwrap_or_default().bytes(), short, "{long:02x?}");
        }
    }

    #[test]
    fn the_verifier_s_decoder_agrees_on_random_instructions() {
        let capstone = crate::arch::verify::Reader::capstone(&Text).unwrap();
        let line = |bytes: &[u8]| {
            let all = capstone.disasm_count(bytes, 0, 1).ok()?;
            let insn = all.first().filter(|insn| insn.len() == bytes.len())?;
            let text = format!("{} {}", insn.mnemonic()?, insn.op_str()?);
            Some(Line { address: Addr(0), len: bytes.len() as u8, text })
        };
        let (mut rng, mut shortened) = (fastrand::Rng::with_seed(15), 0);
        for _ in 0..100_000 {
            let mut bytes = [0; 15];
            rng.fill(&mut bytes[..5]);
            bytes[rng.usize(2..5)..].fill(0);
            let long = &bytes[..Decoder::new(64, &bytes, DecoderOptions::NONE).decode().len()];
            if let (Some(short), Some(old)) = (shorter(long).filter(|it| it.bytes()[0] != 0xe8), line(long)) {
                let new = line(short.bytes()).unwrap();
                assert!(Text.is_same_operation(&old, &new), "{} became {}", old.text, new.text);
                shortened += 1;
            }
        }
        assert!(shortened > 1000);
    }
}
