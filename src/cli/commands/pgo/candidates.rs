//! The settings that `-tune` tries.

use std::ffi::OsString;

use anyhow::Result;

use crate::cli::flags;
use crate::cli::syntax::{self, Given};

/// Each entry is added to the user's flags. It may hold the flags of the topics `layout` and `code`, but none that
/// changes what the program computes, which system calls it makes, or how much memory it uses. Every entry adds one
/// run to each round.
pub const CANDIDATES: &[&str] = &[
    "-align-blocks",
    "-inline-all -icp=all",
    "-icf=safe -inline-all -icp=all -align-blocks",
    "-tail-duplication=none",
    "-align-functions=32",
    "-split-strategy=cdsplit",
    "-reorder-functions=hfsort",
];

/// Flags that decide one setting between them. If the user gives one, no candidate may give another.
const RIVALS: &[&[&str]] = &[&["inline-all", "inline-small-functions", "inline-hot", "no-inline"]];

/// The flags of a candidate, less those that would override one of the user's. `chosen` has the names of the user's.
pub fn flags_of(candidate: &str, chosen: &[&str]) -> Result<Vec<Given>> {
    let specs: Vec<_> = flags::adjusting_specs().collect();
    let mut flags = syntax::scan(candidate.split(' ').map(OsString::from).collect(), &specs)?.flags;
    flags.retain(|flag| {
        let name = flag.spec.name();
        let rivals = RIVALS.iter().copied().filter(|group| group.contains(&name)).flatten();
        !rivals.chain([&name]).any(|name| chosen.contains(name))
    });
    Ok(flags)
}

pub fn spelled(flags: &[Given]) -> String {
    flags.iter().map(Given::to_string).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_candidate_is_valid_and_changes_the_default_settings() {
        let default = rbolt::Options::tuned("in", "out", "profile");
        assert_eq!(format!("{:?}", flags::adjust(&default, &[]).unwrap()), format!("{default:?}"));
        for candidate in CANDIDATES {
            let flags = flags_of(candidate, &[]).unwrap();
            assert_eq!(spelled(&flags), *candidate);
            assert_ne!(
                format!("{:?}", flags::adjust(&default, &flags).unwrap()),
                format!("{default:?}"),
                "-O already has {candidate}"
            );
        }
        for name in RIVALS.concat() {
            assert!(flags::adjusting_specs().any(|spec| spec.name() == name), "{name}");
        }
    }

    #[test]
    fn the_user_s_flags_are_not_overridden() {
        let left = |chosen| spelled(&flags_of("-inline-all -icp=all -align-blocks", chosen).unwrap());
        assert_eq!(left(&["indirect-call-promotion", "o"]), "-inline-all -align-blocks");
        assert_eq!(left(&["no-inline", "align-blocks"]), "-icp=all");
    }
}
