//! The flags that change code, and not only its place.

use rbolt::{Changes, Folding, Inlining, JumpTables, Options, PltCalls};

use super::Settings;
use super::definition::{Flag, switch, value};
use crate::cli::values::{Choices, choose, words};

/// Old releases of llvm-bolt took a number, or nothing.
const FOLDINGS: Choices<Folding> = &[("none 0", Folding::None), ("all 1 ", Folding::All), ("safe", Folding::Safe)];
const PLT_CALLS: Choices<PltCalls> = &[("none", PltCalls::None), ("hot", PltCalls::Hot), ("all", PltCalls::All)];
/// Whether calls, and whether switches, are promoted.
const PROMOTIONS: Choices<(bool, bool)> =
    &[("none", (false, false)), ("calls", (true, false)), ("jump-tables", (false, true)), ("all", (true, true))];
const TABLE_PLACES: Choices<JumpTables> = &[
    ("none", JumpTables::Stay),
    ("move basic", JumpTables::InOrder),
    ("split", JumpTables::ByFunction),
    ("aggressive", JumpTables::ByUse),
];
const DUPLICATIONS: Choices<bool> = &[("none", false), ("cache aggressive moderate", true)];
const PEEPHOLES: Choices<Peephole> = &[
    ("none", Peephole::None),
    ("double-jumps", Peephole::DoubleJumps),
    ("tailcall-traps", Peephole::TailcallTraps),
    ("useless-branches", Peephole::UselessBranches),
    ("all", Peephole::All),
];

pub static FLAGS: &[Flag<Settings>] = &[
    value(
        "icf",
        "WHICH",
        "Let identical functions share their code: none (default), safe, or all, which may give two functions one address",
        |s: &mut Settings, word| choose(word, FOLDINGS).map(|which| s.options.changes.folding = which),
    )
    .or_alone("all")
    .completed_by(|| words(FOLDINGS)),
    switch("inline-all", "Inline leaf functions of up to 128 bytes at the calls that ran", |s, on| {
        s.changes.inline_all = Some(on)
    }),
    switch("inline-small-functions", "Inline leaf functions of up to 16 bytes at the calls that ran", |s, on| {
        s.changes.inline_small = Some(on)
    }),
    switch("inline-hot", "At hot calls, inline what the callee usually runs before it needs a frame; -enable-bat turns this off", |s, on| {
        s.options.changes.inline_hot = on
    }),
    switch("inline-ap", "When ordering functions, subtract the inlined calls from their callee's count", |s, on| {
        s.options.changes.discount_inlined = on
    }),
    switch("no-inline", "Inline nothing, whatever other flags say", |s, on| s.changes.no_inline = on),
    value("plt", "WHICH", "Make calls go straight through the GOT, and skip the PLT: none (default), hot or all", |s: &mut Settings, word| {
        choose(word, PLT_CALLS).map(|which| s.options.changes.plt_calls = which)
    })
    .completed_by(|| words(PLT_CALLS)),
    switch("bind-own-calls", "Make a library's calls of its own exported functions direct, so that they can no longer be interposed", |s, on| {
        s.options.changes.bind_own_calls = on
    }),
    value(
        "indirect-call-promotion icp",
        "WHICH",
        "Make indirect branches test for their usual target, and go to it directly: none (default), calls, jump-tables or all",
        |s: &mut Settings, word| {
            (s.options.changes.promote_calls, s.options.changes.promote_switches) = choose(word, PROMOTIONS)?;
            Ok(())
        },
    )
    .completed_by(|| words(PROMOTIONS)),
    value(
        "jump-tables",
        "HOW",
        "Order the copies of jump tables as in the input (basic or move, the default), by their functions' new order (split), or with the used ones first (aggressive); with none, a function that has a table does not move",
        |s: &mut Settings, word| choose(word, TABLE_PLACES).map(|how| s.options.changes.jump_tables = how),
    )
    .completed_by(|| words(TABLE_PLACES)),
    value(
        "peepholes",
        "LIST",
        "Make these small changes to branches: any of double-jumps, useless-branches and tailcall-traps, or all, or none (default)",
        |s: &mut Settings, list| {
            for word in list.split(',') {
                s.changes.peepholes.push(choose(word, PEEPHOLES)?);
            }
            Ok(())
        },
    )
    .completed_by(|| words(PEEPHOLES)),
    switch(
        "simplify-conditional-tail-calls",
        "Turn a conditional branch to a tail call into one conditional jump [default: true]",
        |s, on| s.options.changes.conditional_tail_calls = on,
    ),
    switch("remove-nops", "Leave the no-ops out of the blocks that ran, unless a tracer or an erratum needs them", |s, on| {
        s.options.changes.remove_nops = on
    }),
    switch("shorten-instructions", "Give the instructions of the blocks that ran their shortest encodings, on x86-64", |s, on| {
        s.options.changes.shorten_instructions = on
    }),
    value(
        "tail-duplication",
        "HOW",
        "Copy the code that a hot jump leads to, so that control falls into it: none (default), or cache, which aggressive and moderate also select",
        |s: &mut Settings, word| choose(word, DUPLICATIONS).map(|on| s.options.changes.duplicate_tails = on),
    )
    .completed_by(|| words(DUPLICATIONS)),
    switch("eliminate-unreachable", "Drop the blocks that simplified branches no longer lead to [default: true]", |s, on| {
        s.options.changes.drop_unreachable = on
    }),
];

#[derive(Clone, Copy, PartialEq)]
enum Peephole {
    None,
    DoubleJumps,
    TailcallTraps,
    UselessBranches,
    All,
}

#[derive(Default)]
pub struct Deferred {
    inline_all: Option<bool>,
    inline_small: Option<bool>,
    no_inline: bool,
    peepholes: Vec<Peephole>,
}

impl Deferred {
    pub fn finish(self, options: &mut Options) {
        let changes = &mut options.changes;
        changes.inlining = if self.no_inline {
            Inlining::None
        } else if self.inline_all.unwrap_or(changes.inlining == Inlining::All) {
            Inlining::All
        } else if self.inline_small.unwrap_or(changes.inlining == Inlining::Small) {
            Inlining::Small
        } else {
            Inlining::None
        };
        // The address translation note credits inlined code to its call, so the callee would seem cold in the next profile.
        changes.inline_hot &= !self.no_inline && !options.address_translation;
        // The lists that are given add up, and together replace the default one.
        if !self.peepholes.is_empty() {
            let has = |peephole| self.peepholes.contains(&peephole) || self.peepholes.contains(&Peephole::All);
            changes.shorten_double_jumps = has(Peephole::DoubleJumps);
            changes.drop_useless_branches = has(Peephole::UselessBranches);
            changes.trap_after_tail_calls = has(Peephole::TailcallTraps);
        }
    }
}

/// Whether any change is asked for that may make the program faster without a new layout.
pub fn optimizes(changes: &Changes) -> bool {
    changes.folding != Folding::None
        || changes.inlining != Inlining::None
        || changes.inline_hot
        || changes.bind_own_calls
        || changes.duplicate_tails
        || changes.plt_calls != PltCalls::None
        || changes.promote_calls
        || changes.promote_switches
}
