//! Writes assembly routines that do what compilers do not: keep flags live across branches, put data among their
//! instructions, and fall into the next routine.
//!
//! Control only goes to a block or routine with a higher number, so every routine ends, in whatever order its blocks
//! are laid out.

use fastrand::Rng;

use crate::arch::Arch;
use crate::dialects::Dialect;
use crate::{one_in, pick};

/// Defines `r0` and up, each a function of two numbers.
pub fn generate(random: &mut Rng, arch: Arch, routines: usize) -> String {
    let mut writer = Writer { random, dialect: Dialect::of(arch), routines, text: ".text\n.balign 4\n".into() };
    (0..routines).for_each(|routine| writer.routine(routine));
    writer.text + ".section .note.GNU-stack, \"\", %progbits\n"
}

struct Writer<'a> {
    random: &'a mut Rng,
    dialect: &'static Dialect,
    routines: usize,
    text: String,
}

impl Writer<'_> {
    fn line(&mut self, line: &str) {
        self.text.extend([line, "\n"]);
    }

    fn piece(&mut self, choices: &[&str], label: &str) {
        let piece = pick(self.random, choices).replace("@n", &self.random.u32(1..32).to_string());
        self.line(&piece.replace("@to", label).replace("@data", label));
    }

    fn routine(&mut self, routine: usize) {
        let (dialect, name) = (self.dialect, format!("r{routine}"));
        let (has_unwind, is_typed) = (self.random.bool(), !one_in(self.random, 6));
        self.line(&format!(".globl {name}\n.hidden {name}\n{name}:\n.L{name}:"));
        if has_unwind {
            self.line(".cfi_startproc");
        }
        self.piece(&[dialect.entry], "");

        let last = self.random.usize(1..8);
        let mut order: Vec<_> = (0..=last).collect();
        self.random.shuffle(&mut order[1..last]);
        let mut constants = Vec::new();
        for pair in order.windows(2) {
            let falls_through = self.block(routine, pair[0], pair[1], last, &mut constants);
            if !falls_through && self.random.bool() {
                self.constants(&mut constants);
            }
        }

        self.line(&format!("{}:\n{}", label(routine, last), dialect.gather));
        let has_next = routine + 1 < self.routines;
        match self.random.u32(..4) {
            0 if has_next && constants.is_empty() => {}
            1 if has_next => self.piece(&[dialect.jump], &format!("r{}", self.routines - 1)),
            _ => self.line(dialect.leave),
        }
        if has_unwind {
            self.line(".cfi_endproc");
        }
        if is_typed {
            self.line(&format!(".type {name}, %function\n.size {name}, . - {name}"));
        }
        self.constants(&mut constants);
    }

    /// Writes a block that is laid out before `next`, and says whether it falls into it.
    fn block(&mut self, routine: usize, block: usize, next: usize, last: usize, constants: &mut Vec<String>) -> bool {
        let (dialect, name) = (self.dialect, label(routine, block));
        self.line(&format!("{name}:"));
        (0..self.random.u32(..3)).for_each(|_| self.piece(dialect.operations, ""));
        if one_in(self.random, 8) {
            let constant = format!("{name}_constant");
            self.piece(dialect.loads, &constant);
            constants.push(constant);
        }

        let later: [_; 4] = std::array::from_fn(|_| label(routine, self.random.usize(block + 1..=last)));
        match self.random.u32(..10) {
            0 => {
                let table = format!("{name}_table");
                self.piece(&[dialect.dispatch], &table);
                let entries = later.map(|target| format!("{target} - {table}")).join(", ");
                self.line(&format!(".pushsection .rodata\n.balign 4\n{table}: .4byte {entries}\n.popsection"));
                return false;
            }
            // By a local label, because mold 1.10 lacks some relocations for conditional branches.
            1 if routine + 1 < self.routines => self.piece(dialect.branches, &format!(".Lr{}", routine + 1)),
            2 => {}
            _ => later[..self.random.usize(1..3)].iter().for_each(|target| self.piece(dialect.branches, target)),
        }
        let falls_through = next > block && !one_in(self.random, 4);
        if !falls_through {
            self.piece(&[dialect.jump], &label(routine, block + 1));
        }
        falls_through
    }

    /// Random bytes, which may well look like instructions.
    fn constants(&mut self, labels: &mut Vec<String>) {
        for label in labels.drain(..) {
            let value = self.random.u64(..);
            self.line(&format!(".balign 8\n{label}: .8byte {value:#x}"));
        }
    }
}

fn label(routine: usize, block: usize) -> String {
    format!(".Lr{routine}_{block}")
}
