//! Builds graphs by hand, so that a pass can be tested without a file.

use super::{Block, Cfg, Dest, Edge, Exit, Piece, Site};
use crate::base::{Addr, BlockId};
use crate::ir::{Insn, Kind};

/// The length of every jump, branch and return in a graph that is built by hand.
pub const EXIT_LEN: u8 = 4;

/// Blocks lie end to end, and are numbered in the order in which they are added.
pub struct Builder {
    cfg: Cfg,
    next: Addr,
}

impl Builder {
    pub fn at(entry: u64) -> Self {
        Self { cfg: Cfg::default(), next: Addr(entry) }
    }

    /// Adds a block that ran `count` times, with `len` bytes before its exit. Each edge is a block's number and a count.
    /// It returns if it has no edge, jumps if it has one, and branches if it has two, of which the first is taken.
    pub fn block(mut self, len: u32, count: u64, edges: &[(u32, u64)]) -> Self {
        let (kind, exit, copied) = match edges.len() {
            0 => (Kind::Return, Exit::Stop, len + u32::from(EXIT_LEN)),
            1 => (Kind::Jump, Exit::Jump, len),
            _ => (Kind::Branch, Exit::Branch, len),
        };
        let last = Insn::new(self.next + len.into(), EXIT_LEN, kind);
        let (first_edge, site) = (self.cfg.edges.len() as u32, self.cfg.sites.len() as u32);
        self.cfg.edges.extend(edges.iter().map(|&(to, count)| Edge { to: Dest::Block(BlockId(to)), count }));
        let edges = first_edge..self.cfg.edges.len() as u32;
        self.cfg.blocks.push(Block { count, edges, sites: site..site, ..Block::new(self.next, copied, last, exit) });
        self.next = last.end();
        self
    }

    /// Makes the four bytes at this address, in the block that was added last, a call.
    pub fn call(mut self, at: u64) -> Self {
        self.cfg.sites.push(Site { insn: Insn::new(Addr(at), 4, Kind::Call), ends_process: false });
        self.last().sites.end += 1;
        self
    }

    /// Changes the block that was added last in any other way.
    pub fn with(mut self, change: impl FnOnce(&mut Block)) -> Self {
        change(self.last());
        self
    }

    pub fn finish(self) -> Cfg {
        self.cfg
    }

    fn last(&mut self) -> &mut Block {
        self.cfg.blocks.last_mut().expect("a block has been added")
    }
}

/// A block as text: each copied piece as a range, each new one as its bytes, and then its edges with their counts.
pub fn describe(cfg: &Cfg, id: u32) -> String {
    let block = cfg.block(BlockId(id));
    let text = |snippet| String::from_utf8_lossy(cfg.snippets.bytes(snippet));
    let pieces = cfg.pieces(block).map(|piece| match piece {
        Piece::Copied { start, len } => format!("{}..{}", start.0, start.0 + u64::from(len)),
        Piece::Added { snippet, .. } => format!("+{}", text(snippet)),
        Piece::Replacement { snippet, .. } => format!("={}", text(snippet)),
    });
    let edges = cfg.edges(block).iter().map(|edge| match edge.to {
        Dest::Block(to) => format!("B{}*{}", to.0, edge.count),
        Dest::Outside(address) => format!("@{}*{}", address.0, edge.count),
    });
    pieces.chain(edges).collect::<Vec<_>>().join(" ")
}
