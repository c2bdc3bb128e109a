//! Hashes of code that do not depend on where it, or anything that it refers to, was put.
//!
//! Users store these in YAML profiles. Any change to what they come to, here or in [`Arch::fingerprint`], needs a new
//! [`HASH_VERSION`](crate::format::yaml::HASH_VERSION), and the old one must still be read.
//!
//! [`Arch::fingerprint`]: crate::arch::Arch::fingerprint

use bstr::ByteSlice;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::from_yaml::Space;
use crate::base::{Addr, BlockId, UnitId};
use crate::ir::cfg::{Block, Cfg, Exit};
use crate::ir::{Fingerprint, Insn, Kind, Operand};
use crate::program::Program;

/// Fixed operation numbers for the instructions whose encoding a linker or an assembler chooses by distance.
const JUMP: u32 = u32::MAX;
const CALL: u32 = u32::MAX - 1;
const BRANCH: u32 = u32::MAX - 2;
const ADDRESS: u32 = u32::MAX - 3;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct BlockHash {
    /// A hash of the block's operations in any order, without branch conditions, jumps or no-ops.
    pub loose: u16,
    /// A hash of the block's operations in order, with their operands and the names of its callees.
    pub strict: u16,
    /// The sums of the loose hashes of the block's predecessors, and of its successors.
    pub predecessors: u8,
    pub successors: u8,
}

pub struct HashedBlock {
    pub hash: BlockHash,
    pub insns: u32,
}

impl BlockHash {
    pub fn unpack(word: u64) -> Self {
        let [.., predecessors, successors] = word.to_le_bytes();
        Self { loose: (word >> 16) as u16, strict: (word >> 32) as u16, predecessors, successors }
    }

    pub fn pack(self, offset: u64) -> u64 {
        let neighbours = u64::from(self.predecessors) << 48 | u64::from(self.successors) << 56;
        offset & 0xffff | u64::from(self.loose) << 16 | u64::from(self.strict) << 32 | neighbours
    }
}

/// A hash that is equal for two builds of a unit if each offset means the same in both. Its low 16 bits are those of
/// the unit's size.
pub fn of_unit(program: Program<'_>, unit: UnitId) -> u64 {
    let (space, mut insns, mut text) = (Space::of_unit(program, unit), Vec::new(), Vec::new());
    for part in program.parts(unit) {
        program.arch.decode(program.image.code(part.range()), part.start, &mut insns);
    }
    for insn in &insns {
        text.push(insn.len);
        text.extend(fingerprint(program, insn).operation.to_le_bytes());
        if matches!(insn.kind, Kind::Jump | Kind::Branch) {
            text.extend(space.offset(insn.target).unwrap_or(u64::MAX).to_le_bytes());
        }
    }
    xxh3_64(&text) << 16 | space.size() & 0xffff
}

pub fn of_blocks(program: Program<'_>, cfg: &Cfg) -> Vec<HashedBlock> {
    let (mut insns, mut text) = (Vec::new(), Vec::new());
    let mut hashed: Vec<_> =
        cfg.blocks.iter().map(|block| of_block(program, cfg, block, &mut insns, &mut text)).collect();
    for id in cfg.ids().filter(|&id| !passes_on(cfg.block(id))) {
        for to in cfg.edges(cfg.block(id)).iter().filter_map(|edge| edge.to.block()) {
            let [from, to] = [id.index(), destination(cfg, to).index()];
            hashed[from].hash.successors = hashed[from].hash.successors.wrapping_add(hashed[to].hash.loose as u8);
            hashed[to].hash.predecessors = hashed[to].hash.predecessors.wrapping_add(hashed[from].hash.loose as u8);
        }
    }
    hashed
}

fn of_block(program: Program<'_>, cfg: &Cfg, block: &Block, insns: &mut Vec<Insn>, text: &mut Vec<u8>) -> HashedBlock {
    insns.clear();
    text.clear();
    program.arch.decode(program.image.code(block.start..block.end()), block.start, insns);
    // The loose hash is a sum, so it does not depend on how the compiler scheduled the instructions.
    let mut loose = 0_u64;
    for insn in insns.iter().filter(|insn| !matches!(insn.kind, Kind::Nop | Kind::Jump)) {
        let Fingerprint { operation, operands } = fingerprint(program, insn);
        let class = if insn.kind == Kind::Branch { BRANCH } else { operation };
        loose = loose.wrapping_add(xxh3_64(&class.to_le_bytes()));
        text.extend(operation.to_le_bytes());
        text.extend(operands.to_le_bytes());
    }
    let strict =
        callee_names(program, cfg, block).fold(xxh3_64(text), |hash, name| xxh3_64_with_seed(stem(name), hash));
    let hash = BlockHash { loose: (loose >> 48) as u16, strict: strict as u16, ..BlockHash::default() };
    HashedBlock { hash, insns: insns.len() as u32 }
}

fn fingerprint(program: Program<'_>, insn: &Insn) -> Fingerprint {
    let operation = match (insn.kind, insn.operand) {
        (Kind::Jump, _) => JUMP,
        (Kind::Call, _) => CALL,
        (Kind::Plain, Operand::Address | Operand::High) => ADDRESS,
        (Kind::Invalid, _) => 0,
        _ => return program.arch.fingerprint(insn, program.image.code(insn.addr..insn.end())),
    };
    Fingerprint { operation, operands: 0 }
}

/// Where a block's direct calls and tail calls go.
pub fn callees<'a>(cfg: &'a Cfg, block: &'a Block) -> impl Iterator<Item = Addr> {
    let leaving = cfg.edges(block).first().filter(|edge| block.last.is_direct() && edge.to.block().is_none());
    let calls = cfg.calls(block).filter(|call| call.is_direct()).map(|call| call.target);
    calls.chain(leaving.filter(|_| block.exit != Exit::FallThrough).map(|edge| cfg.address(edge.to)))
}

pub fn callee_names<'a>(program: Program<'a>, cfg: &'a Cfg, block: &'a Block) -> impl Iterator<Item = &'a [u8]> {
    let callees = callees(cfg, block).filter_map(move |target| program.functions.around(target));
    callees.filter_map(move |callee| program.functions.plain_names(program.image, program.functions.get(callee)).min())
}

/// A name without what compilers and profiles add to it, such as `.isra.0` and `/1`.
pub fn stem(name: &[u8]) -> &[u8] {
    &name[..name.get(1..).and_then(|rest| rest.find_byteset(b"./@")).map_or(name.len(), |end| end + 1)]
}

/// Whether a block is nothing but padding or a jump. Those come and go as code shifts.
fn passes_on(block: &Block) -> bool {
    block.len == 0 && matches!(block.exit, Exit::FallThrough | Exit::Jump)
}

/// The block that control reaches from this one, past padding and jumps.
pub fn destination(cfg: &Cfg, id: BlockId) -> BlockId {
    let next = |id: BlockId| {
        Some(cfg.block(id)).filter(|block| passes_on(block)).and_then(|block| cfg.edges(block)[0].to.block())
    };
    (0..3).fold(id, |id, _| next(id).unwrap_or(id))
}
