//! Reads x86-64 instructions for the verifier, from the text that capstone prints for them.

use capstone::prelude::*;
use smallvec::SmallVec;

use crate::arch::verify::{
    Capabilities, Comparison, Displacements, Guard, Line, Lookup, Op, PltBypass, Reader, Shape, ShortForms, Step,
    Whereabouts, number,
};
use crate::base::Addr;

/// The condition codes, in pairs of opposites.
const CONDITIONS: [&str; 16] =
    ["jo", "jno", "jb", "jae", "je", "jne", "jbe", "ja", "js", "jns", "jp", "jnp", "jl", "jge", "jle", "jg"];
const PREFIXES: [&str; 7] = ["bnd", "notrack", "rep", "repz", "repe", "repne", "lock"];

pub struct Text;

impl Reader for Text {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            displacements: Some(&Text),
            veneers: None,
            widened_tables: None,
            plt_bypass: Some(&Text),
            short_forms: Some(&Text),
        }
    }

    fn capstone(&self) -> CsResult<Capstone> {
        Capstone::new().x86().mode(arch::x86::ArchMode::Mode64).syntax(arch::x86::ArchSyntax::Intel).build()
    }

    fn vendor(&self) -> gimli::Vendor {
        gimli::Vendor::Default
    }

    fn filler(&self) -> u8 {
        0xcc
    }

    fn step(&self, line: &Line, bytes: &[u8]) -> Option<Step> {
        let (step, words) = (Step::plain(line.len), operation(line));
        if let [name, target] = words[..]
            && let Some(distance) = number(target).map(|target| Addr(target as u64).from(line.address))
        {
            let step = Step { has_effect: !name.starts_with('j'), ..step };
            let branch = |negated, shape: &[&str]| Some(step.reaching(Op::Branch { negated }, distance, shape));
            match (name, CONDITIONS.iter().position(|&it| it == name)) {
                (_, Some(index)) => return branch(index % 2 == 1, &[CONDITIONS[index & !1]]),
                ("jmp", _) => return Some(step.reaching(Op::Jump, distance, &[])),
                ("call", _) => return Some(step.reaching(Op::Call, distance, &[])),
                ("jrcxz" | "jecxz" | "xbegin", _) => return branch(false, &[name]),
                ("loop" | "loope" | "loopne", _) => {
                    return branch(false, &[name, if bytes[0] == 0x67 { "ecx" } else { "rcx" }]);
                }
                _ => {}
            }
        }
        let step = match *words.first()? {
            // Capstone also prints the hints that it does not know as no-ops.
            "nop" if bytes.ends_with(&[0x90]) || bytes.windows(2).any(|it| it == [0x0f, 0x1f]) => {
                return Some(step.doing(Op::Nop));
            }
            "endbr64" | "endbr32" => step.doing(Op::Pad),
            // Capstone leaves out the operands of these traps, and so gives a wrong length. Sanitizers put the reason
            // for a trap there.
            "ud0" | "ud1" | "ud2b" => return None,
            "jmp" | "ljmp" | "hlt" | "ud2" => step.stopping(),
            name if ["ret", "iret", "sysret", "sysexit"].iter().any(|it| name.starts_with(it)) => step.stopping(),
            _ => step,
        };
        let Some(base) = words.iter().position(|&word| word == "rip" || word == "eip") else { return Some(step) };
        let displacement = displacement(&words[base + 1..]).unwrap_or(0);
        let is_field = |it: &[u8]| it[0] & 0xc7 == 5 && it[1..] == (displacement as i32).to_le_bytes();
        let field = bytes.get(1..)?.windows(5).position(is_field)? as u8 + 2;
        let op = if words[0] == "lea" { Op::Address } else { Op::Memory };
        Some(Step { field: Some(field), ..step.reaching(op, displacement.wrapping_add(line.len.into()), &[]) })
    }

    /// Works out the length of what capstone cannot decode: many vector instructions, whose formats are regular, and
    /// `ud0` and `ud1`.
    fn unknown(&self, bytes: &[u8]) -> Option<Step> {
        const TRAP: u8 = u8::MAX;
        let (map, opcode_at) = match *bytes {
            [0xc5, ..] => (1, 2),
            [0xc4, second, ..] => (second & 0x1f, 3),
            [0x62, second, ..] => (second & 7, 4),
            [0x0f, 0xb9 | 0xff, ..] => (TRAP, 1),
            [0x40..=0x4f | 0x66 | 0x67, 0x0f, 0xb9 | 0xff, ..] => (TRAP, 2),
            _ => return None,
        };
        let (opcode, modrm, rest) = (*bytes.get(opcode_at)?, *bytes.get(opcode_at + 1)?, opcode_at + 2);
        let has_sib = modrm < 0xc0 && modrm & 7 == 4;
        let base = if has_sib { *bytes.get(rest)? } else { modrm } & 7;
        let displacement = [if base == 5 { 4 } else { 0 }, 1, 4, 0][usize::from(modrm >> 6)];
        let has_immediate = map == 3 || (map == 1 && matches!(opcode, 0x70..=0x73 | 0xc2 | 0xc4..=0xc6));
        let len = rest + usize::from(has_sib) + displacement + usize::from(has_immediate);
        let (step, bytes) = (Step { stops: map == TRAP, ..Step::plain(len as u8) }, bytes.get(..len)?);
        if modrm & 0xc7 != 5 {
            return Some(step);
        }
        let distance = i64::from(i32::from_le_bytes(*bytes[rest..].first_chunk()?)) + len as i64;
        Some(Step { field: Some(rest as u8), ..step.reaching(Op::Memory, distance, &[]) })
    }

    /// Only the load's displacement changes. A `cmp` and a `jae` may come first.
    fn lookup(&self, old: &Line, new: &[Line]) -> Option<Lookup> {
        let before = old.words();
        let (operation, old_displacement) = without_displacement(&before);
        let (guard, load) = match (&new.first()?.words()[..], new) {
            (&["cmp", index, limit], [_, leave, load, ..]) => {
                let ["jae", fallback] = leave.words()[..] else { return None };
                let scale = operation.iter().rev().find_map(|word| match word.strip_prefix(index)? {
                    "" => Some(1),
                    scaled => number(scaled.strip_prefix('*')?),
                });
                let bytes = number(limit)?.checked_mul(scale?)? as u64;
                (Some(Guard { bytes, fallback: Addr(number(fallback)? as u64) }), load)
            }
            _ => (None, &new[0]),
        };
        let after = load.words();
        let (new_operation, new_displacement) = without_displacement(&after);
        let width = [("dword", 4), ("qword", 8)].into_iter().find(|(name, _)| operation.contains(name))?.1;
        (operation == new_operation).then(|| Lookup {
            end: load.end(),
            copy: Whereabouts::After(new_displacement.wrapping_sub(old_displacement) as u64),
            width,
            is_signed: operation.contains(&"movsxd"),
            widened: None,
            guard,
            originals: Vec::from_iter((old_displacement != 0).then_some(Addr(old_displacement as u64))),
        })
    }

    fn sees_call(&self, line: &Line) -> bool {
        const IMPLICIT: [&str; 9] = ["push", "pop", "call", "lcall", "ret", "iret", "enter", "leave", "rdssp"];
        let words = operation(line);
        let is_implicit = |name: &&str| *name != "popcnt" && IMPLICIT.iter().any(|it| name.starts_with(it));
        words.first().is_none_or(is_implicit) || words.iter().any(|word| ["rsp", "esp", "sp", "spl"].contains(word))
    }

    fn returns_from(&self, _: &Step, line: &Line) -> bool {
        operation(line)[..] == ["ret"]
    }

    fn comparison(&self, old: &Line, new: &[Line]) -> Option<Comparison> {
        let [load, compare, branch, ..] = new else { return None };
        let (before, load_words, compare_words) = (operation(old), load.words(), compare.words());
        let ([name @ ("call" | "jmp"), target @ ..], ["lea", scratch, value @ ..], ["cmp", compared @ .., with]) =
            (&before[..], &load_words[..], &compare_words[..])
        else {
            return None;
        };
        let [test @ ("je" | "jne"), to] = branch.words()[..] else { return None };
        let (["rip"], Some(value)) = operand(load, value) else { return None };
        let is_spared = target.iter().all(|word| !word.starts_with(scratch)) && scratch.starts_with('r');
        let link = (*name == "call").then(|| Shape::of(&[]));
        (is_spared && with == scratch && operand(old, target) == operand(compare, compared)).then_some(Comparison::new(
            value,
            branch,
            Addr(number(to)? as u64),
            test == "je",
            link,
        ))
    }
}

impl Displacements for Text {
    fn displacement(&self, window: u128) -> Option<(u128, i64)> {
        let shift = match window.to_le_bytes() {
            [0xe8 | 0xe9, ..] => 8,
            [0x0f, 0x80..=0x8f, ..] => 16,
            [0x48 | 0x4c, 0x8b | 0x8d, modrm, ..] if modrm & 0xc7 == 5 => 24,
            _ => return None,
        };
        Some((window & !(0xffff_ffff << shift), ((window >> shift) as i32).into()))
    }
}

impl ShortForms for Text {
    fn is_same_operation(&self, old: &Line, new: &Line) -> bool {
        match (&old.words()[..], &new.words()[..]) {
            (before, after) if before == after => true,
            // Writing a 32-bit register clears its upper half.
            (&["mov" | "movabs", wide, before], &["mov", narrow, after]) => {
                let is_low_half = wide.strip_prefix('r').is_some_and(|name| {
                    narrow.strip_prefix('e') == Some(name) || narrow.strip_suffix('d') == Some(wide)
                });
                is_low_half && number(after).is_some_and(|value| number(before) == Some((value as u32).into()))
            }
            _ => false,
        }
    }
}

impl PltBypass for Text {
    fn calls_for_jump(&self, jump: &Line, call: &Line) -> bool {
        let (before, after) = (operation(jump), operation(call));
        matches!((&before[..], &after[..]), (["jmp", old @ ..], ["call", new @ ..]) if operand(jump, old) == operand(call, new))
    }
}

fn displacement(words: &[&str]) -> Option<i64> {
    match *words {
        ["+", value, ..] => number(value),
        ["-", value, ..] => number(value).map(i64::wrapping_neg),
        _ => None,
    }
}

fn without_displacement<'a>(words: &'a [&'a str]) -> (&'a [&'a str], i64) {
    let (operation, last) = words.split_at(words.len().saturating_sub(2));
    displacement(last).map_or((words, 0), |displacement| (operation, displacement))
}

/// The mnemonic and the operands, without prefixes.
fn operation(line: &Line) -> SmallVec<[&str; 8]> {
    let mut words = line.words();
    words.drain(..words.iter().position(|word| !PREFIXES.contains(word)).unwrap_or(0));
    words
}

/// An operand's words, with its value in place of a pc-relative displacement.
fn operand<'a>(line: &Line, words: &'a [&'a str]) -> (&'a [&'a str], Option<Addr>) {
    match without_displacement(words) {
        (rest @ [.., "rip"], displacement) => (rest, Some(line.end().offset(displacement))),
        _ => (words, None),
    }
}
