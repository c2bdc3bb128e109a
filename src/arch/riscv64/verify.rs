//! Reads RISC-V instructions for the verifier, from the text that capstone prints for them.

use capstone::prelude::*;
use smallvec::SmallVec;

use crate::arch::verify::{
    Capabilities, Comparison, Guard, Line, Lookup, Op, Reader, Shape, Step, Whereabouts, number,
};
use crate::base::Addr;

pub struct Text;

impl Reader for Text {
    fn capabilities(&self) -> Capabilities {
        Capabilities { displacements: None, veneers: None, widened_tables: None, plt_bypass: None, short_forms: None }
    }

    fn capstone(&self) -> CsResult<Capstone> {
        let compressed = [arch::riscv::ArchExtraMode::RiscVC];
        Capstone::new().riscv().mode(arch::riscv::ArchMode::RiscV64).extra_mode(compressed.into_iter()).build()
    }

    fn vendor(&self) -> gimli::Vendor {
        gimli::Vendor::Default
    }

    fn filler(&self) -> u8 {
        0
    }

    fn step(&self, line: &Line, _: &[u8]) -> Option<Step> {
        let (step, words) = (Step::plain(line.len), words(line));
        let (&name, operands) = words.split_first()?;
        let registers: SmallVec<[_; 3]> = operands.iter().copied().filter(|word| number(word).is_none()).collect();
        let immediate = operands.iter().find_map(|word| number(word)).unwrap_or(0);
        let branch = |test: &str, left, right| {
            let (test, negated) = match test {
                "bne" => ("beq", true),
                "bge" => ("blt", true),
                "bgeu" => ("bltu", true),
                test => (test, false),
            };
            step.reaching(Op::Branch { negated }, immediate, &[test, left, right])
        };
        let step = match (name, &registers[..]) {
            ("nop", []) => step.doing(Op::Nop),
            ("unimp", _) => step.stopping(),
            ("j", []) | ("jal", ["zero"]) => step.reaching(Op::Jump, immediate, &[]),
            ("jal", []) => step.reaching(Op::Call, immediate, &["ra"]),
            ("jal", &[link]) => step.reaching(Op::Call, immediate, &[link]),
            ("beq" | "bne" | "blt" | "bge" | "bltu" | "bgeu", &[left, right]) => branch(name, left, right),
            ("beqz" | "bnez" | "bltz" | "bgez", &[left]) => branch(&name[..3], left, "zero"),
            ("blez", &[right]) => branch("bge", "zero", right),
            ("bgtz", &[right]) => branch("blt", "zero", right),
            ("auipc", ["zero"]) => step.doing(Op::Pad),
            ("auipc", &[to]) => step.reaching(Op::Upper { is_page: false }, upper(immediate), &[to]),
            ("ret", []) => step.stopping().completing(Op::Jump, "ra", 0, &[]),
            ("jr", &[base]) | ("jalr", &["zero", base]) => step.stopping().completing(Op::Jump, base, immediate, &[]),
            ("jalr", &[base]) => step.completing(Op::Call, base, immediate, &["ra"]),
            ("jalr", &[link, base]) => step.completing(Op::Call, base, immediate, &[link]),
            ("addi" | "mv", &[to, from]) if to == from => step.completing(Op::Address, from, immediate, &[to]),
            ("lb" | "lbu" | "lh" | "lhu" | "lw" | "lwu" | "ld", &[to, base]) if to == base => {
                step.completing(Op::Memory, base, immediate, &[name, to])
            }
            _ => step,
        };
        // A compressed instruction's immediate is too short for the lower half of an address.
        Some(Step { completes: step.completes.filter(|_| line.len == 4), ..step })
    }

    fn unknown(&self, bytes: &[u8]) -> Option<Step> {
        match *bytes {
            [0, 0, ..] => Some(Step::plain(2).stopping()),
            [first, _, ..] if first & 3 != 3 => Some(Step::plain(2)),
            [first, _, _, _, ..] if first & 0x1f != 0x1f => Some(Step::plain(4)),
            _ => None,
        }
    }

    /// The distance to the copy is added to the entry's address in a spare register, which may have held the
    /// original's address and then gets it back.
    fn lookup(&self, old: &Line, mut new: &[Line]) -> Option<Lookup> {
        let [name @ ("lw" | "lwu" | "ld"), to, offset, base] = words(old)[..] else { return None };
        let mut originals = Vec::new();
        let guard = guard(&mut new, base, number(offset)?, &mut originals);
        let (spare, distance) = take_value(&mut new, "lui")?;
        let [sum, load, rest @ ..] = new else { return None };
        let (mut end, mut rest) = (load.end(), rest);
        if let Some((register, original)) = take_value(&mut rest, "auipc") {
            (register == spare).then(|| originals.push(original))?;
            end = end + 8;
        }
        let is_same = words(sum)[..] == ["add", spare, spare, base] && words(load)[..] == [name, to, offset, spare];
        (is_same && spare != base).then_some(Lookup {
            end,
            copy: Whereabouts::After(distance.0),
            width: if name == "ld" { 8 } else { 4 },
            is_signed: name == "lw",
            widened: None,
            guard,
            originals,
        })
    }

    fn sees_call(&self, line: &Line) -> bool {
        words(line).iter().any(|word| ["sp", "ra", "ret", "jal", "jalr"].contains(word))
    }

    fn returns_from(&self, call: &Step, line: &Line) -> bool {
        matches!(words(line)[..], ["ret"] | ["jr", "ra"]) && call.shape == Shape::of(&["ra"])
    }

    fn comparison(&self, old: &Line, mut new: &[Line]) -> Option<Comparison> {
        let [name @ ("jr" | "jalr"), target] = words(old)[..] else { return None };
        let ((scratch, value), branch) = (take_value(&mut new, "auipc")?, new.first()?);
        let [test @ ("beq" | "bne"), left, right, distance] = words(branch)[..] else { return None };
        let (to, link) = (branch.address.offset(number(distance)?), (name == "jalr").then(|| Shape::of(&["ra"])));
        ([left, right] == [scratch, target] && scratch != target)
            .then(|| Comparison::new(value, branch, to, test == "beq", link))
    }
}

/// The mnemonic and the operands. A compressed instruction is given the mnemonic of its full form.
fn words(line: &Line) -> SmallVec<[&str; 8]> {
    let mut words = line.words();
    words.iter_mut().take(1).for_each(|name| *name = name.trim_start_matches("c."));
    words
}

fn upper(immediate: i64) -> i64 {
    ((immediate << 12) as i32).into()
}

/// Consumes a `lui` or an `auipc`, and its `addi`.
fn take_value<'a>(lines: &mut &'a [Line], wanted: &str) -> Option<(&'a str, Addr)> {
    let [first, second, rest @ ..] = *lines else { return None };
    let [name, register, high] = words(first)[..] else { return None };
    let low = match words(second)[..] {
        ["addi", to, from, low] if [to, from] == [register; 2] => number(low)?,
        ["mv", to, from] if [to, from] == [register; 2] => 0,
        _ => return None,
    };
    let origin = if name == "auipc" { first.address } else { Addr(0) };
    let value = origin.offset(upper(number(high).filter(|_| name == wanted)?) + low);
    *lines = rest;
    Some((register, value))
}

/// Consumes a guard for a load from `offset` bytes after `base`.
fn guard(lines: &mut &[Line], base: &str, offset: i64, originals: &mut Vec<Addr>) -> Option<Guard> {
    let mut rest = *lines;
    let (spare, bias) = take_value(&mut rest, "auipc")?;
    let [subtract, compare, test, rest @ ..] = rest else { return None };
    let ["sltiu", to, from, limit] = words(compare)[..] else { return None };
    let ["bnez", tested, distance] = words(test)[..] else { return None };
    (words(subtract)[..] == ["sub", spare, base, spare] && [to, from, tested] == [spare; 3]).then_some(())?;
    originals.push(bias.offset(offset));
    let mut rest = rest;
    if let Some((register, original)) = take_value(&mut rest, "auipc") {
        (register == spare).then(|| originals.push(original))?;
    }
    let (guard, in_range) = (
        Guard { bytes: number(limit)? as u64, fallback: rest.first()?.address },
        test.address.offset(number(distance)?),
    );
    *lines = &rest[rest.iter().position(|line| line.address == in_range)?..];
    Some(guard)
}
