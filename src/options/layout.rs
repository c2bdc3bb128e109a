//! Where code goes.

/// How blocks are ordered inside a function.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum BlockOrder {
    /// As in the input.
    None,
    /// The entry, then the rest backwards. It needs no profile, and is meant for testing.
    Reverse,
    /// Favour fall-throughs and short jumps, by the extended travelling-salesman score.
    ExtTsp,
    /// The entry, then the rest at random. It needs no profile, and is meant for testing.
    Random,
}

/// How functions are ordered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FunctionOrder {
    /// As in the input.
    None,
    /// Cache-directed sort.
    CdSort,
    /// Call-chain clustering, which llvm-bolt calls `hfsort`.
    C3,
    /// At random. It needs no profile, and is meant for testing.
    Random,
}

/// Which blocks leave a hot function.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Splitting {
    /// Every block that never ran, and not only those that end the function.
    pub all_cold: bool,
    /// Landing pads too, and blocks whose calls have one.
    pub landing_pads: bool,
    /// Where the cuts go.
    pub strategy: SplitStrategy,
}

/// Where a function is cut. All but the first need no profile, and are meant for testing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SplitStrategy {
    /// Between the blocks that ran and those that did not.
    #[default]
    Profile,
    /// At one random place.
    RandomTwo,
    /// At any number of random places.
    RandomMany,
    /// Before every block.
    All,
}
