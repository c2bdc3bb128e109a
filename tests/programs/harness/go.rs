//! Cases in Go. Each is a folder under `go/`, and `tests/go/go` fetches the toolchain that builds it.

use std::path::Path;

use super::{Arch, Case};

/// The newest release that rbolt supports.
pub const NEWEST_GO: &str = "1.26";

/// Every function that can move does, in random order and cut into random fragments.
pub const SHUFFLE: &str =
    "-lite=0 -reorder-blocks=reverse -reorder-functions=random -split-functions -split-strategy=randomN";

impl Case {
    /// The program in `go/NAME`, as `go build FLAGS` of this release makes it. One with a `go.mod` may have C files, and
    /// is built with cgo. Shell commands can run any release's `go` as `"$GO" RELEASE`.
    pub fn go(name: &str, release: &str, flags: &str, arches: &[Arch]) -> Self {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs/go").join(name);
        let (cgo, what) = if folder.join("go.mod").exists() { (1, ".") } else { (0, "main.go") };
        let build = format!(
            "CGO_ENABLED={cgo} \"$GO\" {release} build -C $SRC -buildvcs=false -o \"$PWD/prog\" {flags} {what}"
        );
        Self {
            main: folder.join("main.go"),
            arches: arches.into(),
            build: vec![build],
            target: "prog".into(),
            ..Self::default()
        }
    }
}
