//! What each layout flag does, and what is reported about it.

use std::collections::BTreeMap;

use crate::harness::{OPTIMIZE, Outcome, Profile, Program, Rewritten, assert_matches, with_program};

/// Where the `layout` case says that its blocks are.
pub fn block_addresses(run: &Outcome) -> BTreeMap<&str, u64> {
    let lines = run.stderr.lines().map(|line| line.split_once(' ').unwrap());
    lines.map(|(block, address)| (block, address.parse().unwrap())).collect()
}

pub fn block_order(run: &Outcome) -> Vec<&str> {
    let addresses = block_addresses(run);
    let mut blocks: Vec<_> = addresses.keys().copied().collect();
    blocks.sort_by_key(|block| addresses[block]);
    blocks
}

pub fn function_order(output: &Rewritten) -> Vec<&'static str> {
    let mut functions = vec!["hot_caller", "called_once", "hot_callee"];
    functions.sort_by_key(|function| output.elf.symbol(function).start);
    functions
}

/// Runs `test` on the `layout` case, trained and then rewritten with its profile and `flags`.
pub fn with_layout(flags: &str, test: impl Fn(&Program, &Rewritten)) {
    with_program("layout", |program| {
        program.train();
        test(program, &program.rewrite("optimized", &format!("-data=prof.fdata {flags}")));
    });
}

#[test]
fn no_block_order_keeps_the_input_order() {
    with_layout("-reorder-blocks=none", |program, output| {
        assert!(program.has_moved("choose", output));
        assert_eq!(block_order(&output.run), block_order(&program.run("original", &[])));
    });
}

#[test]
fn reverse_keeps_only_the_entry_in_place() {
    with_layout("-reorder-blocks=reverse", |program, output| {
        let original = program.run("original", &[]);
        let mut expected = block_order(&original);
        expected[1..].reverse();
        assert_eq!(block_order(&output.run), expected);
    });
}

#[test]
fn ext_tsp_lines_up_the_hot_path() {
    with_layout("-reorder-blocks=ext-tsp", |program, output| {
        let hot_path = ["entry", "common", "exit"];
        assert_ne!(block_order(&program.run("original", &[]))[..3], hot_path);
        assert_eq!(block_order(&output.run)[..3], hot_path);
    });
}

#[test]
fn no_function_order_keeps_the_input_order() {
    with_layout("-reorder-functions=none", |_, output| {
        assert_eq!(function_order(output), ["hot_caller", "called_once", "hot_callee"]);
    });
}

#[test]
fn function_orders_put_a_hot_callee_near_its_caller() {
    for order in ["cdsort", "hfsort", "hfsort+", "pettis-hansen", "exec-count"] {
        with_layout(&format!("-reorder-functions={order}"), |_, output| {
            assert_ne!(function_order(output)[1], "called_once", "{order}");
        });
    }
}

#[test]
fn splitting_moves_cold_blocks_and_handlers_to_a_fragment() {
    with_layout(OPTIMIZE, |_, output| {
        let (hot, cold) = (output.elf.symbol("choose"), output.elf.symbol("choose.cold.0"));
        assert!(output.elf.section(".text").contains(&hot.start));
        assert!(output.elf.section(".text.cold").contains(&cold.start));
        for (block, address) in block_addresses(&output.run) {
            let fragment = if matches!(block, "untrained" | "handler") { &cold } else { &hot };
            // A return address is just past its call.
            assert!(fragment.contains(&(address - 1)), "{block} at {address:#x} is outside {fragment:#x?}");
        }
    });
}

#[test]
fn functions_stay_whole_unless_split() {
    with_layout("-reorder-blocks=ext-tsp", |_, output| {
        let whole = output.elf.symbol("choose");
        assert!(block_addresses(&output.run).values().all(|address| whole.contains(&(address - 1))));
        assert_eq!(output.elf.find_symbol("choose.cold.0"), None);
    });
}

#[test]
fn functions_are_aligned_on_request() {
    with_layout("-align-functions=256 -align-functions-max-bytes=256", |_, output| {
        // No function is padded by more than its own size, and these two are large.
        for function in ["choose", "called_once"] {
            assert_eq!(output.elf.symbol(function).start % 256, 0, "{function}");
        }
    });
}

#[test]
fn lite_moves_only_profiled_functions() {
    for (flag, cold_moves) in [("-lite=1", false), ("-lite=0", true)] {
        with_layout(flag, |program, output| {
            assert!(program.has_moved("choose", output), "{flag}");
            assert_eq!(program.has_moved("never_trained", output), cold_moves, "{flag}");
        });
    }
}

#[test]
fn patterns_select_what_moves() {
    // `hot` is only part of a name, so it selects nothing.
    for (flag, matches_move) in [("-funcs", true), ("-skip-funcs", false)] {
        with_layout(&format!("{flag}=ch.*e,hot,hot_callee"), |program, output| {
            for (function, matches) in [("choose", true), ("hot_callee", true), ("hot_caller", false)] {
                assert_eq!(program.has_moved(function, output), matches == matches_move, "{flag}: {function}");
            }
        });
    }
}

#[test]
fn dyno_stats_show_fewer_taken_branches() {
    with_layout("-reorder-blocks=ext-tsp -dyno-stats", |_, output| {
        let log = &output.log.stdout;
        assert_matches(log, "^BOLT-INFO: program-wide dynostats after all optimizations before SCTC and FOP:$");
        assert_matches(log, r"^[ \d]{20} : taken branches$");
        assert_matches(log, r"^[ \d]{20} : taken branches \(-\d+\.\d%\)$");
        assert_matches(log, r"^[ \d]{20} : all conditional branches \(=\)$");
    });
}

#[test]
fn print_cfg_shows_only_the_chosen_function() {
    with_layout("-print-cfg -print-only=choose", |_, output| {
        let log = &output.log.stdout;
        for shown in ["choose", r"\b1221\b", r"\bret|\bc\.jr ra", "(?i)cfa"] {
            assert_matches(log, shown);
        }
        assert!(!log.contains("hot_caller"), "{log}");
    });
}

#[test]
fn a_pinned_function_stays_and_says_why() {
    with_program("x86_own_address", |program| {
        assert!(!program.rewrite("quiet", "-lite=0").log.stdout.contains("pinned own_address"));
        let output = program.rewrite("verbose", "-lite=0 -v=1");
        assert!(!program.has_moved("own_address", &output) && program.has_moved("main", &output));
        let addresses: Vec<_> = output.elf.symbol("own_address").map(|address| format!("{address:x}")).collect();
        let line = format!(r"^BOLT-INFO: pinned own_address at 0x0*({}): \S", addresses.join("|"));
        assert_matches(&output.log.stdout, &line);
    });
}

#[test]
fn a_call_may_be_named_by_any_of_its_bytes() {
    with_program("layout", |program| {
        let profile = program.train();
        let expected = program.rewrite("optimized", OPTIMIZE).elf.bytes;
        for byte in 1..program.arch.call_size() {
            let shifted = profile.records.clone().into_iter().map(|((mut from, to), count)| {
                if ["mark", "choose", "hot_callee"].iter().any(|callee| to.is_in(callee) && to.offset == 0) {
                    from.offset += byte;
                }
                ((from, to), count)
            });
            program.write("prof.fdata", Profile { records: shifted.collect() }.to_string());
            let output = program.rewrite("optimized", OPTIMIZE);
            assert!(!output.log.stderr.contains("stale"), "byte {byte}: {}", output.log);
            assert!(output.elf.bytes == expected, "naming calls by byte {byte} changed the output");
        }
    });
}

#[test]
fn profiled_functions_are_counted_in_the_log() {
    with_program("plain", |program| {
        let calls =
            program.train().records.into_iter().filter(|((from, to), _)| from.is_in("main") && to.is_in("step"));
        let known = Profile { records: calls.collect() };
        program.write("prof.fdata", format!("{known}0 [unknown] 0 1 main 0 0 1\n"));
        let log = program.rewrite("optimized", OPTIMIZE).log.stdout;
        let line = r"^BOLT-INFO: 2 out of \d+ functions in the binary \([\d.]+%\) have non-empty execution profile$";
        assert_matches(&log, line);

        program.write("prof.fdata", format!("{known}1 gone 4 1 gone 8 0 5\n"));
        let log = program.rewrite("optimized", OPTIMIZE).log.stdout;
        assert_matches(&log, "^BOLT-INFO: profile for 1 objects was ignored$");
    });
}

#[test]
fn a_record_that_fits_no_branch_makes_its_function_stale() {
    with_program("layout", |program| {
        let profile = program.train();
        // No instruction starts at offset 3.
        program.write("prof.fdata", format!("{profile}1 choose 0 1 choose 3 0 50\n"));
        let log = program.rewrite("optimized", OPTIMIZE).log.stderr;
        let stale = r"invalid \(possibly stale\) profile\.";
        assert_matches(&log, &format!(r"^BOLT-WARNING: 1 \([\d.]+% of all profiled\) functions? have {stale}"));
        let samples = r"\d+ out of \d+ samples in the binary \([\d.]+%\)";
        assert_matches(&log, &format!("^BOLT-WARNING: {samples} belong to functions with {stale}"));
    });
}

#[test]
fn an_index_beyond_a_copied_table_takes_the_original_jump() {
    with_program("table_beyond_guard", |program| {
        program.train();
        let log = program.rewrite("optimized", &format!("{OPTIMIZE} -print-cfg -print-only=pick")).log;
        assert_matches(&log.stdout, r"jump table at \w+: 2 entries, index checked$");
    });
}
