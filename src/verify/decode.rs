//! Decodes instructions for the verifier with capstone, into the form that it compares ([`Step`]).
//!
//! Capstone formats every instruction that it decodes as text, which is slow. Programs repeat a small set of encodings,
//! so each result is cached under the instruction's exact bytes. Common branches and calls seldom repeat their
//! displacement, so those bits are left out of the key, and the displacement is added to the cached target afterwards.

use capstone::{Capstone, DisasmIter};

use crate::arch::verify::{Completion, Displacements, Line, Op, Reader, Step};
use crate::base::Addr;

/// The address at which capstone is told that every instruction lies, so that a cached result can be rebased to any
/// address. It is page-aligned, and high enough that a backward target does not wrap.
const BASE: Addr = Addr(1 << 40);
const PAGE_MASK: u64 = 0xfff;
/// The cache has `1 << CACHE_BITS` slots in each thread. Fewer would send more instructions to capstone.
const CACHE_BITS: u32 = 15;

pub struct Decoder<'a> {
    reader: &'static dyn Reader,
    displacements: Option<&'static dyn Displacements>,
    capstone: DisasmIter<'a, 'a>,
    line: Line,
    /// For each value of an instruction's first two bytes, a bit for each length that has been seen. A look-up tries
    /// each of those, since the key depends on the length.
    lengths: Vec<u16>,
    cache: Vec<([u64; 2], Step)>,
}

/// The cache key for the first `len` bytes of `window`, and its slot in the cache.
fn key(window: u128, len: u32) -> ([u64; 2], usize) {
    let key = window & ((1 << (8 * len)) - 1) | u128::from(len) << 120;
    let key = [key as u64, (key >> 64) as u64];
    (key, ((key[0] ^ key[1].rotate_left(29)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CACHE_BITS)) as usize)
}

impl<'a> Decoder<'a> {
    pub fn new(reader: &'static dyn Reader, capstone: &'a Capstone) -> capstone::CsResult<Self> {
        let (lengths, cache) = (vec![0; 1 << 16], vec![Default::default(); 1 << CACHE_BITS]);
        Ok(Self {
            reader,
            displacements: reader.capabilities().displacements,
            capstone: capstone.disasm_iter(&[], 0)?,
            line: Line::default(),
            lengths,
            cache,
        })
    }

    fn print(&mut self, bytes: &'a [u8], address: Addr) -> Option<()> {
        // Capstone may read a first byte even when there is none.
        bytes.first()?;
        self.capstone.reset(bytes, address.0);
        let insn = self.capstone.next()?;
        (self.line.address, self.line.len) = (address, insn.len() as u8);
        self.line.text.clear();
        self.line.text.extend([insn.mnemonic()?, " ", insn.op_str()?]);
        Some(())
    }

    /// Disassembles up to `count` instructions as text.
    pub fn lines(&mut self, mut bytes: &'a [u8], mut address: Addr, count: usize) -> Vec<Line> {
        let next = || {
            self.print(bytes, address)?;
            (bytes, address) = (bytes.get(self.line.len.into()..)?, self.line.end());
            Some(std::mem::take(&mut self.line))
        };
        std::iter::from_fn(next).take(count).collect()
    }

    /// The text of one instruction, for an error message.
    pub fn quote(&mut self, bytes: &'a [u8], address: Addr) -> String {
        self.print(bytes, address)
            .map_or("bytes that do not decode".into(), |()| format!("`{}`", self.line.text.trim()))
    }

    /// Decodes exactly one machine instruction.
    #[inline]
    pub fn single(&mut self, bytes: &'a [u8], address: Addr) -> Option<Step> {
        let window = u128::from_le_bytes(bytes.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 16];
            padded[..bytes.len()].copy_from_slice(bytes);
            padded
        }));
        let (window, displacement) = self.displacements.and_then(|it| it.displacement(window)).unwrap_or((window, 0));
        let mut lengths = self.lengths[usize::from(window as u16)];
        let mut step = loop {
            let len = lengths.trailing_zeros();
            if lengths == 0 || len as usize > bytes.len() {
                break self.learn(bytes, window, displacement)?;
            }
            let (key, slot) = key(window, len);
            if self.cache[slot].0 == key {
                break self.cache[slot].1;
            }
            lengths &= lengths - 1;
        };
        let origin = if step.op == (Op::Upper { is_page: true }) { Addr(address.0 & !PAGE_MASK) } else { address };
        step.target = origin.offset(displacement) + step.target.0;
        Some(step)
    }

    /// Decodes an instruction that is not in the cache, and adds it.
    fn learn(&mut self, bytes: &'a [u8], window: u128, displacement: i64) -> Option<Step> {
        let known =
            self.print(bytes, BASE).and_then(|()| self.reader.step(&self.line, bytes.get(..self.line.len.into())?));
        let mut step = known.or_else(|| Some(Step { is_unknown: true, ..self.reader.unknown(bytes)? }))?;
        (1..16).contains(&step.len).then_some(())?;
        step.target = step.target.offset(-displacement);
        let (key, slot) = key(window, step.len.into());
        self.lengths[usize::from(window as u16)] |= 1 << step.len;
        self.cache[slot] = (key, step);
        Some(step)
    }

    /// Decodes one instruction, or a pair such as `adrp` and `add` that together form an address.
    #[inline]
    pub fn step(&mut self, bytes: &'a [u8], address: Addr) -> Option<Step> {
        let first = self.single(bytes, address)?;
        let Op::Upper { is_page } = first.op else { return Some(first) };
        let pair = self.completed(first, bytes).filter(|pair| pair.op == Op::Address || !is_page);
        Some(pair.unwrap_or(first.doing(Op::Address)))
    }

    /// Like [`Self::step`], but also takes in a following jump, call or load through the address, so that a far form
    /// counts as one step.
    pub fn far_step(&mut self, bytes: &'a [u8], address: Addr) -> Option<Step> {
        let first = self.step(bytes, address)?;
        if first.op != Op::Address || first.field.is_some() {
            return Some(first);
        }
        let far = self.completed(first, bytes).filter(|far| far.op != Op::Address);
        far.or_else(|| self.call_by_jump(first, bytes, address)).or(Some(first))
    }

    fn completed(&mut self, first: Step, bytes: &'a [u8]) -> Option<Step> {
        let next = self.single(bytes.get(first.len.into()..)?, BASE)?;
        let Completion { op, offset, shape, .. } = next.completes.filter(|it| it.base == first.shape)?;
        Some(Step { op, shape, target: first.target.offset(offset.into()), ..Step::plain(first.len + next.len) })
    }

    /// Matches a far call that puts its return address in the link register itself, and then jumps.
    fn call_by_jump(&mut self, first: Step, bytes: &'a [u8], address: Addr) -> Option<Step> {
        let link = self.single(bytes.get(first.len.into()..)?, address + first.len.into())?;
        let jump = self.completed(Step { len: first.len + link.len, ..first }, bytes)?;
        let is_call = (link.op, jump.op) == (Op::Address, Op::Jump) && link.target == address + jump.len.into();
        (is_call && link.shape != first.shape).then_some(Step { op: Op::Call, shape: link.shape, ..jump })
    }
}
