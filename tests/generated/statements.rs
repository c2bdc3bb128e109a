//! Writes the body of one function, over the variables `a`, `b` and `c`.
//!
//! Nothing is undefined or unspecified: arithmetic is unsigned, expressions have no side effects, loops are short,
//! and calls cost fuel.

use fastrand::Rng;

use crate::source::Language;
use crate::{one_in, pick};

const DEEPEST: u32 = 3;

pub struct Writer<'a> {
    random: &'a mut Rng,
    language: Language,
    functions: usize,
    routines: usize,
    /// How many more statements may have others inside them. This bounds the time to compile.
    budget: u32,
    depth: u32,
    names: u32,
    /// Statements that leave an enclosing construct.
    exits: Vec<String>,
    /// False after `setjmp`, where the handler must be restored first.
    may_return: bool,
}

impl<'a> Writer<'a> {
    pub fn new(random: &'a mut Rng, language: Language, functions: usize, routines: usize) -> Self {
        let budget = random.u32(..7);
        Self { random, language, functions, routines, budget, depth: 0, names: 0, exits: Vec::new(), may_return: true }
    }

    pub fn body(mut self) -> String {
        if one_in(self.random, 6) {
            return self.interpreter();
        }
        let statements: String = (0..self.random.u32(..5)).map(|_| self.statement()).collect();
        statements + &self.finish()
    }

    fn finish(&mut self) -> String {
        let tail =
            if one_in(self.random, 3) { format!("if (spend()) return {};\n", self.call()) } else { String::new() };
        format!("{tail}return {};\n", self.expression())
    }

    /// Computed gotos fill a function, because they may not enter or leave a scope that needs cleaning up.
    fn interpreter(&mut self) -> String {
        let count = self.random.u32(2..6);
        let (element, base, suffix) =
            if one_in(self.random, 3) { ("int", "(char *)&&op0 + ", " - (char *)&&op0") } else { ("char *", "", "") };
        let entries: String = (0..count).map(|index| format!("({element})((char *)&&op{index}{suffix}), ")).collect();
        let next = format!("if (!steps--) goto done;\ngoto *(void *)({base}ops[(a + steps) % {count}]);\n");
        let handlers: String = (0..count).map(|index| format!("op{index}: {}{next}", self.block())).collect();
        format!(
            "static {element} const ops[] = {{{entries}}};\nint steps = 6;\n{next}{handlers}done:\n{}",
            self.finish()
        )
    }

    fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    fn variable(&mut self) -> &'static str {
        pick(self.random, &["a", "b", "c"])
    }

    fn expression(&mut self) -> String {
        let (x, y, small) = (self.variable(), self.variable(), self.random.u32(1..32));
        match self.random.u32(..8) {
            0 => format!("({x} + {y} + {small})"),
            1 => format!("({x} ^ {y} >> {small})"),
            2 => format!("({x} * {:#x}ul + {y})", self.random.u64(..) | 1),
            3 => format!("({x} / ({y} % 64 + 1))"),
            4 => format!("({x} < {y} ? {x} - {small} : ~{y})"),
            5 => format!("(memory[{x} % 16] + {y})"),
            6 => format!("({y} + (u64)(({x} & 0xffff) * {small}.375))"),
            _ => format!("({x} ^ hash)"),
        }
    }

    fn condition(&mut self) -> String {
        let value = self.expression();
        match self.random.u32(..6) {
            0 => format!("{value} & {}", 1 << self.random.u32(..12)),
            1 => format!("{value} % 3 == 0 && {} > {}", self.variable(), self.expression()),
            2 => format!("(long){value} < 0 || {} % 5 == 1", self.variable()),
            3 => format!("table[{value} % COUNT(table)] == f{}", self.random.usize(..self.functions)),
            4 => self.seldom(),
            _ => format!("{value} % 1000 < {} % 1000", self.variable()),
        }
    }

    fn seldom(&mut self) -> String {
        format!("__builtin_expect({} % {} == 2, 0)", self.expression(), pick(self.random, &[5, 11, 31]))
    }

    fn call(&mut self) -> String {
        let (x, y) = (self.expression(), self.variable());
        match self.random.u32(..6) {
            0 => format!("table[{y} % COUNT(table)]({x}, {y})"),
            1 => format!("r{}({x}, {y})", self.random.usize(..self.routines)),
            2 if self.language == Language::Cxx => format!("shapes[{y} % COUNT(shapes)]->apply({x})"),
            _ => format!("f{}({x}, {y})", self.random.usize(..self.functions)),
        }
    }

    fn block(&mut self) -> String {
        self.depth += 1;
        let statements: String = (0..self.random.u32(1..3)).map(|_| self.statement()).collect();
        self.depth -= 1;
        format!("{{\n{statements}}}\n")
    }

    fn block_with_exit(&mut self, exit: String) -> String {
        self.exits.push(exit);
        let block = self.block();
        self.exits.pop();
        block
    }

    fn statement(&mut self) -> String {
        if self.budget == 0 || self.depth >= DEEPEST || one_in(self.random, 2 + self.depth % 2) {
            return self.simple() + "\n";
        }
        self.budget -= 1;
        match self.random.u32(..10) {
            0 => format!("if ({}) {}", self.condition(), self.block()),
            1 => format!("if ({}) {}else {}", self.condition(), self.block(), self.block()),
            2 | 3 => self.repetition(),
            4..=6 => self.switch(),
            7 => self.scope(),
            _ => self.protected(),
        }
    }

    fn simple(&mut self) -> String {
        let (x, value) = (self.variable(), self.expression());
        match self.random.u32(..18) {
            0..=3 => format!("if (spend()) {{ u64 result = {}; {x} += result; }}", self.call()),
            4 => format!("note({value});"),
            5 => format!("memory[{x} % 16] = {value};"),
            6 => format!("if ({}) rare({value});", self.seldom()),
            7 | 8 => format!("if ({}) escape({value});", self.seldom()),
            9 => format!("local += {value}; {x} ^= local;"),
            10 => format!("{x} = __atomic_fetch_add(&shared, {value}, __ATOMIC_SEQ_CST);"),
            11 => format!("{x} += __sync_val_compare_and_swap(&shared, shared ^ ({x} & 1), {value});"),
            12 => {
                let pairs = self.random.usize(..10);
                format!("{x} = sum({pairs}{}) + {value};", format!(", {x}, (double)(b & 255)").repeat(pairs))
            }
            13 if self.may_return => format!("if ({}) {{\n{}}}", self.condition(), self.finish()),
            14 | 15 if !self.exits.is_empty() => {
                let exit = self.random.usize(..self.exits.len());
                format!("if ({}) {};", self.condition(), self.exits[exit])
            }
            _ => format!("{x} += {value};"),
        }
    }

    fn repetition(&mut self) -> String {
        let (counter, after, bound) = (self.name("i"), self.name("after"), self.expression());
        let exit = if self.random.bool() { format!("goto {after}") } else { "continue".into() };
        let body = self.block_with_exit(exit);
        format!("for (int {counter} = {bound} % 5; {counter} > 0; {counter}--) {body}{after}:;\n")
    }

    fn switch(&mut self) -> String {
        let (count, value) = (self.random.i32(4..10), self.expression());
        let (first, stride) = (pick(self.random, &[0, 0, 0, 1, -3, 100]), pick(self.random, &[1, 1, 1, 1, 2, 37]));
        // Without a range check, nothing in the code says how long the table is.
        let is_complete = one_in(self.random, 3);
        let span = if is_complete { count } else { count + 2 };
        let kind =
            if first == 0 && stride == 1 { pick(self.random, &["unsigned char", "unsigned", "long"]) } else { "int" };
        let mut text = format!("switch (({kind})({value} % {span}) * {stride} + {first}) {{\n");
        for case in (0..count).map(|index| index * stride + first) {
            text += &match self.random.u32(..10) {
                0 if !is_complete => continue,
                1 => format!("case {case}:;\n"),
                2 => format!("case {case}: {}\n", self.simple()),
                3..=5 => format!("case {case}: {}break;\n", self.block()),
                _ => format!("case {case}: {} ^= {}; break;\n", self.variable(), self.expression()),
            };
        }
        let default = if is_complete { "__builtin_unreachable();".into() } else { self.simple() };
        text + &format!("break;\ndefault: {default}\n}}\n")
    }

    /// A block with something to clean up: a destructor, or stack space of a varying size.
    fn scope(&mut self) -> String {
        let (name, value, body) = (self.name("held"), self.expression(), self.block());
        let size = format!("{name}_size");
        let array = match self.random.u32(..4) {
            0 | 1 if self.language == Language::Cxx => return format!("{{\nGuard {name}{{{value}}};\n{body}}}\n"),
            0 | 2 => format!("unsigned char {name}[{size}]"),
            _ => format!("unsigned char *{name} = (unsigned char *)__builtin_alloca({size})"),
        };
        // clang may move a read, even a volatile one, to after the array is released, and then the original is wrong too.
        let read = format!("read_byte({name} + a % {size})");
        format!("{{\nu64 {size} = {value} % 90 + 1;\n{array};\nfill({name}, {size}, b);\n{body}c += {read};\n}}\n")
    }

    /// Catches what `escape` throws, or is where it jumps to.
    fn protected(&mut self) -> String {
        let risk = format!("if (spend()) c = {};\n", self.call());
        if self.language == Language::C {
            let outer = (std::mem::take(&mut self.exits), std::mem::replace(&mut self.may_return, false));
            let body = self.block();
            (self.exits, self.may_return) = outer;
            return format!("TRY\n{risk}{body}CATCH\n{}END\n", self.block());
        }
        let mut text = format!("try {{\nGuard guard{{b}};\n{risk}{}}}\n", self.block());
        let handlers = [("const Worse &e", "e.code"), ("Error e", "e.code"), ("u64 e", "e"), ("...", "5")];
        let certain = self.random.usize(..handlers.len());
        for (index, (caught, code)) in handlers.into_iter().enumerate() {
            if index == certain || one_in(self.random, 4) {
                text += &format!("catch ({caught}) {{\na += {code};\n{}}}\n", self.block_with_exit("throw".into()));
            }
        }
        text
    }
}
