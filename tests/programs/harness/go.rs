//! Cases in Go. Each is a folder under `go/`, and `tests/go/go` fetches the toolchain that builds it.

use std::path::Path;

use super::{Arch, Case};

/// The newest release that rbolt supports.
pub const NEWEST_GO: &str = "1.26";

/// Every function that can move does, in random order and cut into random fragments.
pub const SHUFFLE: &str =
    "-lite=0 -reorder-blocks=reverse -reorder-functions=random -split-functions -split-strategy=randomN";

impl Case {
    /// The program in `go/NAME`, as `go build FLAGS` of this release makes it. One that has C files is
    /// built with cgo. Shell commands can run any release's `go` as `"$GO" RELEASE`.
    pub fn go(name: &str, release: &str, flags: &str, arches: &[Arch]) -> Self {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs/go").join(name);
        let has_c = folder.read_dir().unwrap().any(|file| file.unwrap().path().extension().is_some_and(|it| it == "c"));
        let cgo = u8::from(has_c);
        let build =
            format!("CGO_ENABLED={cgo} \"$GO\" {release} build -C $SRC -buildvcs=false -o \"$PWD/prog\" {flags}");
        Self {
            main: folder.join("main.go"),
            arches: arches.into(),
            build: vec![build],
            target: "prog".into(),
            ..Self::default()
        }
    }
}
