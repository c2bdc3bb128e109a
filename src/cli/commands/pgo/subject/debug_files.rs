//! The separate debug files of the members of a folder or a wheel. The output has the input's shape, so none is added.

use std::path::Path;

use rbolt::DebugFilePlace;

use super::super::target::Target;
use crate::cli::messages;

/// Has each target's debug file updated in the tree at `output`, if it has one of its own in the tree at `input`.
pub fn place(targets: &mut [Target], input: &Path, output: &Path) {
    let found = targets.iter().map(|target| rbolt::find_debug_file(&target.options)?.canonicalize().ok());
    let found: Vec<_> = found.collect();
    for (target, old) in targets.iter_mut().zip(&found).filter(|(target, _)| target.is_active()) {
        let Some(how) = &mut target.options.debug_info else { continue };
        how.debug_file = DebugFilePlace::Nowhere;
        let Some(old) = old else { continue };
        // Copies of one library get outputs of their own, which one debug file cannot serve.
        let is_own = found.iter().flatten().filter(|other| *other == old).count() == 1;
        match old.strip_prefix(input).ok().filter(|place| is_own && is_linked_place(place, &target.place)) {
            Some(place) => how.debug_file = DebugFilePlace::At(output.join(place)),
            None => messages::warning(format_args!(
                "{}: the output has no debug file, and {} describes the old code; to get one, optimize the file by \
                 its name",
                target.name.display(),
                old.strip_prefix(input).unwrap_or(old).display()
            )),
        }
    }
}

/// Whether debuggers follow a program's link to this place. One under `.build-id` is named after the old build.
fn is_linked_place(debug_file: &Path, program: &Path) -> bool {
    debug_file.parent().zip(program.parent()).is_some_and(|(its, own)| its == own || its == own.join(".debug"))
}

/// Where in the tree at `root` a target's new debug file is, if it has one.
pub fn updated<'a>(target: &'a Target, root: &Path) -> Option<&'a Path> {
    match &target.options.debug_info.as_ref()?.debug_file {
        DebugFilePlace::At(path) => path.strip_prefix(root).ok(),
        _ => None,
    }
}
