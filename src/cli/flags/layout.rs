//! The flags that say where code goes.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use rbolt::{BlockAlignment, FunctionOrder, HugePages, Options};

use super::orders::{BlockOrderName, FunctionOrderName, SplitStrategyName};
use super::path;
use crate::cli::values::{boolean, integer};

#[derive(Args)]
pub struct Layout {
    /// The order of blocks in a function: ext-tsp (best), normal, branch-predictor or none (default); for testing, reverse or cluster-shuffle
    #[arg(long, value_name = "ORDER", hide_possible_values = true)]
    reorder_blocks: Option<BlockOrderName>,
    /// The order of functions: cdsort (best), hfsort, pettis-hansen, exec-count, user or none (default); for testing, random
    #[arg(long, value_name = "ORDER", hide_possible_values = true)]
    reorder_functions: Option<FunctionOrderName>,
    /// With -reorder-functions=user, put these functions first; one name on each line
    #[arg(long, value_name = "FILE")]
    function_order: Option<OsString>,
    /// Write the order of the hot functions, for -function-order
    #[arg(long, value_name = "FILE")]
    generate_function_order: Option<OsString>,
    /// Write that order as section names, for a linker script
    #[arg(long, value_name = "FILE")]
    generate_link_sections: Option<OsString>,
    /// Order functions by the size of their executed blocks [default: true]
    #[arg(long, value_name = "BOOL", value_parser = boolean)]
    reorder_functions_use_hot_size: Option<bool>,
    /// Move the cold blocks that end a hot function out of it
    #[arg(long, value_name = "BOOL", value_parser = splitting_level)]
    split_functions: Option<bool>,
    /// When splitting, move every block that never ran
    #[arg(long)]
    split_all_cold: bool,
    /// When splitting, move exception handlers too
    #[arg(long)]
    split_eh: bool,
    /// Where to split: profile2 (default), or cdsplit for warm code too; for testing, random2, randomN or all
    #[arg(long, value_name = "STRATEGY", hide_possible_values = true)]
    split_strategy: Option<SplitStrategyName>,
    /// Split only where that saves more hot bytes than this [default: 0]
    #[arg(long, value_name = "BYTES", value_parser = integer::<u32>)]
    split_threshold: Option<u32>,
    /// When splitting, give every cold block a copy in .text.cold, and run none where it is [default: if little moves]
    #[arg(long, value_name = "BOOL", value_parser = boolean)]
    split_copy_cold: Option<bool>,
    /// The seed of the random orders and splits [default: 42]
    #[arg(long, value_name = "N", value_parser = integer::<u64>)]
    bolt_seed: Option<u64>,
    /// Start functions on this boundary [default: 64]
    #[arg(long, value_name = "BYTES", value_parser = alignment)]
    align_functions: Option<u32>,
    /// Spend at most this much padding on that [default: 32]
    #[arg(long, value_name = "BYTES", value_parser = integer::<u32>)]
    align_functions_max_bytes: Option<u32>,
    /// Start the hottest blocks on a boundary, if they are mostly jumped to
    #[arg(long)]
    align_blocks: bool,
    /// That boundary [default: 16]
    #[arg(long, value_name = "BYTES", value_parser = alignment)]
    block_alignment: Option<u32>,
    /// Align only blocks that run more often than this share of their function's calls [default: 800]
    #[arg(long, value_name = "PERCENT", value_parser = integer::<u32>)]
    align_blocks_threshold: Option<u32>,
    /// Align only blocks of at least this size [default: 0]
    #[arg(long, value_name = "BYTES", value_parser = integer::<u32>)]
    align_blocks_min_size: Option<u32>,
    /// Start hot code on this boundary
    #[arg(long, value_name = "BYTES", value_parser = integer::<u32>)]
    align_text: Option<u32>,
    /// Put cold code first and hot code last
    #[arg(long)]
    hot_functions_at_end: bool,
    /// Put new code over old code that nothing can reach any more, for a smaller file
    #[arg(long)]
    use_old_text: bool,
    /// Never pad hot code to 2 MiB, which is otherwise done if it has 1 MiB or more
    #[arg(long)]
    no_huge_pages: bool,
    /// Make the output ask for huge pages for its hot code when it starts
    #[arg(long)]
    hugify: bool,
    /// Define __hot_start and __hot_end [default: true if functions are reordered]
    #[arg(long, value_name = "BOOL", value_parser = boolean)]
    hot_text: Option<bool>,
    /// Keep the functions of these sections out of the hot code [default: .stub,.mover]
    #[arg(long, value_name = "SECTIONS", value_delimiter = ',')]
    hot_text_move_sections: Vec<String>,
}

impl Layout {
    pub fn apply(&self, options: &mut Options, warnings: &mut Vec<String>) {
        options.block_order = self.reorder_blocks.map_or(options.block_order, Into::into);
        options.function_order = self.reorder_functions.map_or(options.function_order, Into::into);
        options.order_by_hot_size = self.reorder_functions_use_hot_size.unwrap_or(options.order_by_hot_size);
        options.split = self.split_functions.map_or(options.split, |on| on.then(|| options.split.unwrap_or_default()));
        if let Some(splitting) = &mut options.split {
            splitting.all_cold |= self.split_all_cold;
            splitting.copies_cold = self.split_copy_cold;
            splitting.landing_pads |= self.split_eh;
            splitting.strategy = self.split_strategy.map_or(splitting.strategy, Into::into);
            splitting.threshold = self.split_threshold.unwrap_or(0);
        }
        options.seed = self.bolt_seed.unwrap_or(options.seed);
        options.align_functions = self.align_functions.unwrap_or(options.align_functions);
        options.align_functions_max_bytes = self.align_functions_max_bytes.unwrap_or(options.align_functions_max_bytes);
        self.place(options);
        self.warn(options, warnings);
    }

    fn place(&self, options: &mut Options) {
        let placement = &mut options.placement;
        placement.order_file = path(&self.function_order).map(PathBuf::from);
        placement.generate_order = path(&self.generate_function_order).map(PathBuf::from);
        placement.generate_link_sections = path(&self.generate_link_sections).map(PathBuf::from);
        if self.align_blocks {
            let how = placement.align_blocks.insert(BlockAlignment::default());
            how.boundary = self.block_alignment.unwrap_or(how.boundary);
            how.threshold_percent = self.align_blocks_threshold.unwrap_or(how.threshold_percent);
            how.min_size = self.align_blocks_min_size.unwrap_or(how.min_size);
        }
        placement.align_text = self.align_text.filter(|&bytes| bytes > 0);
        placement.hot_at_end = self.hot_functions_at_end;
        if self.hugify && options.instrument.is_none() {
            placement.huge_pages = HugePages::AtStartUp;
        } else if self.no_huge_pages {
            placement.huge_pages = HugePages::Never;
        }
        placement.use_old_text = self.use_old_text;
        placement.hot_text = self.hot_text;
        placement.mover_sections = Some(self.hot_text_move_sections.clone()).filter(|names| !names.is_empty());
    }

    fn warn(&self, options: &Options, warnings: &mut Vec<String>) {
        let (is_counting, is_user) = (options.instrument.is_some(), options.function_order == FunctionOrder::User);
        let idle = [
            (options.placement.order_file.is_some() && !is_user, "-function-order", "without -reorder-functions=user"),
            (self.block_alignment.is_some() && !self.align_blocks, "-block-alignment", "without -align-blocks"),
            (self.hugify && is_counting, "-hugify", "with -instrument"),
            (self.hugify && self.no_huge_pages && !is_counting, "-no-huge-pages", "with -hugify"),
        ];
        warnings.extend(idle.iter().filter(|it| it.0).map(|(_, flag, when)| format!("{flag} has no effect {when}")));
    }
}

/// Old releases had levels of splitting.
fn splitting_level(text: &str) -> Result<bool, String> {
    if matches!(text, "2" | "3") { Ok(true) } else { boolean(text) }
}

fn alignment(text: &str) -> Result<u32, String> {
    let bytes = integer::<u32>(text)?.max(1);
    if bytes.is_power_of_two() { Ok(bytes) } else { Err("expected a power of two".into()) }
}
