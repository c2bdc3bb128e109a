//! The flags that change code, and not only its place.

use clap::{Args, ValueEnum};
use rbolt::{Folding, Inlining, JumpTables, Options, PltCalls};

use crate::cli::values::boolean;

#[derive(Args)]
pub struct Changes {
    /// Let identical functions share code: none (default), safe, or all, which lets them share an address too
    #[arg(long, value_name = "WHICH", value_parser = folding, num_args = 0..=1, require_equals = true, default_missing_value = "")]
    icf: Option<Folding>,
    /// Copy leaf functions of up to 128 bytes into the calls that ran
    #[arg(long)]
    inline_all: bool,
    /// The same, up to 16 bytes
    #[arg(long)]
    inline_small_functions: bool,
    /// Take inlined calls off their callee's count
    #[arg(long)]
    inline_ap: bool,
    /// Inline nothing, whatever other flags say
    #[arg(long)]
    no_inline: bool,
    /// Call through the GOT and not the PLT: none (default), hot or all
    #[arg(long, value_name = "WHICH", hide_possible_values = true)]
    plt: Option<Reach>,
    /// Test for the usual target and go to it directly: none (default), calls, jump-tables or all
    #[arg(long, alias = "icp", value_name = "WHICH", hide_possible_values = true)]
    indirect_call_promotion: Option<Promotion>,
    /// Jump tables: basic or move (default), split (by hot function), aggressive (by use), none (leave such functions)
    #[arg(long, value_name = "HOW", hide_possible_values = true)]
    jump_tables: Option<TablePlace>,
    /// Any of double-jumps, useless-branches and tailcall-traps, or all
    #[arg(long, value_name = "LIST", value_delimiter = ',', hide_possible_values = true)]
    peepholes: Vec<Peephole>,
    /// Turn a branch to a tail call into one conditional jump [default: true]
    #[arg(long, value_name = "BOOL", value_parser = boolean)]
    simplify_conditional_tail_calls: Option<bool>,
    /// Drop the blocks that nothing leads to any more [default: true]
    #[arg(long, value_name = "BOOL", value_parser = boolean)]
    eliminate_unreachable: Option<bool>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Reach {
    None,
    Hot,
    All,
}

#[derive(Clone, Copy, ValueEnum)]
enum Promotion {
    None,
    Calls,
    JumpTables,
    All,
}

#[derive(Clone, Copy, ValueEnum)]
enum TablePlace {
    None,
    #[value(alias = "basic")]
    Move,
    Split,
    Aggressive,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Peephole {
    None,
    DoubleJumps,
    TailcallTraps,
    UselessBranches,
    All,
}

/// It may stand bare, and old releases took a number.
fn folding(text: &str) -> Result<Folding, String> {
    match text {
        "none" | "0" => Ok(Folding::None),
        "safe" => Ok(Folding::Safe),
        "all" | "1" | "" => Ok(Folding::All),
        _ => Err("expected one of none, all, safe".into()),
    }
}

impl Changes {
    pub fn apply(&self, options: &mut Options) {
        let changes = &mut options.changes;
        let has = |peephole| self.peepholes.contains(&peephole) || self.peepholes.contains(&Peephole::All);
        changes.folding = self.icf.unwrap_or(changes.folding);
        changes.inlining = match (self.no_inline, self.inline_all, self.inline_small_functions) {
            (false, true, _) => Inlining::All,
            (false, false, true) => Inlining::Small,
            _ => Inlining::None,
        };
        changes.discount_inlined = self.inline_ap;
        changes.plt_calls = match self.plt {
            None => changes.plt_calls,
            Some(Reach::None) => PltCalls::None,
            Some(Reach::Hot) => PltCalls::Hot,
            Some(Reach::All) => PltCalls::All,
        };
        changes.promote_calls = matches!(self.indirect_call_promotion, Some(Promotion::Calls | Promotion::All));
        changes.promote_switches = matches!(self.indirect_call_promotion, Some(Promotion::JumpTables | Promotion::All));
        changes.jump_tables = match self.jump_tables {
            Some(TablePlace::None) => JumpTables::Stay,
            None => changes.jump_tables,
            Some(TablePlace::Move) => JumpTables::InOrder,
            Some(TablePlace::Split) => JumpTables::ByFunction,
            Some(TablePlace::Aggressive) => JumpTables::ByUse,
        };
        changes.shorten_double_jumps =
            has(Peephole::DoubleJumps) || (changes.shorten_double_jumps && self.peepholes.is_empty());
        changes.drop_useless_branches = has(Peephole::UselessBranches);
        changes.trap_after_tail_calls = has(Peephole::TailcallTraps);
        changes.conditional_tail_calls = self.simplify_conditional_tail_calls.unwrap_or(true);
        changes.drop_unreachable = self.eliminate_unreachable.unwrap_or(true);
    }
}
