//! llvm-bolt's flags that rbolt does not act on yet.
//!
//! Build scripts pass these, and the output is correct without them, so they are checked and warned of, not refused.

use anyhow::Result;

use self::Kind::{Choice, Fixed, Number, Pass, Switch, Text};
use super::definition::{Spec, Takes};
use crate::cli::syntax::Given;
use crate::cli::values::{boolean, integer};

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

const fn pending(names: &'static str, kind: Kind, help: &'static str) -> (Spec, Kind) {
    let takes = match kind {
        Switch | Fixed | Pass => Takes::Switch,
        Number(_) | Text | Choice(_) => Takes::Value("VALUE"),
    };
    (Spec::new(names, takes, help), kind)
}

static FLAGS: &[(Spec, Kind)] = &[
    // Profiles.
    pending("itrace", Text, "llvm-bolt decodes a hardware instruction trace with these options"),
    pending("spe", Switch, "llvm-bolt reads a recording by Arm's Statistical Profiling Extension"),
    pending(
        "stale-matching-cost-block-dec",
        Number(Some(150)),
        "llvm-bolt charges this much for lowering a block's count when it repairs a stale profile",
    ),
    pending(
        "stale-matching-cost-block-inc",
        Number(Some(150)),
        "llvm-bolt charges this much for raising a block's count when it repairs a stale profile",
    ),
    pending(
        "stale-matching-cost-block-unknown-inc",
        Number(Some(1)),
        "llvm-bolt charges this much for raising an unknown block count in a stale profile",
    ),
    pending(
        "stale-matching-cost-jump-dec",
        Number(Some(150)),
        "llvm-bolt charges this much for lowering a jump's count when it repairs a stale profile",
    ),
    pending(
        "stale-matching-cost-jump-inc",
        Number(Some(150)),
        "llvm-bolt charges this much for raising a jump's count when it repairs a stale profile",
    ),
    pending(
        "stale-matching-cost-jump-unknown-ft-inc",
        Number(Some(3)),
        "llvm-bolt charges this much for raising an unknown fall-through count in a stale profile",
    ),
    pending(
        "stale-matching-cost-jump-unknown-inc",
        Number(Some(140)),
        "llvm-bolt charges this much for raising an unknown jump count in a stale profile",
    ),
    pending(
        "stale-matching-even-flow-distribution",
        Pass,
        "llvm-bolt spreads inferred counts evenly over paths that are equally likely",
    ),
    pending(
        "stale-matching-join-islands",
        Pass,
        "llvm-bolt connects isolated groups of blocks that have inferred counts",
    ),
    pending(
        "stale-matching-max-func-size",
        Number(Some(10_000)),
        "llvm-bolt infers no counts for functions above this size",
    ),
    pending(
        "stale-matching-min-matched-block",
        ZERO,
        "llvm-bolt infers a function's counts only if this share of its blocks match",
    ),
    pending(
        "stale-matching-rebalance-unknown",
        Switch,
        "llvm-bolt spreads inferred counts evenly over blocks whose counts are unknown",
    ),
    pending(
        "stale-matching-with-pseudo-probes",
        Switch,
        "llvm-bolt matches the blocks of a stale profile by pseudo probes",
    ),
    // Instrumentation.
    pending("instrument-calls", Fixed, "llvm-bolt can be told to leave calls uncounted, which rbolt always counts"),
    pending("instrumentation-max-size", TUNING, "llvm-bolt limits the memory that its counting runtime allocates"),
    pending("no-lse-atomics", Switch, "llvm-bolt counts without the atomic instructions of Armv8.1"),
    pending(
        "runtime-lib-init-hook",
        Choice(&["entry_point", "init", "init_array"]),
        "llvm-bolt starts its runtime from the entry point, DT_INIT or .init_array",
    ),
    // Layout.
    pending("reorder-data", Text, "llvm-bolt reorders the objects in these data sections"),
    pending(
        "reorder-data-algo",
        Choice(&["count", "funcs"]),
        "llvm-bolt orders data by access counts or by the functions that use it",
    ),
    pending("reorder-data-inplace", Switch, "llvm-bolt reorders data within its original section"),
    pending("reorder-data-max-bytes", TUNING, "llvm-bolt reorders at most this many bytes of data"),
    pending("reorder-data-max-symbols", TUNING, "llvm-bolt reorders at most this many data objects"),
    // Changes to the code.
    pending("assume-abi", Switch, "llvm-bolt assumes that every function keeps to the calling convention"),
    pending(
        "frame-opt",
        Choice(&["none", "hot", "all"]),
        "llvm-bolt removes or moves the saves and restores of registers in stack frames",
    ),
    pending(
        "icp-calls-remaining-percent-threshold",
        TUNING,
        "llvm-bolt promotes a call target only if it has this share of the calls not yet promoted",
    ),
    pending(
        "icp-calls-total-percent-threshold",
        TUNING,
        "llvm-bolt promotes a call target only if it has this share of all calls at its site",
    ),
    pending(
        "icp-eliminate-loads",
        Pass,
        "llvm-bolt uses a memory profile to avoid loading the target of a promoted call",
    ),
    pending("icp-funcs", Text, "llvm-bolt promotes indirect calls only in these functions"),
    pending("icp-inline", Switch, "llvm-bolt promotes only the call targets that it can inline"),
    pending(
        "icp-jt-remaining-percent-threshold",
        TUNING,
        "llvm-bolt promotes a switch case only if it has this share of the jumps not yet promoted",
    ),
    pending(
        "icp-jt-total-percent-threshold",
        TUNING,
        "llvm-bolt promotes a switch case only if it has this share of all jumps through its table",
    ),
    pending(
        "icp-jump-tables-targets icp-jt-targets",
        Switch,
        "llvm-bolt tests a promoted switch by its target address, and not by its index",
    ),
    pending("icp-old-code-sequence", Switch, "llvm-bolt uses an older instruction sequence for promoted calls"),
    pending(
        "icp-top-callsites",
        TUNING,
        "llvm-bolt promotes only the hottest call sites, up to this share of all indirect calls",
    ),
    pending(
        "indirect-call-promotion-calls-topn icp-calls-topn",
        ZERO,
        "llvm-bolt promotes at most this many targets of an indirect call",
    ),
    pending(
        "indirect-call-promotion-jump-tables-topn icp-jt-topn",
        ZERO,
        "llvm-bolt promotes at most this many cases of a switch",
    ),
    pending(
        "indirect-call-promotion-mispredict-threshold icp-mp-threshold",
        ZERO,
        "llvm-bolt promotes only the calls that are mispredicted this often",
    ),
    pending(
        "indirect-call-promotion-topn icp-topn",
        TUNING,
        "llvm-bolt promotes at most this many targets of an indirect call or a switch",
    ),
    pending(
        "indirect-call-promotion-use-mispredicts icp-use-mp",
        Switch,
        "llvm-bolt chooses the calls to promote by their mispredictions",
    ),
    pending("inline-memcpy", Switch, "llvm-bolt replaces calls of memcpy with inline code"),
    pending("keep-nops", Switch, "llvm-bolt keeps the no-op instructions that it would otherwise remove"),
    pending("reg-reassign", Switch, "llvm-bolt swaps registers so that hot instructions get shorter encodings"),
    pending(
        "sctc-mode",
        Choice(&["always", "preserve", "heuristic"]),
        "llvm-bolt decides by this rule which conditional tail calls to simplify",
    ),
    pending("simplify-rodata-loads", Switch, "llvm-bolt replaces loads of read-only data with constants"),
    pending("strip-rep-ret", Pass, "llvm-bolt removes the redundant prefix from `rep ret`"),
    pending("x86-align-branch", Text, "llvm-bolt keeps these kinds of branch from crossing an alignment boundary"),
    pending("x86-align-branch-boundary", ZERO, "llvm-bolt keeps branches from crossing a multiple of this many bytes"),
    pending("x86-align-branch-boundary-hot-only", Pass, "llvm-bolt aligns branches in hot code alone"),
    pending(
        "x86-branches-within-32B-boundaries",
        Switch,
        "llvm-bolt keeps branches from crossing 32-byte boundaries, for an erratum of Intel processors",
    ),
    pending("x86-strip-redundant-address-size", Pass, "llvm-bolt removes address-size prefixes that have no effect"),
];

pub fn specs() -> impl Iterator<Item = &'static Spec> {
    FLAGS.iter().map(|(spec, _)| spec)
}

/// Whether any use of the flag is warned of.
#[cfg(test)]
pub fn warns(spec: &Spec) -> bool {
    !matches!(kind_of(spec), Some(Pass))
}

fn kind_of(spec: &Spec) -> Option<Kind> {
    FLAGS.iter().find(|(pending, _)| pending.names == spec.names).map(|&(_, kind)| kind)
}

/// Checks every value, and returns one warning for each flag that ends up asking for something.
pub fn check(given: &[Given]) -> Result<Vec<String>> {
    let mut asking: Vec<&Given> = Vec::new();
    for (flag, kind) in given.iter().filter_map(|flag| Some((flag, kind_of(flag.spec)?))) {
        let asks = flag.read(|value| kind.asks(value))?;
        asking.retain(|earlier| earlier.spec.names != flag.spec.names);
        if asks {
            asking.push(flag);
        }
    }
    Ok(asking.iter().map(|flag| format!("{flag} is accepted but does nothing yet")).collect())
}

impl Kind {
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
