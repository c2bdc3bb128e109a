//! `.sframe` says of every address what `.eh_frame` says.

use std::collections::BTreeMap;
use std::ops::Range;

use fastrand::Rng;

use crate::debug_info::{NATIVE, with_build};
use crate::harness::{Arch, OPTIMIZE, Program, assert_matches};

/// A function's range, and for each address at which a row starts, the CFA and where the frame pointer is saved.
type Described = (Range<u64>, BTreeMap<u64, [String; 2]>);

fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x").trim_end_matches(','), 16).ok()
}

fn sframe(program: &Program, file: &str) -> Vec<Described> {
    let mut functions = Vec::<Described>::new();
    for line in program.shell(&format!("${{CROSS}}readelf --sframe {file}")).stdout.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["func", "idx", _, "pc", "=", start, "size", "=", size, ..] => {
                let start = hexadecimal(start).unwrap();
                functions.push((start..start + size.parse::<u64>().unwrap(), BTreeMap::new()));
            }
            [at, cfa, frame, ..] if at.len() == 16 && hexadecimal(at).is_some() => {
                functions.last_mut().unwrap().1.insert(hexadecimal(at).unwrap(), [cfa.into(), frame.into()]);
            }
            _ => {}
        }
    }
    functions
}

/// The rows of all FDEs that have any, in the words of `.sframe`.
fn eh_frame(program: &Program, file: &str) -> BTreeMap<u64, [String; 2]> {
    let (mut rows, mut column) = (BTreeMap::new(), None);
    for line in program.shell(&format!("${{CROSS}}readelf -wF {file}")).stdout.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        if words.first() == Some(&"LOC") {
            column = words.iter().position(|&name| name == "rbp" || name == "x29");
        } else if let [at, cfa, ..] = words[..]
            && let Some(at) = hexadecimal(at).filter(|_| at.len() == 16)
        {
            let cfa = cfa.replace("rsp", "sp").replace("rbp", "fp").replace("x29", "fp");
            rows.insert(at, [cfa, column.map_or("u", |column| words[column]).into()]);
        }
    }
    rows
}

#[test]
fn moved_code_gets_entries_that_agree_with_eh_frame() {
    for frames in ["-fomit-frame-pointer", "-fno-omit-frame-pointer"] {
        with_build(&[Arch::X86_64, Arch::AArch64], &format!("$CXX -Wa,--gsframe {frames}"), "", |program| {
            program.train_with("");
            let old_starts: Vec<_> = sframe(program, "original").into_iter().map(|it| it.0).collect();
            for flags in [OPTIMIZE, "-lite=0 -reorder-blocks=reverse", "-lite=0 -use-old-text", "-instrument"] {
                let output = program.rewrite("output", flags);
                assert!(!output.log.stderr.contains("sframe"), "{}", output.log);
                let (functions, expected) = (sframe(program, "output"), eh_frame(program, "output"));
                assert!(functions.is_sorted_by(|a, b| a.0.end <= b.0.start), "{flags}: {functions:x?}");
                for name in ["process", "main", "here", "process.cold.0"] {
                    let Some(code) = output.elf.find_symbol(name) else { continue };
                    let found = functions.iter().find(|it| it.0.contains(&code.start));
                    let (range, rows) = found.unwrap_or_else(|| panic!("{flags}: {name} has no entry"));
                    assert!(code.end <= range.end && !old_starts.contains(range));
                    assert!(name != "process" || rows.len() > 1);
                    for (at, row) in expected.range(range.clone()) {
                        assert_eq!(rows.range(..=at).next_back().unwrap().1, row, "{flags}: {name} at {at:#x}");
                    }
                }
                let header = format!(r"GNU_SFRAME +\w+ 0x0*{:x} ", output.elf.section(".sframe").start);
                assert_matches(&program.shell("readelf -lW output").stdout, &header);
            }
        });
    }
}

#[test]
fn a_damaged_table_gets_a_warning() {
    with_build(NATIVE, "$CXX -Wa,--gsframe", "", |program| {
        let mut original = program.elf("original");
        let start = original.section_header(".sframe").sh_offset.get(object::LittleEndian) as usize;
        let (size, mut rng) = (original.section_bytes(".sframe").len(), Rng::with_seed(18));
        let rewrite = |changes: &[(usize, u8)]| {
            let mut bytes = original.bytes.clone();
            changes.iter().for_each(|&(at, byte)| bytes[start + at] = byte);
            program.write("damaged", bytes);
            program.rbolt("damaged -o output -lite=0 -verify").expect_success(&format!("rbolt after {changes:?}"))
        };
        assert_matches(&rewrite(&[(2, 9)]).stderr, "only the old code for .sframe: it has version 9");
        for _ in 0..200 {
            rewrite(&[(); 2].map(|()| (rng.usize(..size), [0, 0xff, rng.u8(..)][rng.usize(..3)])));
        }
    });
}
