//! Builds a [`Program`] for a unit test, with no compiler and no file.
//!
//! A test describes a few functions in the assembly language of [`crate::arch::testing`]. For each target in turn they
//! are assembled, linked into an ELF executable in memory, and read and surveyed as a real input would be.
//!
//! ```text
//! Source::default()
//!     .function("f", &[BranchIfZero(A, "done"), Add(A, 1), Label("done"), Return])
//!     .check(|built| assert_eq!(lift(built.program, built.unit("f")).unwrap().blocks.len(), 3));
//! ```

mod elf_file;

use std::collections::BTreeMap;

use self::elf_file::{Contents, Defined, RODATA, TEXT};
use super::Program;
use super::elf::{Functions, Image, Names};
use super::survey::Survey;
pub use crate::arch::testing::Asm::{self, *};
pub use crate::arch::testing::Register::*;
use crate::arch::testing::{DIALECTS, Dialect, Name};
use crate::base::{Addr, FuncId, OutAddr, UnitId};
use crate::ir::{Encoding, Features};

const FUNCTION_ALIGNMENT: u64 = 16;

/// The description of a program. Functions and tables are laid out in the order in which they are added.
#[derive(Default)]
pub struct Source {
    functions: Vec<Function>,
    tables: Vec<(Name, Vec<Name>)>,
    pointers: Vec<Name>,
    lacks_relocations: bool,
}

struct Function {
    name: Name,
    body: Vec<Asm>,
    has_unwind_info: bool,
}

/// The program on one target.
pub struct Built<'a> {
    pub program: Program<'a>,
    addresses: &'a BTreeMap<Name, Addr>,
}

impl Source {
    /// Adds a function as a compiler would write it, with a symbol and an FDE.
    pub fn function(mut self, name: Name, body: &[Asm]) -> Self {
        self.functions.push(Function { name, body: body.to_vec(), has_unwind_info: true });
        self
    }

    /// Adds a function that has a symbol but no FDE, as much hand-written assembly does.
    pub fn assembly(mut self, name: Name, body: &[Asm]) -> Self {
        self.functions.push(Function { name, body: body.to_vec(), has_unwind_info: false });
        self
    }

    /// Adds a table for [`Asm::JumpThroughTable`] to `.rodata`.
    pub fn table(mut self, name: Name, cases: &[Name]) -> Self {
        self.tables.push((name, cases.to_vec()));
        self
    }

    /// Adds a pointer to a function or a label to `.data`.
    pub fn pointer(mut self, to: Name) -> Self {
        self.pointers.push(to);
        self
    }

    /// Links without `--emit-relocs`.
    pub fn without_relocations(self) -> Self {
        Self { lacks_relocations: true, ..self }
    }

    /// Builds the program for each target, and runs `test` on it. Every function is surveyed as one that may move.
    pub fn check(&self, test: impl Fn(&Built<'_>)) {
        for dialect in DIALECTS {
            // The test harness shows this only if the test fails.
            eprintln!("on {}", dialect.arch.facts().name);
            let (addresses, functions) = self.lay_out(dialect);
            let file = elf_file::write(
                dialect,
                &Contents {
                    text: self.text(dialect, &addresses),
                    rodata: self.rodata(&addresses),
                    pointers: self.pointers.iter().map(|name| addresses[name]).collect(),
                    functions,
                    has_relocations: !self.lacks_relocations,
                },
            );
            let image = &Image::parse(&file).unwrap();
            let frames = &image.frames(false).unwrap();
            let functions = &Functions::discover(image, frames);
            let names = &Names::new(image, functions);
            let survey = &Survey::take(image, frames, functions, &vec![true; functions.len()]);
            let program = Program { arch: image.arch, image, frames, functions, names, survey };
            test(&Built { program, addresses: &addresses });
        }
    }

    /// Gives every name an address.
    fn lay_out(&self, dialect: Dialect) -> (BTreeMap<Name, Addr>, Vec<Defined>) {
        let mut addresses = BTreeMap::new();
        let mut define = |name, address| assert!(addresses.insert(name, address).is_none(), "{name} is defined twice");
        let mut functions = Vec::new();
        let mut next = TEXT;
        for &Function { name, ref body, has_unwind_info } in &self.functions {
            let start = next;
            define(name, start);
            for &asm in body {
                if let Label(name) = asm {
                    define(name, next);
                }
                next = next + (dialect.assemble)(asm).iter().map(|code| code.bytes.len() as u64).sum();
            }
            functions.push(Defined { name, range: start..next, has_unwind_info });
            next = padded(next);
        }
        next = RODATA;
        for (name, cases) in &self.tables {
            define(name, next);
            next = next + 4 * cases.len() as u64;
        }
        (addresses, functions)
    }

    fn text(&self, dialect: Dialect, addresses: &BTreeMap<Name, Addr>) -> Vec<u8> {
        let mut text = Vec::new();
        for function in &self.functions {
            for code in function.body.iter().copied().flat_map(dialect.assemble) {
                let Some((kind, name)) = code.link else {
                    text.extend(code.bytes);
                    continue;
                };
                let encoding = Encoding {
                    kind,
                    template: &code.bytes,
                    site: OutAddr(TEXT.0 + text.len() as u64),
                    target: OutAddr(addresses.get(name).unwrap_or_else(|| panic!("{name} is not defined")).0),
                    at_least: code.bytes.len() as u8,
                    scratch: None,
                    features: Features::default(),
                };
                let encoded = dialect.arch.encode(&encoding).unwrap();
                assert_eq!(encoded.bytes().len(), code.bytes.len(), "{name} is too far away");
                text.extend(encoded.bytes());
            }
            let end = padded(TEXT + text.len() as u64);
            text.resize((end - TEXT) as usize, dialect.arch.facts().filler);
        }
        text
    }

    fn rodata(&self, addresses: &BTreeMap<Name, Addr>) -> Vec<u8> {
        let mut rodata = Vec::new();
        for (table, cases) in &self.tables {
            for case in cases {
                rodata.extend((addresses[case].from(addresses[table]) as i32).to_le_bytes());
            }
        }
        rodata
    }
}

/// Where the next function starts. There is always some padding before it, so that whether one function's end is the
/// next one's entry does not depend on the sizes of a target's instructions.
fn padded(end: Addr) -> Addr {
    (end + 1).align_up(FUNCTION_ALIGNMENT)
}

impl Built<'_> {
    pub fn address(&self, name: Name) -> Addr {
        self.addresses[name]
    }

    /// The name of the function, label or table at an address.
    pub fn name(&self, address: Addr) -> Name {
        let found = self.addresses.iter().find(|&(_, &at)| at == address);
        found.unwrap_or_else(|| panic!("nothing is named at {address}")).0
    }

    /// The function that holds a name.
    pub fn function(&self, name: Name) -> FuncId {
        self.program.functions.around(self.address(name)).unwrap()
    }

    /// The unit that holds a name.
    pub fn unit(&self, name: Name) -> UnitId {
        self.program.survey.units.of(self.function(name))
    }
}
