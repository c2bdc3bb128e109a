//! The tools that build scripts look for: their links, their names, and merge-fdata.

use crate::harness::{Arch, Case, OPTIMIZE, Profile, Program, assert_matches};

fn with_tools(test: impl Fn(&Program)) {
    Case { arches: vec![Arch::X86_64], ..Case::load("plain") }.each_arch(|program| {
        program.rbolt("install-links bolt").expect_success("install-links");
        test(program);
    });
}

#[test]
fn the_name_chooses_the_tool_however_it_is_reached() {
    with_tools(|program| {
        program.rbolt("install-links bolt").expect_success("install-links, again");
        let names = program.shell("LC_ALL=C ls -A bolt/bin | xargs").stdout;
        assert_eq!(names, "llvm-bolt llvm-bolt-heatmap llvm-boltdiff merge-fdata perf2bolt rbolt-cc\n");
        program.write("recording", format!("S {:x} 3\n", program.elf("original").symbol("step").start));
        program.shell(
            r#"for tool in llvm-bolt perf2bolt merge-fdata; do
                 ln -s bolt/bin/$tool $tool-22
                 [[ $(./$tool-22 --version) == rbolt*"LLVM version 22."* ]]
                 ar t "$(dirname "$(readlink -f $tool-22)")/../lib/libbolt_rt_instr.a"
               done
               ./perf2bolt-22 original -p recording -o one
               ./llvm-bolt-22 original -aggregate-only -p - -o two <recording
               "$(readlink -f merge-fdata-22)" one two >sum
               ./llvm-bolt-22 original -data=sum -o out"#,
        );
        assert_eq!(program.read("sum"), "no_lbr\n1 step 0 6\n");
        program.assert_behaves("out");
        assert_eq!(program.rbolt("merge-fdata one two").stdout, program.read("sum"));

        // A program with a tool's name is still an input.
        program.shell("cp original perf2bolt");
        program.rbolt("perf2bolt -o named").expect_success("an input named perf2bolt");
        program.assert_behaves("named");
    });
}

#[test]
fn another_installation_is_not_overwritten() {
    with_tools(|program| {
        program.shell("mkdir -p llvm/bin && echo theirs >llvm/bin/perf2bolt");
        assert_matches(&program.rbolt("install-links llvm").stderr, "llvm/bin/perf2bolt: it exists and is not rbolt");
        assert_eq!(program.shell("cat llvm/bin/*").stdout, "theirs\n");
    });
}

#[test]
fn files_folders_and_counter_files_add_up() {
    with_tools(|program| {
        let mut expected = program.train();
        expected.records.values_mut().for_each(|count| *count *= 5);
        program.rewrite("continuous", "-instrument -instrumentation-continuous -instrumentation-file=counters");
        program
            .shell("rm counters; mkdir -p runs/deep; cp prof.fdata runs/a; cp prof.fdata runs/deep/b; touch runs/nil");
        program.run("continuous", &["train"]);
        program.write("list", "runs counters");
        let log = program.shell("cp prof.fdata sum; bolt/bin/merge-fdata -q -o sum sum @list <(cat prof.fdata)");
        assert_matches(&log.stderr, "^BOLT-WARNING: runs/nil: it is empty.*\nProfile from 5 files merged");
        assert_eq!(Profile::parse(&program.read("sum")), expected);

        program.write("runs/deep/cut", "1 main 0 1 step 0 0 1\n1 main 0 1 st");
        program.write("samples", "no_lbr\n1 main 0 1\n");
        for (inputs, message) in [
            ("runs", "runs/deep/cut: line 2: "),
            ("sum samples", "samples: it counts plain samples, .* branches of sum; .*-binary"),
            ("sum absent", "absent: cannot read it"),
        ] {
            let outcome = program.rbolt(&format!("merge-fdata -o sum {inputs}"));
            assert!(outcome.status.code() == Some(1) && Profile::parse(&program.read("sum")) == expected);
            assert_matches(&outcome.stderr, message);
        }
        program.shell("! bolt/bin/merge-fdata sum >/dev/full");
    });
}

#[test]
fn without_the_binary_yaml_adds_up_only_with_yaml() {
    with_tools(|program| {
        program.train();
        program.shell("cat prof.fdata prof.fdata prof.fdata >thrice; touch nil");
        program.rewrite("out", "-data=prof.fdata -w once.yaml");
        program.rewrite("out", "-data=thrice -w thrice.yaml");
        let sum = program.shell("bolt/bin/merge-fdata nil once.yaml once.yaml nil once.yaml").stdout;
        assert_eq!(sum, program.shell("bolt/bin/merge-fdata thrice.yaml").stdout);
        program.write("prof.yaml", sum);
        assert!(program.has_moved("step", &program.rewrite("out", &OPTIMIZE.replace("fdata", "yaml"))));
        assert_eq!(program.shell("bolt/bin/merge-fdata -q once.yaml").stdout, "");
        assert_matches(&program.rbolt("merge-fdata once.yaml thrice").stderr, "thrice: .*YAML.*-binary");
        assert_matches(&program.rbolt("merge-fdata thrice once.yaml").stderr, "once.yaml: .*YAML.*-binary");
    });
}
