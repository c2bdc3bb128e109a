//! Folders, wheels, and several files with equal names.

use super::with_application;
use crate::harness::assert_matches;

const WHEEL: &str = r#"
    cat >wheel.py <<'END'
import base64, csv, hashlib, sys, zipfile

def row(name, data):
    return [name, "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("="), str(len(data))]

if sys.argv[1] == "make":
    with zipfile.ZipFile(sys.argv[2], "w", zipfile.ZIP_DEFLATED) as wheel:
        for name in ["app/bin/main", "app/lib/libwork.so", "app/lib/libidle.so"]:
            wheel.write(name)
        for name in ["app/a,b.txt", *sys.argv[3:]]:
            wheel.writestr(name, "text")
        lines = ['"{}",{},{}\r\n'.format(*row(name, wheel.read(name))) for name in wheel.namelist()]
        wheel.writestr("app-1.dist-info/RECORD", "".join(lines) + "app-1.dist-info/RECORD,,\r\n")
else:
    old, new = map(zipfile.ZipFile, sys.argv[2:])
    shape = lambda wheel: [(it.filename, it.external_attr, it.date_time) for it in wheel.infolist()]
    assert shape(old) == shape(new), (shape(old), shape(new))
    rows = list(csv.reader(new.read("app-1.dist-info/RECORD").decode().splitlines()))
    assert rows[:-1] == [row(name, new.read(name)) for name in new.namelist()[:-1]], rows
    new.extractall("unpacked")
END
"#;

#[test]
fn a_folder_keeps_its_shape_and_each_file_that_is_left_has_its_reason() {
    with_application(|app| {
        let log = app.shell(
            r#"ln app/lib/libwork.so app/lib/second-name; ln -s ../lib/libwork.so app/bin/link; ln -s /absent app/dangling
               head -c 100 original >app/bin/cut; echo text >'app/a b'; mkdir app/empty; mkfifo app/fifo
               chmod 2750 app/bin/main; chmod 444 app/lib/libwork.so; chmod 555 app/lib app
               shape() { (cd "$1"; find . -printf '%p %y %m %n %l %U\n' | sort); }; before=$(shape app)
               rbolt pgo app -o fast -json=all.json -- sh -c '{}/bin/main; chmod u+w {}; touch {}/written'
               [[ $(shape fast) == "$before" && $(shape app) == "$before" ]]
               is_optimized app/lib/libwork.so fast/lib/libwork.so; [[ fast/lib/libwork.so -ef fast/lib/second-name ]]
               cmp {app,fast}/lib/libidle.so; cmp {app,fast}/bin/cut; fast/bin/main | cmp - expected
               mkdir out; fails rbolt pgo app -o out -report=out/page -- touch ran; [[ ! -e ran ]]
               fails rbolt pgo app -o fast -- {}/bin/main; fails rbolt pgo app -o app/inside -- {}/bin/main
               rbolt pgo app -o app -time=3 -time-together -- app/bin/main; [[ $(shape app) == "$before" ]]
               cmp {app,fast}/lib/second-name; chmod -R u+w app fast; [[ -z $(ls -A | grep -E 'training|rbolt') ]]"#,
        );
        assert_matches(&log.stdout, r"lib/libidle.so +left as it is: it never ran$");
        assert_matches(&log.stdout, r"bin/cut +left as it is: truncated");
        assert_matches(&log.stderr, "fast: it exists and is not an empty folder");
        assert_matches(&log.stderr, "app/inside: it lies inside the input");
        let all = app.json("all.json");
        let optimized = all["files"].as_array().unwrap().iter().filter(|file| file["optimized"] == true);
        assert_eq!((optimized.count(), all["files"].as_array().unwrap().len()), (2, 5));
    });
}

#[test]
fn a_file_that_must_keep_its_bytes_is_left_and_the_others_are_optimized() {
    with_application(|app| {
        let log = app.shell(
            "rbolt pgo app -o fast -- sh -c 'cmp {}/bin/main app/bin/main && {}/bin/main'
             cmp {app,fast}/bin/main; is_optimized {app,fast}/lib/libwork.so",
        );
        assert_matches(&log.stdout, "bin/main +left as it is: the command fails with it rewritten");
    });
}

#[test]
fn a_wheel_keeps_its_entries_and_gets_a_true_record() {
    with_application(|app| {
        app.shell(&format!(
            "{WHEEL} python3 wheel.py make app-1.whl; rbolt pgo app-1.whl -o dist -- {{}}/app/bin/main
             python3 wheel.py check app-1.whl dist/app-1.whl
             is_optimized {{.,unpacked}}/app/lib/libwork.so; cmp {{.,unpacked}}/app/lib/libidle.so"
        ));
        for entry in ["../../../escaped", "$PWD/escaped", "app/../../../../escaped"] {
            let log = app.shell(&format!(
                r#"python3 wheel.py make bad.whl "{entry}"; fails rbolt pgo bad.whl -o out -- {{}}; [[ ! -e escaped && ! -e out ]]"#
            ));
            assert_matches(&log.stderr, "^BOLT-ERROR: bad.whl: its entry .*escaped leads out of its folder");
        }
        let log = app.shell("head -c 3000 app-1.whl >cut.whl; fails rbolt pgo cut.whl -o out -- {}");
        assert_matches(&log.stderr, "^BOLT-ERROR: cut.whl: it is not a ZIP archive");
    });
}

#[test]
fn named_files_may_have_equal_names_and_need_not_all_run() {
    with_application(|app| {
        let log = app.shell(
            "mkdir app/other fast profiles; cp app/lib/libwork.so app/other
             rbolt pgo app/{lib,other}/libwork.so -o fast -stand-in -keep-profile=profiles -report=all.html \
                 -json=all.json -json-combined -- app/bin/main
             is_optimized {app,fast}/lib/libwork.so; cmp {app,fast}/other/libwork.so; grep -q step profiles/lib/libwork.so.yaml",
        );
        assert_matches(&log.stdout, "app/other/libwork.so +left as it is: it never ran");
        assert_eq!(app.json("all.json")["files"][1]["reason"], "it never ran");
    });
}

#[test]
fn the_input_can_take_the_place_of_another_file() {
    with_application(|app| {
        app.shell(
            "cp app/lib/libwork.so linked; rbolt pgo linked -o out -in-place-of=app/lib/libwork.so -- app/bin/main
             is_optimized linked out; cmp linked app/lib/libwork.so",
        );
    });
}
