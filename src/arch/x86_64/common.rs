//! Decodes the common instructions by table, in little over half the time of iced-x86, which decodes all the others.
//!
//! The tables are filled in by asking iced-x86 about one sample of each form, so this file need know only which opcodes
//! behave alike for every register and address, and how an address adds to an instruction's length. A form is an
//! operand size, an opcode, and the upper five bits of the next byte, which are the `mod` and `reg` fields if that is a
//! ModRM byte.

use std::hint::select_unpredictable;
use std::sync::LazyLock;

use iced_x86::{Decoder, DecoderOptions, Instruction, Register};

use super::decode::{LOWEST_ADDRESS, kind, rip_relative};
use crate::base::Addr;
use crate::ir::{Insn, Kind, Operand};

const OPERAND_SIZE: u8 = 0x66;
const REX_W: u8 = 0x48;
const ESCAPE: u8 = 0x0f;

const IS_NARROW: usize = 4;
const IS_WIDE: usize = 2;
const IS_ESCAPED: usize = 1;
const FORMS: usize = 1 << 16;

/// From the highest bit down: which of those three prefixes it has, the opcode, `mod` and `reg`.
#[derive(Clone, Copy)]
pub struct Form(usize);

/// Something about each form.
pub struct Table<T>(Box<[T; FORMS]>);

/// A form's length from the opcode on, if an address has a base register and no SIB byte. It is 0 for a form that is not
/// common. The next instruction cannot be read until this is known, so it has a small table to itself.
#[derive(Clone, Copy)]
struct Length(u8);

/// The bit of a [`Length`] that says that the form has an address.
const HAS_ADDRESS: u8 = 0x80;

#[derive(Clone, Copy)]
struct Shape {
    kind: Kind,
    is_direct: bool,
    /// The size of the immediate or the branch displacement that ends it.
    immediate: u8,
    /// What its address is if that is relative to rip.
    operand: Operand,
}

static TABLES: LazyLock<(Table<Length>, Table<Shape>)> = LazyLock::new(|| {
    let mut lengths = Table::filled(Length(0));
    let mut shapes =
        Table::filled(Shape { kind: Kind::Invalid, is_direct: false, immediate: 0, operand: Operand::None });
    each_sample(|&Sample { form, ref decoded, opcode_at, immediate }| {
        let (kind, has_address) = (kind(decoded), decoded.memory_base() != Register::None);
        lengths.set(form, Length(decoded.len() as u8 - opcode_at + u8::from(has_address) * HAS_ADDRESS));
        let is_direct = Insn::new(Addr(0), 0, kind).is_direct();
        shapes.set(form, Shape { kind, is_direct, immediate, operand: rip_relative(decoded) });
    });
    (lengths, shapes)
});

/// One instruction of some form.
pub struct Sample {
    pub form: Form,
    pub decoded: Instruction,
    opcode_at: u8,
    immediate: u8,
}

/// Whether compilers often use this opcode, and nothing in these tables depends on its registers or its address.
fn is_common(is_escaped: bool, opcode: u8) -> bool {
    match (is_escaped, opcode) {
        // Arithmetic. The other opcodes among these are prefixes, or invalid.
        (false, ..0x40) => opcode & 7 < 6,
        (false, 0x50..=0x5f | 0x63 | 0x68..=0x6b | 0x70..=0x8b | 0x8d | 0x98 | 0x99 | 0xa8 | 0xa9 | 0xb0..=0xc1) => {
            true
        }
        (false, 0xc3 | 0xc6 | 0xc7 | 0xc9 | 0xd0..=0xd3 | 0xe8 | 0xe9 | 0xeb | 0xf6 | 0xf7 | 0xfe | 0xff) => true,
        // Vector moves, and the exclusive or that clears a vector.
        (true, 0x10 | 0x11 | 0x28 | 0x29 | 0x57 | 0x6e | 0x6f | 0x7e | 0x7f | 0xd6 | 0xef) => true,
        (true, 0x1f | 0x40..=0x4f | 0x80..=0x9f | 0xa3 | 0xaf | 0xb6 | 0xb7 | 0xba..=0xbf) => true,
        _ => false,
    }
}

impl<T: Copy> Table<T> {
    pub fn filled(entry: T) -> Self {
        let Ok(entries) = vec![entry; FORMS].try_into() else { unreachable!("there is an entry for each form") };
        Self(entries)
    }

    pub fn set(&mut self, form: Form, entry: T) {
        self.0[form.0 % FORMS] = entry;
    }

    pub fn get(&self, form: Form) -> T {
        self.0[form.0 % FORMS]
    }
}

impl Form {
    fn new(prefixes: usize, opcode: u8, modrm: u8) -> Self {
        Self(prefixes << 13 | usize::from(opcode) << 5 | usize::from(modrm >> 3))
    }
}

/// Decodes a sample of each common form.
pub fn each_sample(mut visit: impl FnMut(&Sample)) {
    for (prefixes, opcode) in (0..8).flat_map(|prefixes| (0..=u8::MAX).map(move |opcode| (prefixes, opcode))) {
        // The two sizes together are rare.
        if is_common(prefixes & IS_ESCAPED != 0, opcode) && prefixes & !IS_ESCAPED != IS_NARROW | IS_WIDE {
            samples_of(prefixes, opcode, &mut visit);
        }
    }
}

fn samples_of(prefixes: usize, opcode: u8, visit: &mut impl FnMut(&Sample)) {
    const STRIDE: usize = 16;
    let all = [(IS_NARROW, OPERAND_SIZE), (IS_WIDE, REX_W), (IS_ESCAPED, ESCAPE)].into_iter();
    let head: Vec<_> = all.filter(|&(bit, _)| prefixes & bit != 0).map(|(_, byte)| byte).chain([opcode]).collect();
    // Ones make a shift's count nonzero. As an `rm` field, 1 needs no SIB byte, and does not select `xbegin`.
    let mut bytes = [[1; STRIDE]; 32];
    for (sample, fields) in bytes.iter_mut().zip(0..) {
        sample[..head.len()].copy_from_slice(&head);
        sample[head.len()] |= fields << 3;
    }
    let mut decoder = Decoder::new(64, bytes.as_flattened(), DecoderOptions::NONE);
    let mut sample =
        Sample { form: Form(0), decoded: Instruction::default(), opcode_at: head.len() as u8 - 1, immediate: 0 };
    for (index, bytes) in bytes.iter().enumerate() {
        // This cannot fail, since the position is within the bytes.
        let _ = decoder.set_position(index * STRIDE);
        decoder.decode_out(&mut sample.decoded);
        sample.immediate = decoder.get_constant_offsets(&sample.decoded).immediate_size() as u8;
        if kind(&sample.decoded) != Kind::Invalid && sample.immediate <= 4 {
            sample.form = Form::new(prefixes, opcode, bytes[head.len()]);
            visit(&sample);
        }
    }
}

/// The bytes from an instruction's start on. There are enough to read four at any offset of four bits, which then needs
/// no bounds check.
type Window = [u8; 20];

/// What a ModRM byte and the byte after it say about an address. An instruction that has none has no bit set.
#[derive(Clone, Copy)]
struct Address(u8);

impl Address {
    // These two are also the numbers of bytes that they add to a `Length`.
    const HAS_SIB: u8 = 1;
    const LACKS_BASE: u8 = 4;
    const IS_RIP_RELATIVE: u8 = 8;
    const HAS_LONG_DISPLACEMENT: u8 = 16;

    /// By ModRM byte, and then by whether the next byte would be a SIB byte with base 5.
    const ALL: [[u8; 2]; 256] = {
        let (mut all, mut modrm) = ([[0; 2]; 256], 0);
        while modrm < all.len() {
            let (mode, rm, no_base) = (modrm >> 6, modrm & 7, Self::LACKS_BASE | Self::HAS_LONG_DISPLACEMENT);
            let usual =
                if rm == 4 { Self::HAS_SIB } else { 0 } | if mode == 2 { Self::HAS_LONG_DISPLACEMENT } else { 0 };
            all[modrm] = match (mode, rm) {
                (0, 4) => [usual, usual | no_base],
                (0, 5) => [no_base | Self::IS_RIP_RELATIVE; 2],
                _ => [usual; 2],
            };
            modrm += 1;
        }
        all
    };
}

/// A common instruction.
pub struct Found<'a> {
    pub form: Form,
    pub len: u8,
    address: Address,
    bytes: &'a Window,
    shapes: &'a Table<Shape>,
}

/// Calls `visit` with the position of each instruction, and with what the tables know of it if it is common and whole.
/// `visit` returns the instruction's length.
#[inline(always)]
pub fn each(bytes: &[u8], mut visit: impl FnMut(usize, Option<Found<'_>>) -> u8) {
    // The last instructions are read from a copy, which has zeros after them.
    let tail_start = bytes.len().saturating_sub(size_of::<Window>());
    let mut tail = [0; 2 * size_of::<Window>()];
    match bytes.last_chunk::<{ size_of::<Window>() }>() {
        Some(last) => tail[..last.len()].copy_from_slice(last),
        None => tail[..bytes.len()].copy_from_slice(bytes),
    }
    let ((lengths, shapes), mut position) = (&*TABLES, 0);
    while position < bytes.len() {
        let rest = if position < tail_start { &bytes[position..] } else { &tail[position - tail_start..] };
        let found = rest.first_chunk().and_then(|window| find(lengths, shapes, window));
        position += usize::from(visit(position, found.filter(|it| position + usize::from(it.len) <= bytes.len())));
    }
}

// Which instruction comes next is hard to predict, so this and `Found::insn` branch only on what is rare.
#[inline(always)]
fn find<'a>(lengths: &Table<Length>, shapes: &'a Table<Shape>, bytes: &'a Window) -> Option<Found<'a>> {
    let is_narrow = bytes[0] == OPERAND_SIZE;
    let mut word = u64::from_le_bytes(*bytes.first_chunk()?);
    if is_narrow {
        word = after_prefix(word);
    }
    let (has_rex, is_wide) = (word as u8 & 0xf0 == 0x40, word as u8 & 0xf8 == REX_W);
    word = select_unpredictable(has_rex, word >> 8, word);
    let is_escaped = word as u8 == ESCAPE;
    word = select_unpredictable(is_escaped, word >> 8, word);
    let [opcode, modrm, sib, ..] = word.to_le_bytes();
    let prefixes =
        usize::from(is_narrow) * IS_NARROW + usize::from(is_wide) * IS_WIDE + usize::from(is_escaped) * IS_ESCAPED;
    let form = Form::new(prefixes, opcode, modrm);
    let Length(length) = lengths.get(form);

    let address = Address::ALL[usize::from(modrm)][usize::from(sib & 7 == 5)] & (length as i8 >> 7) as u8;
    let before = u8::from(is_narrow) + u8::from(has_rex) + u8::from(is_escaped);
    let len = before + (length & !HAS_ADDRESS) + (address & (Address::HAS_SIB | Address::LACKS_BASE));
    (length > 0).then_some(Found { form, len, address: Address(address), bytes, shapes })
}

#[cold]
fn after_prefix(word: u64) -> u64 {
    word >> 8
}

impl Found<'_> {
    /// `None` if it has a number that may be an address.
    #[inline(always)]
    pub fn insn(&self, addr: Addr) -> Option<Insn> {
        let (&Self { len, address: Address(address), bytes, .. }, shape) = (self, self.shapes.get(self.form));
        // Each of these two is garbage if the instruction has no such field.
        let number_at = |at: u8| bytes[usize::from(at & 15)..].first_chunk().map_or(0, |&it| i32::from_le_bytes(it));
        let displacement_at = (len - shape.immediate).wrapping_sub(4);
        let (immediate, displacement) = (number_at(len - shape.immediate), number_at(displacement_at));

        let insn = Insn::new(addr, len, shape.kind);
        if address & Address::IS_RIP_RELATIVE != 0 {
            let target = insn.end().offset(displacement.into());
            return Some(Insn { target, operand: shape.operand, field: displacement_at, ..insn });
        }
        let displacement = select_unpredictable(address >= Address::HAS_LONG_DISPLACEMENT, displacement.max(0), 0);
        let number = select_unpredictable((shape.immediate == 4) & !shape.is_direct, immediate, 0);
        let distance = select_unpredictable(shape.immediate == 1, (immediate as i8).into(), immediate);
        let target = select_unpredictable(shape.is_direct, insn.end().offset(distance.into()), insn.target);
        (u64::from((displacement | number) as u32) < LOWEST_ADDRESS).then_some(Insn { target, ..insn })
    }
}

/// Every form with every ModRM byte, each with random REX bits and later bytes.
#[cfg(test)]
pub fn examples(mut visit: impl FnMut(&[u8])) {
    let mut rng = fastrand::Rng::with_seed(8);
    for (prefix, rex, escape) in (0..12).map(|choice| (choice & 1 == 1, choice >> 2, choice & 2 == 2)) {
        for [opcode, modrm] in (0..=u16::MAX).map(u16::to_le_bytes) {
            let mut bytes = Vec::with_capacity(16);
            bytes.extend(prefix.then_some(OPERAND_SIZE));
            bytes.extend([None, Some(0x40 | rng.u8(..8)), Some(REX_W | rng.u8(..8))][rex]);
            bytes.extend(escape.then_some(ESCAPE));
            bytes.extend([opcode, modrm, rng.u8(..)]);
            // Half of these are zero, so that some numbers are too small to be addresses.
            bytes.extend(std::iter::repeat_with(|| if rng.bool() { 0 } else { rng.u8(..) }).take(9));
            visit(&bytes[..if rng.u8(..4) == 0 { rng.usize(1..bytes.len()) } else { bytes.len() }]);
        }
    }
}
