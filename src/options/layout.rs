//! Where code goes.

use std::path::PathBuf;

use anyhow::ensure;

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
    /// Chains along the heaviest edges, densest chain first. llvm-bolt calls it `normal`.
    Greedy,
    /// The same chains, ordered so that only loops branch backward. llvm-bolt calls it `branch-predictor`.
    GreedyForward,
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
    /// The most often called first.
    ExecCount,
    /// Pettis and Hansen's merging of the chains with the most calls between them.
    PettisHansen,
    /// As [`Placement::order_file`] lists them, and then any others that ran.
    User,
}

/// Which blocks are split off from a hot function.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Splitting {
    /// Split off every block that never ran, and not only those at the function's end.
    pub all_cold: bool,
    /// Also split off landing pads, and blocks with a call that has a landing pad.
    pub landing_pads: bool,
    /// How the points at which a function is split are chosen.
    pub strategy: SplitStrategy,
    /// A function is split by its profile only if that takes more than this many bytes out of the hot code.
    pub threshold: u32,
    /// Whether every cold block is copied to the new code, even one that could run at its old address. With `None`,
    /// they are all copied only if little code moves, or if line tables are kept.
    pub copies_cold: Option<bool>,
}

/// Where a function is split. The random strategies and `All` need no profile, and are meant for testing.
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
    /// As `Profile`, and again between hot and warm blocks where that shortens calls. llvm-bolt calls it `cdsplit`.
    CallDistance,
}

/// Which blocks are aligned, and to what boundary.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct BlockAlignment {
    /// The boundary in bytes: a power of two, up to 256.
    pub boundary: u32,
    /// A block is aligned only if it runs more often than this, as a percentage of the calls of its function.
    pub threshold_percent: u32,
    /// A block is aligned only if it has at least this many bytes.
    pub min_size: u32,
}

impl Default for BlockAlignment {
    fn default() -> Self {
        Self { boundary: 16, threshold_percent: 800, min_size: 0 }
    }
}

/// What is done to get hot code onto 2 MiB pages.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum HugePages {
    /// Hot code is not aligned for huge pages.
    Never,
    /// Hot code is aligned for huge pages if it fills half of one, or if the program means to remap it.
    #[default]
    IfUseful,
    /// Hot code is aligned for huge pages, and the output asks the kernel for them when it starts.
    AtStartUp,
}

/// Where new code goes as a whole, and the files that give or take its order.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Placement {
    /// A file of function names, one on each line, for [`FunctionOrder::User`].
    pub order_file: Option<PathBuf>,
    /// A path to write the order of the hot functions to, in the form that `order_file` takes.
    pub generate_order: Option<PathBuf>,
    /// A path to write that order to as section names, for a linker script.
    pub generate_link_sections: Option<PathBuf>,
    /// Align the hottest blocks, by padding before them.
    pub align_blocks: Option<BlockAlignment>,
    /// Pad before hot code, where the padding never runs, so that the code spans fewer cache lines.
    pub pad_lines: bool,
    /// The boundary that hot code starts on: a power of two. `None` leaves it to `huge_pages`.
    pub align_text: Option<u32>,
    /// Put cold code first and hot code last.
    pub hot_at_end: bool,
    /// Whether hot code is aligned for huge pages, and asks for them.
    pub huge_pages: HugePages,
    /// Have the output ask for huge pages for its heap and its large zero-filled data when it starts.
    pub huge_heap: bool,
    /// Whether to define `__hot_start` and `__hot_end`. With `None`, they are defined if functions are reordered or
    /// instrumented.
    pub hot_text: Option<bool>,
    /// The sections whose functions remap the hot code, and so must not be part of it. `None` means `.stub` and
    /// `.mover`.
    pub mover_sections: Option<Vec<String>>,
    /// Put new code over the old code that nothing can reach any more.
    pub use_old_text: bool,
}

impl Placement {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        let is_valid = |boundary: u32, limit: u32| boundary.is_power_of_two() && boundary <= limit;
        let (text, blocks) = (self.align_text.unwrap_or(1), self.align_blocks.map_or(1, |it| it.boundary));
        ensure!(is_valid(text, 1 << 25), "-align-text must be a power of two up to 32 MiB");
        ensure!(is_valid(blocks, 256), "-block-alignment must be a power of two up to 256");
        Ok(())
    }
}
