//! What must stay does so in every kind of file, and ordinary code moves however it was compiled.
//!
//! Each rule has a case whose `pinned` lines name its reason, and `behaviour.rs` runs those as they are built by default.

use crate::harness::{Arch, Case, OPTIMIZE, assert_matches};

/// The kinds of file in which less shows what the program does: a pointer has no relocation, or a label has no name.
const BARE_BUILDS: [(&str, bool); 5] = [
    ("", false),
    ("-s", true),
    ("-fno-pie -no-pie", false),
    ("-fno-pie -no-pie -s", true),
    ("-fno-pie -no-pie -Wl,--emit-relocs", false),
];

/// Moves all that can move in each of those kinds of file, with and without counters, and runs the result.
fn check_bare_builds(name: &str, flags: &str) {
    for (link, is_stripped) in BARE_BUILDS {
        let mut case = Case::load(name);
        if is_stripped {
            case.pinned.iter_mut().for_each(|(function, _)| *function = "*".into());
        }
        let build = format!("$CC -O2 $MAIN {} {flags} {link} -o prog", case.flags);
        case.built_by(&build).each_arch(|program| {
            program.check_pins();
            program.rewrite("instrumented", "-instrument -instrumentation-file=prof.fdata");
        });
    }
}

#[test]
fn a_fault_table_of_addresses_is_found_in_any_file() {
    check_bare_builds("fault_table", "");
}

#[test]
fn a_fault_table_of_distances_is_found_in_any_file() {
    check_bare_builds("fault_table", "-DDISTANCES");
}

#[test]
fn an_unaligned_fault_table_is_found_where_no_relocation_shows_it() {
    let build = "$CC -O2 -DUNALIGNED -fno-pie -no-pie $MAIN -o prog";
    Case { arches: vec![Arch::X86_64], ..Case::load("fault_table") }.built_by(build).each_arch(|program| {
        program.check_pins();
    });
}

#[test]
fn templates_and_the_end_of_the_text_are_found_in_any_file() {
    check_bare_builds("template_sizes", "");
    check_bare_builds("text_end", "");
}

#[test]
fn functions_that_clangs_instrumentation_lists_stay() {
    for option in
        ["-fxray-instrument -fxray-instruction-threshold=1", "-fsanitize-coverage=func,inline-8bit-counters,pc-table"]
    {
        let pinned = vec![("main".into(), "reference to one of its instructions".into())];
        let case = Case { arches: vec![Arch::X86_64], pinned, ..Case::load("plain") };
        case.built_by(&format!("$CLANG -O2 {option} $MAIN -o prog")).each_arch(|program| {
            program.check_pins();
        });
    }
}

#[test]
fn a_compared_entry_is_found_in_any_file() {
    check_bare_builds("fault_at_entry", "");
}

#[test]
fn ranges_are_found_in_any_file() {
    check_bare_builds("fault_in_range", "");
    check_bare_builds("x86_range_of_labels", "");
}

#[test]
fn ends_pages_and_templates_are_found_in_any_file() {
    check_bare_builds("function_end", "");
}

#[test]
fn go_code_is_found_without_symbols() {
    for link in ["-s", "-s -no-pie"] {
        let case = Case { pinned: Vec::new(), ..Case::load("x86_runtime_tables") };
        case.built_by(&format!("$CC -O2 -fno-toplevel-reorder $MAIN {link} -o prog")).each_arch(|program| {
            // The stack map's function is pinned for the same reason where a relocation shows it.
            let log = program.check_pins().log.stdout;
            assert_eq!(log.matches("language runtime").count(), if link == "-s" { 2 } else { 1 }, "{log}");
        });
    }
}

#[test]
fn constants_that_read_as_instructions_pin_nothing_without_mapping_symbols_either() {
    let case = Case::load("aarch64_split_label");
    let case = Case { pinned: vec![("*".into(), "reference to one of its instructions".into())], ..case };
    case.built_by("$CC -O2 $MAIN $SRC/code.s -s -o prog").each_arch(|program| {
        assert_matches(&program.check_pins().log.stdout, "; 1 had to stay");
    });
}

#[test]
fn an_unknown_personality_routine_gets_no_lpstart_in_any_layout() {
    Case::load("own_personality").each_arch(|program| {
        program.train();
        program.rewrite("all", "-lite=0 -reorder-blocks=reverse -split-functions -split-strategy=all");
        program.rewrite("hot-last", &format!("{OPTIMIZE} -hot-functions-at-end"));
    });
}

#[test]
fn code_from_clangs_unusual_options_all_moves() {
    let options = [
        ("-fbasic-block-sections=all", &[Arch::X86_64][..]),
        ("-fexperimental-relative-c++-abi-vtables", &[Arch::X86_64, Arch::AArch64]),
        ("-fsanitize=kcfi", &[Arch::X86_64, Arch::AArch64]),
    ];
    for (option, arches) in options {
        for link in ["-Wl,--emit-relocs", ""] {
            let case = Case { arches: arches.to_vec(), ..Case::load("ordinary_dispatch") };
            case.built_by(&format!("$CLANGXX -O2 -fuse-ld=lld {option} $MAIN {link} -o prog")).each_arch(|program| {
                assert_matches(&program.check_pins().log.stdout, "; 0 had to stay");
                program.check_whole_cycle();
            });
        }
    }
}
