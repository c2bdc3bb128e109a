//! Lays a unit's blocks end to end: emits their pieces, and replaces their jumps to suit the new order.

mod go;
mod relax;
mod seal;

use std::ops::Range;

pub use go::find_marks;
pub use relax::{ELSEWHERE, encoding};
use rustc_hash::FxHashMap;
pub use seal::Unwinding;

use self::relax::relax_within;
use crate::arch::Arch;
use crate::base::{Addr, BlockId, OutAddr};
use crate::ir::cfg::{Arrangement, Block, Branch, Cfg, Dest, EntryKind, Exit, Piece, Provenance, Site};
use crate::ir::code::{Code, Label, Target};
use crate::ir::{Dispatch, Insn, Kind, LinkKind, Operand};
use crate::program::Program;
use crate::program::elf::Image;

/// A unit's new code, and the little of its graph that is needed after that is gone.
pub struct Lowered {
    pub code: Code,
    pub unwinding: Unwinding,
    pub tables: Vec<TableCopy>,
    /// The blocks that can be entered from outside, by old address.
    pub entry_points: Vec<(Addr, Label)>,
    pub ports: Vec<Port>,
    /// The links of kind [`LinkKind::Fragile`].
    pub fragile: Vec<u32>,
    pub replacements: Vec<Replacement>,
    /// The old code that still runs in place of a copy, in order.
    pub left: Vec<Range<Addr>>,
    /// For a Go function, the marks of inlined calls that have an address only in the last fragment's trailer.
    pub lost_marks: Box<[Addr]>,
    pub entry_follows: bool,
    pub labels_follow: bool,
    pub never_leads_to_old_code: bool,
}

/// New code that stands for one instruction of the input without being a copy of it, which the verifier is told of.
#[derive(Clone, Copy)]
pub struct Replacement {
    pub start: Label,
    pub end: Label,
    /// Whether control enters here. A replacement of several blocks has one of these for each, and they may lie apart.
    pub is_first: bool,
}

pub struct TableCopy {
    pub dispatch: Dispatch,
    pub targets: Vec<Target>,
    /// How many entries it has. Those beyond `targets` lead where the original's bytes do.
    pub len: u32,
    /// Whether the profile saw a jump through it.
    pub is_used: bool,
    /// From the first table of all.
    pub offset: u64,
}

/// Old bytes that may be replaced by a jump to `skip` bytes after `label`.
#[derive(Clone)]
pub struct Port {
    pub bytes: Range<Addr>,
    pub label: Label,
    pub skip: u8,
}

struct Lowering<'a> {
    program: Program<'a>,
    cfg: &'a Cfg,
    code: Code,
    tables: Vec<TableCopy>,
    /// Each of an interpreter's jumps goes through the same table, and can share one copy.
    shared: FxHashMap<Addr, u32>,
    /// The guarded dispatches, whose original sequences go at the end.
    fallbacks: Vec<(Label, BlockId, Addr)>,
    replacements: Vec<Replacement>,
    past_entry_check: Option<Label>,
}

pub fn lower(program: Program<'_>, mut cfg: Cfg, arrangement: &Arrangement) -> Lowered {
    let size = cfg.blocks.iter().map(|block| block.size() as usize + 4).sum::<usize>();
    let mut code = Code::new(cfg.blocks.len(), size, cfg.sites.len() + cfg.blocks.len() + cfg.snippets.link_count());
    let mut lowering = Lowering {
        program,
        cfg: &cfg,
        past_entry_check: arrangement.skips_entry_check.then(|| code.new_label()),
        code,
        tables: Vec::new(),
        shared: FxHashMap::default(),
        fallbacks: Vec::new(),
        replacements: Vec::new(),
    };
    let count = arrangement.fragments().count();
    for (index, blocks) in arrangement.fragments().enumerate() {
        for (position, &id) in blocks.iter().enumerate() {
            if let Some(boundary) = arrangement.boundary(id) {
                lowering.code.pad(boundary);
            }
            lowering.block(id, blocks.get(position + 1).copied());
        }
        if index + 1 == count {
            lowering.fallbacks();
        }
        lowering.code.end_fragment(arrangement.temperature(index));
    }
    let Lowering { mut code, tables, replacements, .. } = lowering;
    code.fragments[0].entry_padding = arrangement.entry_padding;
    let fragile = mark_fragile(program.arch, &mut code);
    relax_within(program.image, &mut code);
    let go_function = program.go_function(cfg.block(Cfg::ENTRY).start);
    let lost_marks = go_function.map(|function| go::reserve_trailers(program, function, &mut code)).unwrap_or_default();

    let entered = cfg.ids().filter(|&id| cfg.block(id).entry_kind != EntryKind::None);
    let mut entry_points: Vec<_> = entered.map(|id| (cfg.block(id).start, Label(id.0))).collect();
    entry_points.sort_unstable_by_key(|&(address, _)| address);
    let ports = cfg.ports.iter().map(|port| {
        let start = cfg.block(port.block).start + port.skip.into();
        Port { bytes: start..start + port.room.into(), label: Label(port.block.0), skip: port.skip }
    });
    let ports = ports.collect();
    let mut left: Vec<_> = arrangement.left.iter().map(|&id| cfg.block(id).start..cfg.block(id).end()).collect();
    crate::base::coalesce(&mut left);
    left.shrink_to_fit();
    Lowered {
        code,
        unwinding: cfg.frame.take().map_or(Unwinding::None, |frame| Unwinding::Rows(Box::new(frame))),
        tables,
        entry_points,
        ports,
        fragile,
        replacements,
        left,
        lost_marks,
        entry_follows: cfg.entry_follows,
        labels_follow: cfg.labels_follow,
        never_leads_to_old_code: cfg.never_leads_to_old_code,
    }
}

fn mark_fragile(arch: &dyn Arch, code: &mut Code) -> Vec<u32> {
    let mut fragile = Vec::new();
    let Some(erratum) = arch.capabilities().erratum else { return fragile };
    for (link, index) in code.links.iter_mut().zip(0..) {
        if matches!(link.kind, LinkKind::Operand { .. }) && erratum.is_fragile(&code.bytes[link.at as usize..]) {
            link.kind = LinkKind::Fragile;
            fragile.push(index);
        }
    }
    fragile
}

impl Lowered {
    pub fn is_left(&self, address: Addr) -> bool {
        self.left.get(self.left.partition_point(|left| left.end <= address)).is_some_and(|left| left.start <= address)
    }

    /// The new address of an old one at which the unit can be entered.
    pub fn entry_point(&self, address: Addr) -> Option<OutAddr> {
        let index = self.entry_points.binary_search_by_key(&address, |&(old, _)| old).ok()?;
        Some(self.code.address(self.entry_points[index].1))
    }
}

/// Emits the input's instructions, with a link for each of those `sites` that needs one.
pub fn copy_instructions(code: &mut Code, image: &Image<'_>, sites: &[Site], range: Range<Addr>) {
    let bytes = image.code(range.clone());
    let sites = &sites[sites.partition_point(|site| site.insn.addr < range.start)..];
    let mut copied = 0;
    for insn in sites.iter().map(|site| &site.insn).take_while(|insn| insn.addr < range.end) {
        let link = match (insn.kind, insn.operand) {
            (Kind::Call, _) => Some((LinkKind::Call, Target::Code(insn.target))),
            (_, Operand::Address) => Some((LinkKind::Operand { field: insn.field }, Target::Pointer(insn.target))),
            (_, Operand::Memory | Operand::High) => {
                Some((LinkKind::Operand { field: insn.field }, Target::Fixed(insn.target)))
            }
            (_, Operand::Displaced) => None,
            _ => continue,
        };
        let start = (insn.addr - range.start) as usize;
        code.put(&bytes[copied..start]);
        copied = start + usize::from(insn.len);
        match link {
            Some((kind, target)) => code.link(kind, &bytes[start..copied], target),
            None => code.put(image.code(insn.target..insn.target + insn.len.into())),
        }
    }
    code.put(&bytes[copied..]);
}

impl<'a> Lowering<'a> {
    fn target(&self, dest: Dest) -> Target {
        match dest {
            Dest::Block(Cfg::ENTRY) => Target::Label(self.past_entry_check.unwrap_or(Label(Cfg::ENTRY.0))),
            Dest::Block(block) => Target::Label(Label(block.0)),
            Dest::Outside(address) => Target::Code(address),
        }
    }

    fn bytes(&self, insn: &Insn) -> &'a [u8] {
        self.program.image.code(insn.addr..insn.end())
    }

    /// `next` is the block that will follow it, and so needs no jump.
    fn block(&mut self, id: BlockId, next: Option<BlockId>) {
        self.code.bind(Label(id.0));
        if let Provenance::Inlined { call, is_first } = self.cfg.provenance(self.cfg.block(id)) {
            self.code.start_inlined(call);
            self.replacement(is_first, |this| this.contents(id, next));
            self.code.end_inlined();
        } else {
            self.contents(id, next);
        }
    }

    fn replacement(&mut self, is_first: bool, emit: impl FnOnce(&mut Self)) {
        let (start, end) = (self.code.new_label(), self.code.new_label());
        self.code.bind(start);
        emit(self);
        self.code.bind(end);
        self.replacements.push(Replacement { start, end, is_first });
    }

    fn contents(&mut self, id: BlockId, next: Option<BlockId>) {
        let (cfg, block) = (self.cfg, self.cfg.block(id));
        let mut past_check = self.past_entry_check.filter(|_| id == Cfg::ENTRY);
        for piece in cfg.pieces(block) {
            match piece {
                Piece::Copied { mut start, len } => {
                    let end = start + len.into();
                    if let Exit::Table(table) = block.exit
                        && (start..end).contains(&cfg.tables[table as usize].dispatch.load.addr)
                    {
                        start = self.dispatch(id, table, start);
                    }
                    self.copy(block, start..end);
                }
                Piece::Added { snippet, .. } => {
                    cfg.snippets.append_to(snippet, &mut self.code);
                    past_check.take().into_iter().for_each(|label| self.code.bind(label));
                }
                Piece::Replacement { snippet, .. } => {
                    self.replacement(true, |this| cfg.snippets.append_to(snippet, &mut this.code));
                }
            }
        }

        let (branch, jump) = cfg.jumps(id, next);
        if let Some(Branch { edge, inverted }) = branch {
            self.code.copying(block.last.addr);
            self.code.link(LinkKind::Branch { inverted }, self.bytes(&block.last), self.target(edge.to));
        }
        if let Some(edge) = jump {
            self.jump(block, self.target(edge.to));
        }
    }

    /// The jump that ends a block, which may be one that the block had.
    fn jump(&mut self, block: &Block, target: Target) {
        match block.exit {
            Exit::FallThrough => self.code.adding(block.end()),
            Exit::Branch => self.code.adding(block.last.addr),
            _ => self.code.replacing(block.last.addr, block.last.len),
        }
        self.code.link(LinkKind::Jump, self.program.arch.jump(), target);
    }

    /// Copies part of a block's span.
    fn copy(&mut self, block: &Block, range: Range<Addr>) {
        if !range.is_empty() {
            self.code.copying(range.start);
            copy_instructions(&mut self.code, self.program.image, self.cfg.sites(block), range);
        }
    }

    /// Copies a block from `at` through the instructions that read its table, and returns where that ends.
    fn dispatch(&mut self, id: BlockId, table: u32, mut at: Addr) -> Addr {
        let (arch, block, table) = (self.program.arch, self.cfg.block(id), &self.cfg.tables[table as usize]);
        let dispatch = &table.dispatch;
        let edges = self.cfg.edges(block);
        let copy = self.table(
            *dispatch,
            table.entries.iter().map(|&edge| self.target(edges[edge as usize].to)).collect(),
            table.len,
        );
        self.tables[copy as usize].is_used |= block.count > 0;
        for span in [Some(dispatch.load), dispatch.sum].into_iter().flatten() {
            self.copy(block, at..span.addr);
            self.code.replacing(span.addr, span.len);
            if span == dispatch.load && dispatch.guard.is_some() {
                let fallback = self.code.new_label();
                self.fallbacks.push((fallback, id, span.addr));
                arch.guard(&mut self.code, dispatch, fallback);
            }
            at = span.addr + span.len.into();
            arch.dispatch(&mut self.code, dispatch, copy, span.addr, self.program.image.code(span.addr..at));
        }
        at
    }

    fn table(&mut self, dispatch: Dispatch, targets: Vec<Target>, len: u32) -> u32 {
        let format = |dispatch: &Dispatch| (dispatch.entry, dispatch.anchor, dispatch.shift);
        let is_same = |copy: &TableCopy| {
            (format(&copy.dispatch), copy.len) == (format(&dispatch), len) && copy.targets == targets
        };
        if let Some(&copy) = self.shared.get(&dispatch.table).filter(|&&copy| is_same(&self.tables[copy as usize])) {
            return copy;
        }
        self.shared.insert(dispatch.table, self.tables.len() as u32);
        self.tables.push(TableCopy { dispatch, targets, len, is_used: false, offset: 0 });
        self.tables.len() as u32 - 1
    }

    /// An index beyond the copy goes through the original table, to old code.
    fn fallbacks(&mut self) {
        for (label, id, load) in std::mem::take(&mut self.fallbacks) {
            let block = self.cfg.block(id);
            self.code.bind(label);
            self.copy(block, load..block.span_end());
        }
    }
}
