//! The options of the passes that change instructions, and do not just move them.

/// What may be done to the code of an optimized file.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Changes {
    /// Which identical functions share one copy.
    pub folding: Folding,
    /// Which leaf functions are copied into their callers.
    pub inlining: Inlining,
    /// Copy a callee's fast path into the callers where the profile says that this pays.
    pub inline_hot: bool,
    /// When ordering functions, subtract the calls that were inlined from their callee's count.
    pub discount_inlined: bool,
    /// Which calls go straight through the GOT, and not by way of the PLT.
    pub plt_calls: PltCalls,
    /// Make a library's calls of its own exported functions direct, so that no other module can interpose them.
    pub bind_own_calls: bool,
    /// Test for the usual target of an indirect call, and call it directly.
    pub promote_calls: bool,
    /// Test for the usual case of a switch, and branch to it directly.
    pub promote_switches: bool,
    /// Where the copies of jump tables go.
    pub jump_tables: JumpTables,
    /// Retarget a jump that leads to another jump, so that it goes straight to the final target.
    pub shorten_double_jumps: bool,
    /// Turn a branch to a tail call into a conditional tail call.
    pub conditional_tail_calls: bool,
    /// Drop a conditional branch that leads to the same block whether or not it is taken.
    pub drop_useless_branches: bool,
    /// Drop the blocks that become unreachable when jumps are retargeted or branches are dropped.
    pub drop_unreachable: bool,
    /// Put a trap after each indirect tail call, which stops the processor from speculating into the bytes that follow.
    pub trap_after_tail_calls: bool,
    /// Leave the no-ops out of the blocks that ran, unless something needs them.
    pub remove_nops: bool,
    /// Give the instructions of the blocks that ran their shortest encodings.
    pub shorten_instructions: bool,
    /// Copy the code that a hot jump leads to, where the profile says that this pays.
    pub duplicate_tails: bool,
}

impl Default for Changes {
    fn default() -> Self {
        Self {
            folding: Folding::None,
            inlining: Inlining::None,
            inline_hot: false,
            discount_inlined: false,
            plt_calls: PltCalls::None,
            bind_own_calls: false,
            promote_calls: false,
            promote_switches: false,
            jump_tables: JumpTables::InOrder,
            shorten_double_jumps: false,
            conditional_tail_calls: true,
            drop_useless_branches: false,
            drop_unreachable: true,
            trap_after_tail_calls: false,
            remove_nops: false,
            shorten_instructions: false,
            duplicate_tails: false,
        }
    }
}

/// Which identical functions share one copy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Folding {
    /// No functions are folded.
    None,
    /// Identical functions are folded if their addresses are never taken.
    Safe,
    /// All identical functions are folded, so two of them may then have the same address.
    All,
}

/// Which leaf functions are copied into their callers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Inlining {
    /// No function is inlined.
    None,
    /// Leaf functions of up to 16 bytes are inlined.
    Small,
    /// Leaf functions of up to 128 bytes are inlined.
    All,
}

/// Which calls go straight through the GOT.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum PltCalls {
    /// All calls keep going through the PLT.
    None,
    /// The calls that ran in the profile bypass the PLT.
    Hot,
    /// All calls in the functions that move bypass the PLT.
    All,
}

/// Where the copies of jump tables go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum JumpTables {
    /// No table is copied, so a function with a jump table stays where it is.
    Stay,
    /// In the input's order of functions.
    InOrder,
    /// In the output's order of functions, so that the tables of hot functions lie together.
    ByFunction,
    /// In the output's order of functions, but with the tables that were used in the profile first.
    ByUse,
}
