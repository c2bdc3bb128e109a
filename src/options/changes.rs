//! The passes that change code, and not only its place.

/// What may be done to the code of an optimized file.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Changes {
    /// Which identical functions share one copy.
    pub folding: Folding,
    /// Which leaf functions are copied into their callers.
    pub inlining: Inlining,
    /// When ordering functions, take the calls that were inlined off their callee's count.
    pub discount_inlined: bool,
    /// Which calls go straight through the GOT, and not by way of the PLT.
    pub plt_calls: PltCalls,
    /// Test for the usual target of an indirect call, and call it directly.
    pub promote_calls: bool,
    /// Test for the usual case of a switch, and branch to it directly.
    pub promote_switches: bool,
    /// Where the copies of jump tables go.
    pub jump_tables: JumpTables,
    /// Send a jump to a jump straight on.
    pub shorten_double_jumps: bool,
    /// Turn a branch to a tail call into a conditional tail call.
    pub conditional_tail_calls: bool,
    /// Drop a branch whose two sides are the same.
    pub drop_useless_branches: bool,
    /// Drop the blocks that those three leave with no way in.
    pub drop_unreachable: bool,
    /// Put a trap after each indirect tail call, which stops the processor from decoding on.
    pub trap_after_tail_calls: bool,
}

impl Default for Changes {
    fn default() -> Self {
        Self {
            folding: Folding::None,
            inlining: Inlining::None,
            discount_inlined: false,
            plt_calls: PltCalls::None,
            promote_calls: false,
            promote_switches: false,
            jump_tables: JumpTables::InOrder,
            shorten_double_jumps: false,
            conditional_tail_calls: true,
            drop_useless_branches: false,
            drop_unreachable: true,
            trap_after_tail_calls: false,
        }
    }
}

/// Which identical functions share one copy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Folding {
    /// None.
    None,
    /// Those whose address is never taken.
    Safe,
    /// All, so that two functions may then have one address.
    All,
}

/// Which leaf functions are copied into their callers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Inlining {
    /// None.
    None,
    /// Those of up to 16 bytes.
    Small,
    /// Those of up to 128 bytes.
    All,
}

/// Which calls go straight through the GOT.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum PltCalls {
    /// None.
    None,
    /// Those that ran.
    Hot,
    /// All, in the functions that move.
    All,
}

/// Where the copies of jump tables go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum JumpTables {
    /// There are none: a function with a jump table stays where it is.
    Stay,
    /// In the input's order of functions.
    InOrder,
    /// In the output's order of functions, so that those of hot ones lie together.
    ByFunction,
    /// The same, with those that were used before all others.
    ByUse,
}
