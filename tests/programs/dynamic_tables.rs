//! What loaders, linkers and sanitizers find in the output's dynamic tables.

use std::collections::BTreeSet;

use crate::harness::{Arch, Case, OPTIMIZE, Program, assert_matches, special_path};

const LINKERS: [&str; 4] = ["bfd", "gold", "lld", "mold"];

/// A program of `special/`, on x86-64.
fn special(name: &str, target: &str, build: &str) -> Case {
    let main = special_path(name).join("main.c");
    Case { main, target: target.into(), arches: vec![Arch::X86_64], ..Case::default() }.built_by(build)
}

/// The library of `special/names` and its program. Both get `flags`, and the library gets `library_flags` too.
fn names_library(compiler: &str, flags: &str, library_flags: &str) -> Case {
    let build = format!(
        "{compiler} -O2 {flags} {library_flags} -fPIC -shared -Wl,-soname,libnames.so $SRC/library.c -o libnames.so
         {compiler} -O2 {flags} $MAIN libnames.so -Wl,-rpath,'$ORIGIN' -o prog"
    );
    special("names", "libnames.so", &build)
}

/// The program prints the names of its frames, so each output that behaves as the original does has kept them.
fn rewrite_in_every_way(program: &Program) {
    program.train();
    program.rewrite("optimized", OPTIMIZE);
    program.rewrite("left", &format!("{OPTIMIZE} -split-copy-cold=0"));
    program.rewrite("overwritten", &format!("{OPTIMIZE} -use-old-text -icf=safe"));
}

/// What eu-elflint, eu-readelf and readelf complain of, without numbers and spaces.
fn complaints(program: &Program, file: &str) -> BTreeSet<String> {
    let log = program.shell(&format!(
        "eu-elflint --gnu-ld {file} || true; readelf -aW {file} 2>&1 >/dev/null
         eu-readelf --dyn-syms {file} 2>&1 >/dev/null; readelf -W --dyn-syms {file} | grep -o '<corrupt>' || true"
    ));
    log.stdout.lines().map(|line| line.replace(|it: char| it.is_ascii_digit() || it == ' ', "")).collect()
}

#[test]
fn dladdr_names_every_byte_of_a_moved_library_function() {
    for (linker, hash_style) in [("bfd", "gnu"), ("bfd", "sysv"), ("gold", "both"), ("lld", "both"), ("mold", "gnu")] {
        for relocations in ["", "-Wl,--emit-relocs"] {
            let flags = format!(
                "-fuse-ld={linker} -Wl,--hash-style={hash_style},--version-script=$SRC/versions.map {relocations}"
            );
            names_library("$CC", "-DVERSIONED", &flags).each_arch(|program| {
                rewrite_in_every_way(program);
                for file in ["instrumented", "optimized"] {
                    let named = program.shell(&format!(
                        "strip {file} -o libnames.so; nm -S {file} | grep ' exported_first' | grep -v org | ./prog -
                         rm libnames.so"
                    ));
                    assert_matches(&named.stdout, if file == "optimized" { "first.cold.0$" } else { "first$" });
                    let mut added = &complaints(program, file) - &complaints(program, "original");
                    // eu-elflint takes the version that the added symbols borrow for a duplicate, and ignores its index.
                    added
                        .retain(|line| !line.contains("duplicateversionname") && !line.contains("invalidversionindex"));
                    assert!(added.is_empty(), "{flags}, {file}: {added:?}");
                }
            });
        }
    }
}

#[test]
fn dladdr_names_moved_frames_on_every_target_and_in_stripped_executables() {
    for (flags, strip) in [("-pie -fPIE -Wl,--emit-relocs", "true"), ("-no-pie -fno-pie", "${CROSS}strip prog")] {
        let build =
            format!("$CC -O2 -fasynchronous-unwind-tables -rdynamic {flags} $MAIN $SRC/library.c -o prog; {strip}");
        let arches = vec![Arch::X86_64, Arch::AArch64, Arch::RiscV64];
        Case { arches, ..special("names", "prog", &build) }.each_arch(rewrite_in_every_way);
    }
}

#[test]
fn musl_names_moved_frames_too() {
    for hash_style in ["gnu", "sysv"] {
        names_library("musl-gcc", "", &format!("-Wl,--hash-style={hash_style}")).each_arch(rewrite_in_every_way);
    }
}

#[test]
fn linkers_see_a_rewritten_library_as_they_saw_the_original() {
    for (flags, library_flags) in [("", ""), ("-DVERSIONED", "-Wl,--version-script=$SRC/versions.map")] {
        names_library("$CC", flags, library_flags).each_arch(|program| {
            program.train();
            program.rewrite("optimized", &format!("{OPTIMIZE} -lite=0"));
            for linker in LINKERS {
                let log = program.shell(&format!(
                    "$CC -O2 {flags} -fno-pie -c $MAIN -o main.o
                     echo 'int exported_unused(int x) {{ return x; }}' | $CC -c -xc - -o unused.o; ar rc unused.a unused.o
                     for library in original optimized; do
                       $CC -fuse-ld={linker} -no-pie main.o unused.a ./$library -Wl,--fatal-warnings,-s,--build-id=none -o with-$library
                     done
                     # mold copies a function's size, which is now that of its hot part, to the import.
                     describe() {{ readelf -aW $1 | sed -E 's/ +[0-9]+ FUNC/ FUNC/'; readelf -x .text -x .data $1; }}
                     diff <(describe with-original) <(describe with-optimized)"
                ));
                assert_eq!(log.stderr, "", "{linker}");
            }
        });
    }
}

#[test]
fn an_unversioned_definition_still_interposes_the_import_whose_version_is_borrowed() {
    let build = r#"echo 'int puts(const char *); int greet(void) { return puts("libc") < 0 ? puts("again") : 0; }' >greet.c
        echo 'int greet(void); int main(void) { return greet(); }' >main.c
        echo 'int printf(const char *, ...); int puts(const char *s) { return printf("not %s.", s); }' >preload.c
        $CC -O2 -fPIC -shared greet.c -o libgreet.so; $CC -fPIC -shared preload.c -o preload.so
        $CC main.c ./libgreet.so -o prog"#;
    special("names", "libgreet.so", build).each_arch(|program| {
        program.rewrite("output", "-lite=0 -split-functions -split-strategy=all");
        assert_matches(&program.shell("readelf -W --dyn-syms output").stdout, "UND greet@GLIBC");
        let log = program.shell("rm -f libgreet.so; cp output libgreet.so; LD_PRELOAD=./preload.so ./prog");
        assert_eq!(log.stdout, "not libc.");
    });
}

#[test]
fn an_empty_table_moves_with_the_others_so_that_eu_strip_keeps_the_notes() {
    let build = r#"echo 'int puts(const char *); int main(void) { puts("ran"); }' >main.c
        $CC -O2 -static-pie -Wl,-z,pack-relative-relocs main.c -o prog"#;
    special("names", "prog", build).each_arch(|program| {
        assert!(program.elf("original").section(".rela.dyn").is_empty());
        program.rewrite("output", "-lite=0 -funcs=main");
        let log = program.shell(
            "eu-strip output -o stripped; ./stripped; strip output -o stripped-too; ./stripped-too
             readelf -n output >before; readelf -n stripped | diff before -",
        );
        assert_eq!(log.stderr, "");
    });
}

/// Before glibc 2.31, ldconfig took the address of the string table for its offset in the file.
#[test]
fn ldconfig_finds_the_name_of_a_library_whose_symbols_outgrow_their_place() {
    let build = r#"for n in $(seq 300); do echo "int f$n(volatile int *x) { if (*x) *x = $n; return *x; }"; done >many.c
        $CC -O1 -fPIC -shared -Wl,-soname,libnames.so.1 $SRC/library.c many.c -o libnames.so.1
        $CC $MAIN libnames.so.1 -Wl,-rpath,'$ORIGIN' -o prog"#;
    special("names", "libnames.so.1", build).each_arch(|program| {
        let output = program.rewrite("output", "-lite=0 -split-functions -split-strategy=all").elf;
        assert!(output.section(".dynsym").start > output.section(".text").start);
        let strings = output.section_bytes(".dynstr");
        assert!(output.bytes[output.section(".dynstr").start as usize..].starts_with(strings));
        program.shell("mkdir lib; cp output lib/libnames.so.1.0; /sbin/ldconfig -n lib; test -L lib/libnames.so.1");
    });
}

#[test]
fn cross_library_cfi_is_still_enforced() {
    let compile = "$CLANG -O2 -flto -fvisibility=default -fsanitize=cfi -fsanitize-cfi-cross-dso -fuse-ld=lld";
    for relocations in ["", "-Wl,--emit-relocs"] {
        let build =
            format!("{compile} {relocations} -fPIC -shared $SRC/library.c -o lib.so; {compile} $MAIN ./lib.so -o prog");
        special("cfi", "lib.so", &build).each_arch(|program| {
            program.train();
            program.rewrite("optimized", OPTIMIZE);
            program.rewrite("all", "-lite=0");
            for file in ["original", "instrumented", "optimized", "all"] {
                assert_eq!(program.run(file, &["wrong"]).status.code(), None, "{file} allows the wrong type");
            }
        });
    }
}

#[test]
fn android_s_packed_relocations_still_give_working_and_equal_pointers() {
    crate::harness::with_native("plain", |program| {
        std::fs::copy(crate::harness::special_path("self_relocating.c"), program.path("main.c")).unwrap();
        for packing in ["android", "android+relr", "android+relr,--use-android-relr-tags"] {
            program.shell(&format!(
                "clang-22 -O2 -fPIE -static-pie -nostdlib -fno-stack-protector -fuse-ld=lld main.c -o packed \
                     -Wl,--emit-relocs,--pack-dyn-relocs={packing}
                 status() {{ $1 && false || echo $?; }}; expected=$(status ./packed); ((expected > 1 && expected <= 100))"
            ));
            for flags in ["", "-use-old-text", "-relocs=0"] {
                program.shell(&format!(
                    "rbolt packed -o out -lite=0 -reorder-blocks=reverse -verify {flags}
                     status() {{ $1 && false || echo $?; }}; [[ $(status ./out) == $(status ./packed) ]]"
                ));
                assert_ne!(program.elf("out").symbol("twice"), program.elf("packed").symbol("twice"));
            }
        }
    });
}
