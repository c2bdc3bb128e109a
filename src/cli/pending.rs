//! llvm-bolt's flags that rbolt does not act on yet.
//!
//! Build scripts pass these, and the output is correct without them, so they are checked and warned of, not refused.

use anyhow::Result;

use self::Kind::{Choice, Fixed, Number, Pass, Switch, Text};
use super::syntax::{Given, Spec};
use super::values::{boolean, integer};

/// The value that a flag takes, and which values ask for something.
#[derive(Clone, Copy)]
enum Kind {
    /// Off by default.
    Switch,
    /// On by default, and rbolt cannot turn it off.
    Fixed,
    /// On by default, for a step that rbolt does not have. Neither value asks for anything.
    Pass,
    /// With its default, if a script might spell that out.
    Number(Option<u64>),
    Text,
    /// One of these words. The first is the default.
    Choice(&'static [&'static str]),
}

const ZERO: Kind = Number(Some(0));
const TUNING: Kind = Number(None);

/// Each flag's names, separated by spaces, and its kind.
const FLAGS: &[(&str, Kind)] = &[
    // Profiles.
    ("itrace", Text),
    ("spe", Switch),
    ("stale-matching-cost-block-dec", Number(Some(150))),
    ("stale-matching-cost-block-inc", Number(Some(150))),
    ("stale-matching-cost-block-unknown-inc", Number(Some(1))),
    ("stale-matching-cost-jump-dec", Number(Some(150))),
    ("stale-matching-cost-jump-inc", Number(Some(150))),
    ("stale-matching-cost-jump-unknown-ft-inc", Number(Some(3))),
    ("stale-matching-cost-jump-unknown-inc", Number(Some(140))),
    ("stale-matching-even-flow-distribution", Pass),
    ("stale-matching-join-islands", Pass),
    ("stale-matching-max-func-size", Number(Some(10_000))),
    ("stale-matching-min-matched-block", ZERO),
    ("stale-matching-rebalance-unknown", Switch),
    ("stale-matching-with-pseudo-probes", Switch),
    // Instrumentation.
    ("instrument-calls", Fixed),
    ("instrument-hot-only", Switch),
    ("instrumentation-max-size", TUNING),
    ("no-lse-atomics", Switch),
    ("runtime-lib-init-hook", Choice(&["entry_point", "init", "init_array"])),
    // Layout.
    ("reorder-data", Text),
    ("reorder-data-algo", Choice(&["count", "funcs"])),
    ("reorder-data-inplace", Switch),
    ("reorder-data-max-bytes", TUNING),
    ("reorder-data-max-symbols", TUNING),
    // Changes to the code.
    ("assume-abi", Switch),
    ("frame-opt", Choice(&["none", "hot", "all"])),
    ("icp-calls-remaining-percent-threshold", TUNING),
    ("icp-calls-total-percent-threshold", TUNING),
    ("icp-eliminate-loads", Pass),
    ("icp-funcs", Text),
    ("icp-inline", Switch),
    ("icp-jt-remaining-percent-threshold", TUNING),
    ("icp-jt-total-percent-threshold", TUNING),
    ("icp-jump-tables-targets icp-jt-targets", Switch),
    ("icp-old-code-sequence", Switch),
    ("icp-top-callsites", TUNING),
    ("indirect-call-promotion-calls-topn icp-calls-topn", ZERO),
    ("indirect-call-promotion-jump-tables-topn icp-jt-topn", ZERO),
    ("indirect-call-promotion-mispredict-threshold icp-mp-threshold", ZERO),
    ("indirect-call-promotion-topn icp-topn", TUNING),
    ("indirect-call-promotion-use-mispredicts icp-use-mp", Switch),
    ("inline-memcpy", Switch),
    ("keep-nops", Switch),
    ("reg-reassign", Switch),
    ("sctc-mode", Choice(&["always", "preserve", "heuristic"])),
    ("shorten-instructions", Pass),
    ("simplify-rodata-loads", Switch),
    ("strip-rep-ret", Pass),
    ("tail-duplication", Choice(&["none", "aggressive", "moderate", "cache"])),
    ("x86-align-branch", Text),
    ("x86-align-branch-boundary", ZERO),
    ("x86-align-branch-boundary-hot-only", Pass),
    ("x86-branches-within-32B-boundaries", Switch),
    ("x86-strip-redundant-address-size", Pass),
];

/// Every name of every flag in the table.
pub fn specs<'a>() -> impl Iterator<Item = Spec<'a>> {
    FLAGS.iter().flat_map(|&(names, kind)| {
        names.split(' ').map(move |name| Spec { name, id: names, needs_value: kind.needs_value(), recorded: true })
    })
}

/// Each flag's names, and whether any use of it is warned of.
#[cfg(test)]
pub fn all() -> impl Iterator<Item = (&'static str, bool)> {
    FLAGS.iter().map(|&(names, kind)| (names, !matches!(kind, Pass)))
}

#[cfg(test)]
pub fn has(id: &str) -> bool {
    kind_of(id).is_some()
}

fn kind_of(id: &str) -> Option<Kind> {
    FLAGS.iter().find(|&&(names, _)| names == id).map(|&(_, kind)| kind)
}

/// Checks every value, and returns one warning for each flag that ends up asking for something.
pub fn check(given: &[Given]) -> Result<Vec<String>> {
    let mut asking: Vec<&Given> = Vec::new();
    for (flag, kind) in given.iter().filter_map(|flag| Some((flag, kind_of(flag.spec.id)?))) {
        let asks = flag.read(|value| kind.asks(value))?;
        asking.retain(|earlier| earlier.spec.id != flag.spec.id);
        if asks {
            asking.push(flag);
        }
    }
    Ok(asking.iter().map(|flag| format!("{flag} is accepted but does nothing yet")).collect())
}

impl Kind {
    fn needs_value(self) -> bool {
        match self {
            Switch | Fixed | Pass => false,
            Number(_) | Text | Choice(_) => true,
        }
    }

    /// Whether `value` asks for something that rbolt does not do.
    fn asks(self, value: &str) -> Result<bool, String> {
        match self {
            Switch => boolean(value),
            Fixed => boolean(value).map(|on| !on),
            Pass => boolean(value).map(|_| false),
            Number(default) => integer(value).map(|number| Some(number) != default),
            Text => Ok(!value.is_empty()),
            Choice(words) => match words.iter().position(|&word| word == value) {
                Some(position) => Ok(position > 0),
                None => Err(format!("expected one of {}", words.join(", "))),
            },
        }
    }
}
