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
    /// A cut by the profile must take more than this many bytes out of the hot code.
    pub threshold: u32,
    /// Whether every cold block gets a copy, though some could run where they are. `None` copies if little moves.
    pub copies_cold: Option<bool>,
}

/// Where a function is cut. The random ones and `All` need no profile, and are meant for testing.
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

/// Which blocks start on a boundary.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct BlockAlignment {
    /// A power of two, up to 256.
    pub boundary: u32,
    /// How often a block must run, as a percentage of its function's calls.
    pub threshold_percent: u32,
    /// The fewest bytes that it must have.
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
    /// Nothing.
    Never,
    /// It is aligned for them if it fills half of one, or if the program means to remap it.
    #[default]
    IfUseful,
    /// It is aligned for them, and the output asks the kernel for them when it starts.
    AtStartUp,
}

/// Where new code goes as a whole, and the files that give or take its order.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Placement {
    /// The names for [`FunctionOrder::User`], one on each line.
    pub order_file: Option<PathBuf>,
    /// Write the order of the hot functions here, in that form.
    pub generate_order: Option<PathBuf>,
    /// Write it here too, as section names for a linker script.
    pub generate_link_sections: Option<PathBuf>,
    /// Pad before the hottest blocks.
    pub align_blocks: Option<BlockAlignment>,
    /// The boundary that hot code starts on: a power of two. `None` leaves it to `huge_pages`.
    pub align_text: Option<u32>,
    /// Put cold code first and hot code last.
    pub hot_at_end: bool,
    /// Whether hot code is aligned for huge pages, and asks for them.
    pub huge_pages: HugePages,
    /// Define `__hot_start` and `__hot_end`. `None` does if functions are reordered or instrumented.
    pub hot_text: Option<bool>,
    /// The sections whose functions remap hot code, and so stay out of it. `None` means `.stub` and `.mover`.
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
