//! What rbolt says about a file: `inspect`, JSON, the page, `heatmap` and `diff`.

use crate::harness::{Arch, Case, Program, assert_matches, with_native};

/// The `plain` case, with a function that must stay, and both that and a hot one under hostile names.
fn with_hostile_names(test: impl Fn(&Program)) {
    let build = "echo '.globl odd; .type odd, @function; odd: .cfi_startproc; call 1f; 1: pop %rax; ret
        .cfi_endproc; .size odd, . - odd' >odd.s
        $CC -O2 $MAIN odd.s -o prog -Wl,--emit-relocs,-z,noexecstack
        objcopy --redefine-sym 'step=<script>document.write(1)</script>' --redefine-sym 'odd=<img>' prog";
    Case { arches: vec![Arch::X86_64], ..Case::load("plain").built_by(build) }.each_arch(|program| {
        program.train();
        test(program);
    });
}

#[test]
fn inspect_says_what_stays_and_what_would_help() {
    with_hostile_names(|program| {
        let files = program.files();
        let text = program.rbolt("inspect original -data=prof.fdata").expect_success("inspect").stdout;
        for wanted in
            [r"^rbolt can move \d+ of", "Coverage: 100.00%", "^  1 .*: it calls into its own body", "As in <img>"]
        {
            assert_matches(&text, wanted);
        }
        assert!(text.lines().count() <= 24 && !text.contains("emit-relocs") && program.files() == files, "{text}");
        let bare = program.shell("strip original -o bare; rbolt inspect bare").stdout;
        assert_matches(&bare, "(?s)-Wl,--emit-relocs.*Strip after rbolt");
    });
}

#[test]
fn json_is_alone_on_standard_output_and_limits_fail_the_run() {
    with_hostile_names(|program| {
        program.write("old.fdata", program.read("prof.fdata") + "1 gone 0 1 gone 4 0 1000000\n");
        let json = |data: &str| -> serde_json::Value {
            let arguments = format!("original -o out -O -verify -lite=0 --json -data={data}");
            serde_json::from_str(&program.rbolt(&arguments).expect_success(&arguments).stdout).unwrap()
        };
        let fresh = json("prof.fdata");
        assert!(fresh["version"] == 1 && fresh["verified"] == true && fresh["pinned"][0]["name"] == "<img>", "{fresh}");
        assert!(fresh["profile"]["coverage_percent"] == 100.0 && fresh["profile"]["stale_percent"] == 0.0, "{fresh}");
        assert_eq!(fresh["output_bytes"], program.elf("out").bytes.len());
        assert!(json("old.fdata")["profile"]["stale_percent"].as_f64().unwrap() > 99.0);

        for (flag, expected) in [("-min-coverage=90", "its coverage is 0"), ("-max-stale=50", "are stale")] {
            program.rewrite("out", &format!("-data=prof.fdata {flag}"));
            let refused = program.rbolt(&format!("original -o refused -data=old.fdata {flag}"));
            assert_matches(&refused.stderr, &format!("^BOLT-ERROR: old.fdata: .*{expected}"));
            assert!(refused.status.code() == Some(1) && !program.path("refused").exists());
        }
    });
}

#[test]
fn the_page_opens_in_a_browser_and_names_stay_text() {
    with_hostile_names(|program| {
        program.rewrite("out", "-data=prof.fdata -O -lite=0 -report=page.html");
        let page = program.shell(
            "chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
               --disable-component-update --disable-sync --user-data-dir=browser $( ((EUID)) || echo --no-sandbox) \
               --dump-dom file://$PWD/page.html",
        );
        for wanted in
            ["<code>&lt;script&gt;document", "<code>&lt;img&gt;</code>", "<svg class=\"map\"", "<svg class=\"cfg\""]
        {
            assert!(page.stdout.contains(wanted), "no {wanted} in {}", page.stdout);
        }
        assert!(["<script", "<img", "src=", "href="].iter().all(|it| !page.stdout.contains(it)));
    });
}

#[test]
fn heatmap_and_diff_read_originals_and_optimized_files() {
    with_native("plain", |program| {
        let output = program.rewrite("out", "-reorder-blocks=reverse");
        let [step, main] = ["step", "main"].map(|name| output.elf.symbol(name).start);
        program.write("samples", format!("S {step:x} 900\nS {main:x} 1\n"));
        let map = program.rbolt("heatmap out -p samples -block-size=1 -line-size=1").expect_success("heatmap").stdout;
        for wanted in [format!("^{step:#010x} 9$"), format!("^{main:#010x} 1$"), r"^100.0% in \.text,".into()] {
            assert_matches(&map, &wanted);
        }

        program.write("old", "no_lbr\n1 step 0 30\n1 main 0 50\n1 rare 0 20\n");
        program.write("new", "no_lbr\n1 step 0 9\n1 main 0 1\n");
        let diff = program.rbolt("diff original original -data=old -data2=new").expect_success("diff").stdout;
        assert_matches(&diff, r"overlap by 40.0%(?s:.*)\+60.00%  step\n.*-40.00%  main\n.*rare \(only in the first\)");
    });
}

#[test]
fn a_terminal_gets_a_bar_and_colour_and_a_log_gets_neither() {
    with_native("plain", |program| {
        let command = "rbolt original -o out -frame-opt=hot";
        let on_terminal = |variables: &str| {
            program.shell(&format!("env -u NO_COLOR TERM=xterm {variables} script -qec '{command}' /dev/null")).stdout
        };
        assert_matches(&on_terminal(""), r"\x1b\[33m(\x1b\[1m)?BOLT-WARNING(?s:.*)░");
        assert!(!on_terminal("NO_COLOR=1").contains("\x1b[33m"));
        let log = program.shell(command);
        assert!(!(log.stdout + &log.stderr).contains(['\x1b', '\r']));
    });
}

#[test]
fn completions_and_the_manual_page_know_every_kind_of_flag() {
    with_native("plain", |program| {
        let script = r#"source <(rbolt completions bash); set +u
            COMP_WORDS=(rbolt pgo --stand) COMP_CWORD=2; _rbolt rbolt --stand pgo; echo "${COMPREPLY[@]}""#;
        assert_eq!(program.shell(script).stdout, "--stand-in\n");
        assert_matches(&program.shell("rbolt completions zsh; rbolt completions fish").stdout, "reorder-blocks");
        assert_matches(&program.shell("rbolt man").stdout, r"(?s)^\.TH rbolt 1.*rbolt pgo \[INPUT.*keep\\-profile");
        assert_matches(&program.shell("rbolt pgo --help").stdout, "--runner");
    });
}
