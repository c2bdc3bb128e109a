//! What one architecture demands beyond behaving the same, including rules that qemu does not enforce.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

use crate::harness::{Case, OPTIMIZE, Profile, Program, assert_matches, with_program};

/// What [`Program::check_whole_cycle`] leaves.
const OUTPUTS: [&str; 3] = ["instrumented", "optimized", "reversed"];

fn hex(digits: &str) -> u64 {
    u64::from_str_radix(digits.trim_start_matches("0x"), 16).unwrap()
}

struct Instruction {
    mnemonic: String,
    target: Option<u64>,
}

/// The instructions in a file's `.text`, which in an output is the new code.
fn disassemble(program: &Program, file: &str) -> BTreeMap<u64, Instruction> {
    let listing = program.shell(&format!("${{CROSS}}objdump -d -j .text -j .text.cold --no-show-raw-insn {file}"));
    let line = Regex::new(r"(?m)^ *([0-9a-f]+):\t(\S+)(?:.*\b([0-9a-f]+) <)?").unwrap();
    let instructions = line.captures_iter(&listing.stdout).map(|parts| {
        let target = parts.get(3).map(|target| hex(target.as_str()));
        (hex(&parts[1]), Instruction { mnemonic: parts[2].into(), target })
    });
    instructions.collect()
}

fn addresses_of(code: &BTreeMap<u64, Instruction>, mnemonic: &Regex) -> Vec<u64> {
    let found: Vec<_> = code.iter().filter(|(_, insn)| mnemonic.is_match(&insn.mnemonic)).map(|(&at, _)| at).collect();
    assert!(!found.is_empty(), "no instruction matches /{mnemonic}/");
    found
}

#[test]
fn aarch64_exclusive_windows_touch_no_memory() {
    let [load, store, leaves, memory, branch] =
        ["^lda?x[rp]", "^stl?x[rp]", "^(clrex|ret|br|udf)$", "^(ld|st|cas|swp|prfm|svc|blr?$)", r"^(b$|b\.|[ct]bn?z)"]
            .map(|pattern| Regex::new(pattern).unwrap());
    with_program("aarch64_exclusive_loop", |program| {
        program.check_whole_cycle();
        for file in OUTPUTS {
            let code = disassemble(program, file);
            for start in addresses_of(&code, &load) {
                let (mut seen, mut paths) = (BTreeSet::new(), vec![(start + 4, None)]);
                while let Some((at, culprit)) = paths.pop() {
                    let Some(Instruction { mnemonic, target }) = code.get(&at) else { continue };
                    if store.is_match(mnemonic) {
                        assert_eq!(culprit, None, "{file}: inside the window that opens at {start:#x}");
                    } else if seen.insert((at, culprit)) && !load.is_match(mnemonic) && !leaves.is_match(mnemonic) {
                        let culprit = culprit.or(memory.is_match(mnemonic).then_some(mnemonic));
                        paths.extend(branch.is_match(mnemonic).then(|| (target.unwrap(), culprit)));
                        paths.extend((mnemonic != "b").then_some((at + 4, culprit)));
                    }
                }
            }
        }
    });
}

#[test]
fn riscv_reservation_loops_stay_short_and_straight() {
    let load = Regex::new(r"^lr\.").unwrap();
    let forbidden = Regex::new(r"^(f?[ls][bhwd]u?$|amo|lr\.|jalr?$|jr$|ret$|fence|ecall)").unwrap();
    with_program("riscv_lr_sc", |program| {
        program.check_whole_cycle();
        for file in OUTPUTS {
            let code = disassemble(program, file);
            for start in addresses_of(&code, &load) {
                let mut stored = false;
                let retries = code.range(start + 1..).take(15).any(|(_, Instruction { mnemonic, target })| {
                    assert!(!forbidden.is_match(mnemonic), "{file}: {mnemonic} inside the loop at {start:#x}");
                    stored |= mnemonic.starts_with("sc.");
                    stored && *target == Some(start)
                });
                assert!(retries, "{file}: the lr at {start:#x} has no sc and retry within 16 instructions");
            }
        }
    });
}

#[test]
fn aarch64_outputs_load_with_64k_pages() {
    const PAGE: u64 = 1 << 16;
    with_program("aarch64_64k_pages", |program| {
        program.check_whole_cycle();
        for file in OUTPUTS {
            let headers = program.shell(&format!("readelf -lW {file} | grep -w LOAD")).stdout;
            let mut first_free_page = 0;
            for row in headers.lines().map(|line| line.split_whitespace().collect::<Vec<_>>()) {
                let [offset, address, size, alignment] = [1, 2, 5, row.len() - 1].map(|column| hex(row[column]));
                assert!(address % PAGE == offset % PAGE && alignment % PAGE == 0, "{file} is misaligned:\n{headers}");
                assert!(address / PAGE >= first_free_page, "segments of {file} share a page:\n{headers}");
                first_free_page = (address + size).div_ceil(PAGE);
            }
        }
    });
}

#[test]
fn aarch64_return_addresses_may_be_signed_with_the_b_key() {
    let mut case = Case::load("aarch64_pac_ret");
    case.flags = "-mbranch-protection=pac-ret+b-key".into();
    case.require.push("${CROSS}objdump -d prog | grep pacibsp".into());
    case.each_arch(|program| program.check_whole_cycle());
}

#[test]
fn aarch64_far_branches_arrive_at_landing_pads() {
    // With the new code out of a branch's reach, calls between it and the old code become indirect.
    let mut case = Case::load("aarch64_bti");
    case.build = vec![format!("echo 'char gap[130 << 20];' >gap.c; {} gap.c", case.build_commands().join("; "))];
    case.each_arch(|program| {
        program.check_whole_cycle();
        for function in &case.hot {
            program.rewrite("partly", &format!("{OPTIMIZE} -skip-funcs={function}"));
        }
    });
}

#[test]
fn aarch64_library_with_assembly_is_rewritten_in_place() {
    with_program("aarch64_assembly_plugin", |program| {
        for flags in ["-instrument -instrumentation-file=prof.fdata", OPTIMIZE] {
            program.shell("rm -f copy; cp original copy");
            program.rbolt(&format!("copy -o copy {flags}")).expect_success(flags);
            assert_ne!(program.elf("copy").symbol("digest"), program.elf("original").symbol("digest"));
            program.assert_behaves("copy");
        }
    });
}

#[test]
fn riscv_call_pairs_may_be_named_by_either_half() {
    with_program("riscv_call_pair_profile", |program| {
        let (profile, original) = (program.train(), program.elf("original"));
        let relocations = program.shell("readelf -rW original").stdout;
        let outputs = [("auipc", 0), ("jalr", 4)].map(|(half, skip)| {
            let renamed = profile.records.clone().into_iter().map(|((mut from, to), count)| {
                let is_call = |(caller, callee, _): &&(String, String, u64)| from.is_in(caller) && to.is_in(callee);
                if let Some((caller, callee, _)) = program.case.calls.iter().find(is_call) {
                    let call = Regex::new(&format!(r"(?m)^(\w+) .* R_RISCV_CALL.* {callee} \+ 0$")).unwrap();
                    from.offset = hex(&call.captures(&relocations).unwrap()[1]) - original.symbol(caller).start + skip;
                }
                ((from, to), count)
            });
            program.write("prof.fdata", Profile { records: renamed.collect() }.to_string());
            let output = program.rewrite("optimized", OPTIMIZE);
            assert!(!output.log.stderr.contains("stale"), "named by {half}: {}", output.log);
            output.elf.bytes
        });
        assert!(outputs[0] == outputs[1], "the two names gave different outputs");
    });
}

#[test]
fn clang_switch_tables_need_no_bounds_check() {
    let case = Case::load("switch_without_default").built_by("$CLANG -O2 -fuse-ld=lld $MAIN -o prog -Wl,--emit-relocs");
    case.each_arch(|program| program.check_whole_cycle());
}

#[test]
fn probes_follow_their_code() {
    with_program("usdt_probes", |program| {
        program.train();
        let optimized = program.rewrite("optimized", OPTIMIZE).elf;
        let code = disassemble(program, "optimized");
        let notes = program.shell(r"readelf -n optimized | sed -n 's/.*Location: \(0x[0-9a-f]*\),.*/\1/p'").stdout;
        let probes: Vec<u64> = notes.lines().map(hex).collect();
        for fragment in ["serve", "serve.cold.0"] {
            let inside: Vec<_> = probes.iter().filter(|at| optimized.symbol(fragment).contains(at)).collect();
            assert_eq!(inside.len(), 1, "{fragment}: {notes}");
            assert_matches(&code[inside[0]].mnemonic, "^nop$");
        }
    });
}
