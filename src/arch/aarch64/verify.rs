//! Reads AArch64 instructions for the verifier, from the text that capstone prints for them.

use capstone::prelude::*;

use crate::arch::verify::{
    Capabilities, Comparison, Displacements, Guard, Line, Lookup, Op, PltBypass, Reader, Shape, Step, Veneers,
    Whereabouts, WidenedTables, number,
};
use crate::base::Addr;

/// The condition codes, in pairs of opposites.
const CONDITIONS: [&str; 14] = ["eq", "ne", "hs", "lo", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le"];

pub struct Text;

impl Reader for Text {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            displacements: Some(&Text),
            veneers: Some(&Text),
            widened_tables: Some(&Text),
            plt_bypass: Some(&Text),
            short_forms: None,
        }
    }

    fn capstone(&self) -> CsResult<Capstone> {
        Capstone::new().arm64().mode(arch::arm64::ArchMode::Arm).build()
    }

    fn vendor(&self) -> gimli::Vendor {
        gimli::Vendor::AArch64
    }

    fn filler(&self) -> u8 {
        0
    }

    fn step(&self, line: &Line, _: &[u8]) -> Option<Step> {
        let step = Step::plain(4);
        let reaching = |op, target, shape: &[&str]| Some(step.reaching(op, address(target)?.from(line.address), shape));
        let branch = |negated| Op::Branch { negated };
        let is_literal = || !line.text.contains('[');
        Some(match line.words()[..] {
            ["nop"] => step.doing(Op::Nop),
            ["prfm", ..] if is_literal() => step.doing(Op::Nop),
            ["bti", ..] => step.doing(Op::Pad),
            ["b" | "b.al" | "b.nv" | "bc.al" | "bc.nv", target] => reaching(Op::Jump, target, &[])?,
            ["bl", target] => reaching(Op::Call, target, &["x30"])?,
            [name, target] if name.starts_with("b.") || name.starts_with("bc.") => {
                let index = CONDITIONS.iter().position(|it| name.ends_with(it))?;
                reaching(branch(index % 2 == 1), target, &[CONDITIONS[index & !1]])?
            }
            [name @ ("cbz" | "cbnz"), value, target] => reaching(branch(name == "cbnz"), target, &[value])?,
            [name @ ("tbz" | "tbnz"), value, bit, target] => reaching(branch(name == "tbnz"), target, &[value, bit])?,
            ["adrp", to, target] => reaching(Op::Upper { is_page: true }, target, &[to])?,
            ["adr", to, target] if is_literal() => reaching(Op::Address, target, &[to])?,
            [name @ ("ldr" | "ldrsw"), to, target] if is_literal() => reaching(Op::Memory, target, &[name, to])?,
            [name @ ("ldr" | "ldrsw"), to, base] => step.completing(Op::Memory, base, 0, &[name, to]),
            // A PLT entry's load of its slot.
            ["ldr", "x17", "x16", low] if line.text.ends_with(']') => {
                number(low).map_or(step, |low| step.completing(Op::Memory, "x16", low, &["ldr", "x17"]))
            }
            ["add", to, from, low] if to == from => {
                number(low).map_or(step, |low| step.completing(Op::Address, from, low, &[to]))
            }
            ["br" | "ret", base] => step.stopping().completing(Op::Jump, base, 0, &[]),
            ["blr", base] => step.completing(Op::Call, base, 0, &["x30"]),
            ["ret" | "retaa" | "retab" | "braa" | "brab" | "braaz" | "brabz" | "udf", ..] => step.stopping(),
            _ => step,
        })
    }

    fn unknown(&self, bytes: &[u8]) -> Option<Step> {
        let is_trap = u32::from_le_bytes(*bytes.first_chunk()?) <= 0xffff;
        Some(Step { stops: is_trap, ..Step::plain(4) })
    }

    /// The new code puts the address of the table's copy in a spare register. If that register held the original
    /// table's address, it gets that back after the load.
    fn lookup(&self, old: &Line, mut new: &[Line]) -> Option<Lookup> {
        let before = old.words();
        let [name, to, base, offset, ref extension @ ..] = before[..] else { return None };
        let width = match name {
            "ldrb" | "ldrsb" => 1,
            "ldrh" | "ldrsh" => 2,
            "ldrsw" => 4,
            "ldr" => 4 << u8::from(to.starts_with('x')),
            _ => return None,
        };
        let mut originals = Vec::new();
        let guarded = guard(&mut new, &mut originals);
        let (spare, copy) = take_address(&mut new)?;
        let (load, mut rest) = new.split_first()?;
        let after = load.words();
        let [new_name, new_to, new_base, index, ref new_extension @ ..] = after[..] else { return None };

        let shift = extension.get(1).map_or(Some(0), |shift| number(shift))?;
        let is_same_load = if width < 4 {
            let scaled = [*extension.first().unwrap_or(&"lsl"), "2"];
            (new_name, new_to, new_extension) == ("ldrsw", &*wide(to), &scaled[..]) && 1 << shift == width
        } else {
            (new_name, new_to, new_extension) == (name, to, extension)
        };
        let is_same_index = index == offset || (index == base && extension.is_empty());
        let guard = match guarded {
            Some((register, limit, fallback)) if register == index => Some(Guard { bytes: limit << shift, fallback }),
            Some(_) => return None,
            None => None,
        };
        let mut end = load.end();
        if let [_, add, ..] = rest
            && let Some((register, original)) = take_address(&mut rest)
        {
            (register == spare).then(|| originals.push(original))?;
            end = add.end();
        }
        (is_same_load && is_same_index && new_base == spare && wide(index) != spare).then(|| Lookup {
            end,
            copy: Whereabouts::At(copy),
            width,
            is_signed: name.starts_with("ldrs"),
            widened: (width < 4).then(|| wide(to)),
            guard,
            originals,
        })
    }

    fn sees_call(&self, line: &Line) -> bool {
        match line.words()[..] {
            // These sign or authenticate x17, with x16.
            ["hint", "8" | "0xa" | "0xc" | "0xe"] | ["pacia1716" | "pacib1716" | "autia1716" | "autib1716"] => false,
            [name, ..] if ["hint", "pac", "aut", "xpac", "ret", "bl"].iter().any(|it| name.starts_with(it)) => true,
            ref words => {
                words.iter().any(|word| ["sp", "wsp", "x30", "w30", "lr"].contains(&word.trim_end_matches('!')))
            }
        }
    }

    fn returns_from(&self, call: &Step, line: &Line) -> bool {
        line.words()[..] == ["ret"] && call.shape == Shape::of(&["x30"])
    }

    fn comparison(&self, old: &Line, mut new: &[Line]) -> Option<Comparison> {
        let [name @ ("br" | "blr"), target] = old.words()[..] else { return None };
        let (scratch, value) = take_address(&mut new)?;
        let [subtract, branch, ..] = new else { return None };
        let [test @ ("cbz" | "cbnz"), tested, to] = branch.words()[..] else { return None };
        let link = (name == "blr").then(|| Shape::of(&["x30"]));
        (subtract.words()[..] == ["sub", &scratch, &scratch, target] && tested == scratch && scratch != target)
            .then_some(Comparison::new(value, branch, address(to)?, test == "cbz", link))
    }
}

impl Displacements for Text {
    fn displacement(&self, window: u128) -> Option<(u128, i64)> {
        let word = window as u32;
        let signed = |low: u32, bits: u32| i64::from((word << (32 - low - bits)) as i32 >> (32 - bits));
        let (field, displacement) = match word >> 24 {
            0x14..=0x17 | 0x94..=0x97 => (0x03ff_ffff, 4 * signed(0, 26)),
            0x34 | 0x35 | 0x54 | 0xb4 | 0xb5 => (0x00ff_ffe0, 4 * signed(5, 19)),
            0x36 | 0x37 | 0xb6 | 0xb7 => (0x0007_ffe0, 4 * signed(5, 14)),
            0x90 | 0xb0 | 0xd0 | 0xf0 => (0x60ff_ffe0, (4 * signed(5, 19) + i64::from(word >> 29 & 3)) << 12),
            _ => return None,
        };
        Some((window & !field, displacement))
    }
}

impl Veneers for Text {
    fn may_start_veneer(&self, step: &Step) -> bool {
        step.op == Op::Memory && step.shape == Shape::of(&["ldr", "x16"])
    }

    fn veneer(&self, lines: &[Line], word: &dyn Fn(Addr) -> Option<u64>) -> Option<Addr> {
        let ["ldr", "x16", literal] = lines.first()?.words()[..] else { return None };
        let (value, says) =
            (word(address(literal)?)?, |index: usize, text| lines.get(index).is_some_and(|line| line.text == text));
        match lines.get(1)?.words()[..] {
            ["br", "x16"] if value != 0 => Some(Addr(value)),
            ["adr", "x17", base] if says(2, "add x16, x16, x17") && says(3, "br x16") => Some(address(base)? + value),
            _ => None,
        }
    }
}

impl WidenedTables for Text {
    fn widened_sum(&self, lookup: &Lookup, old: &Line, new: &Line) -> Option<(u8, bool)> {
        let (before, after) = (old.words(), new.words());
        let ["add", to, anchor, entry, ref extension @ ..] = before[..] else { return None };
        let (entry, shift) = (wide(entry), *extension.get(1).unwrap_or(&"0"));
        let sum = ["add", to, anchor, &entry, "lsl", shift];
        let is_same = after[..] == sum[..if shift == "0" { 4 } else { 6 }] && lookup.widened.as_ref() == Some(&entry);
        let is_signed = match (extension.first(), lookup.width) {
            (Some(&"sxtb"), 1) | (Some(&"sxth"), 2) => true,
            (Some(&"uxtb"), 1) | (Some(&"uxth"), 2) => false,
            _ => lookup.is_signed,
        };
        is_same.then_some((number(shift)? as u8, is_signed))
    }
}

impl PltBypass for Text {
    fn calls_for_jump(&self, jump: &Line, call: &Line) -> bool {
        matches!((&jump.words()[..], &call.words()[..]), (["br", old], ["blr", new]) if old == new)
    }
}

fn address(word: &str) -> Option<Addr> {
    number(word).map(|value| Addr(value as u64))
}

fn wide(register: &str) -> String {
    register.replacen('w', "x", 1)
}

/// Consumes an `adrp` and its `add`.
fn take_address(lines: &mut &[Line]) -> Option<(String, Addr)> {
    let [upper, lower, rest @ ..] = *lines else { return None };
    let (upper, lower) = (upper.words(), lower.words());
    let (&["adrp", register, page], &["add", to, from, low]) = (&upper[..], &lower[..]) else { return None };
    let value = address(page).filter(|_| [to, from] == [register; 2])?.offset(number(low)?);
    *lines = rest;
    Some((register.into(), value))
}

/// Consumes a guard, and gives the register that it tests, its limit and where it goes on failure.
fn guard(lines: &mut &[Line], originals: &mut Vec<Addr>) -> Option<(String, u64, Addr)> {
    let [first, second, test, rest @ ..] = *lines else { return None };
    let (first, second, mut rest) = (first.words(), second.words(), rest);
    let ["tbnz", spare, "0x3f", in_range] = test.words()[..] else { return None };
    let (index, limit) = match (&first[..], &second[..]) {
        (&["mov", to, index], &["sub", a, b, limit]) if to.starts_with('w') && [&*wide(to), a, b] == [spare; 3] => {
            (index, limit)
        }
        (&["sub", a, index, limit], &["bic", b, c, again]) if [a, b, c] == [spare; 3] && again == index => {
            (index, limit)
        }
        _ => return None,
    };
    if let Some((_, original)) = take_address(&mut { rest }).filter(|(register, _)| register == spare) {
        // A far jump starts with the same two instructions.
        if !matches!(rest.get(2)?.words()[..], ["br" | "ret", _]) {
            originals.push(original);
            rest = &rest[2..];
        }
    }
    let guard = (index.into(), number(limit)? as u64, rest.first()?.address);
    *lines = &rest[rest.iter().position(|line| Some(line.address) == address(in_range))?..];
    Some(guard)
}
