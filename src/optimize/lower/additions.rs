//! Emits what passes have added to a block.
//!
//! An *expansion* stands, as a whole, for one call or jump of the input, and runs with that one's unwind row.

use super::Lowering;
use crate::base::{Addr, BlockId};
use crate::ir::cfg::{Addition, Body, Branch, Cfg, Dest, Edge, Exit, Site, Splice};
use crate::ir::code::{Label, Target};
use crate::ir::{Insn, LinkKind, Reg, TargetTest};

impl Lowering<'_> {
    /// Gives the address that copying goes on from.
    pub(super) fn splice(&mut self, splice: &Splice) -> Addr {
        let arch = self.program.arch;
        self.code.adding(splice.at);
        match splice.what {
            Addition::Count { counter, free, is_gated } => {
                arch.count(&mut self.code, Target::Counter(counter), free, is_gated)
            }
            Addition::RecordTarget { site, insn } => {
                let bytes = self.bytes(&insn);
                arch.record_target(&mut self.code, Target::Site(site), &insn, bytes);
            }
            Addition::LandingPad(pad) => self.code.put(self.bytes(&pad)),
            Addition::Dump => arch.dump(&mut self.code),
            Addition::Trap => {
                // The row after a function's last instruction may be nobody's.
                self.code.adding(self.cfg.block(splice.block).last.addr);
                self.code.put(&[arch.facts().filler; 4][..arch.facts().code_alignment as usize]);
            }
            Addition::Inline { call, body } => {
                let body = &self.cfg.bodies[body as usize];
                let start = self.code.bytes.len();
                self.expand(|this, end| this.inline(body, end));
                self.code.inlined(start, call.addr);
                return call.end();
            }
            Addition::Stub { call, jump } => {
                self.code.replacing(call.addr, call.len);
                self.expand(|this, _| this.stub(call.target, &jump));
                return call.end();
            }
            Addition::Promote { call, callee, scratch, .. } => {
                let other = self.code.new_label();
                self.code.replacing(call.addr, call.len);
                self.expand(|this, end| {
                    this.test(&call, Target::Pointer(callee), scratch, false, other);
                    this.code.link(LinkKind::Call, arch.call(), Target::Code(callee));
                    this.other_calls.push((other, call, end));
                });
                return call.end();
            }
            Addition::Shortcut { jump, case, scratch, .. } => {
                let case = Label(case.0);
                self.expand(|this, _| this.test(&jump, Target::Label(case), scratch, true, case));
            }
        }
        splice.at
    }

    /// `emit` is given the label of the end.
    fn expand(&mut self, emit: impl FnOnce(&mut Self, Label)) {
        let [start, end] = [(); 2].map(|()| self.code.new_label());
        self.code.bind(start);
        emit(self, end);
        self.code.bind(end);
        self.expansions.push([start, end]);
    }

    fn test(&mut self, insn: &Insn, expected: Target, scratch: Reg, if_equal: bool, to: Label) {
        let test = TargetTest { insn, bytes: self.bytes(insn), expected, scratch, if_equal, to };
        self.program.arch.test_target(&mut self.code, &test);
    }

    /// The promoted calls' original forms, which are kept out of the way at the end of their fragment.
    pub(super) fn other_calls(&mut self) {
        for (label, call, back) in std::mem::take(&mut self.other_calls) {
            self.code.bind(label);
            self.code.copying(call.addr);
            self.put(&[Site { insn: call, ends_process: false }], call.addr..call.end());
            self.code.adding(call.end());
            self.code.link(LinkKind::Jump, self.program.arch.jump(), Target::Label(back));
        }
    }

    fn inline(&mut self, Body { cfg, order }: &Body, end: Label) {
        let labels: Vec<_> = cfg.ids().map(|_| self.code.new_label()).collect();
        let target = |edge: Edge| match edge.to {
            Dest::Block(block) => Target::Label(labels[block.index()]),
            Dest::Outside(address) => Target::Code(address),
        };
        for (position, &id) in order.iter().enumerate() {
            let (block, next): (_, Option<BlockId>) = (cfg.block(id), order.get(position + 1).copied());
            self.code.bind(labels[id.index()]);
            let start = block.start + if id == Cfg::ENTRY { block.prefix.into() } else { 0 };
            let returns = block.exit == Exit::Stop;
            self.code.copying(start);
            self.put(cfg.sites(block), start..if returns { block.last.addr } else { block.span_end() });
            let (branch, jump) = cfg.jumps(id, next);
            if let Some(Branch { edge, inverted }) = branch {
                self.code.copying(block.last.addr);
                self.code.link(LinkKind::Branch { inverted }, self.bytes(&block.last), target(edge));
            }
            if let Some(target) = jump.map(target).or((returns && next.is_some()).then_some(Target::Label(end))) {
                self.jump(block, target);
            }
        }
    }

    /// A PLT entry, without its landing pad and with a call for its jump.
    fn stub(&mut self, start: Addr, jump: &Insn) {
        let (arch, mut insns) = (self.program.arch, Vec::new());
        arch.decode(self.program.image.code(start..jump.addr), start, &mut insns);
        for insn in insns.into_iter().filter(|insn| !insn.is_landing_pad()) {
            self.put(&[Site { insn, ends_process: false }], insn.addr..insn.end());
        }
        let call = arch.capabilities().plt_bypass.and_then(|it| it.call_for_jump(self.bytes(jump))).unwrap_or_default();
        if jump.is_pc_relative() {
            self.code.link(LinkKind::Operand { field: jump.field }, call.bytes(), Target::Fixed(jump.target));
        } else {
            self.code.put(call.bytes());
        }
    }
}
