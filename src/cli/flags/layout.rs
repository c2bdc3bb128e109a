//! The flags that say where code goes.

use clap::Args;
use rbolt::{Options, Splitting};

use super::orders::{BlockOrderName, FunctionOrderName, SplitStrategyName};
use crate::cli::values::{boolean, integer};

#[derive(Args)]
pub struct Layout {
    /// The order of blocks in a function: ext-tsp (best) or none (default); for testing, reverse or cluster-shuffle
    #[arg(long, value_name = "ORDER", hide_possible_values = true)]
    reorder_blocks: Option<BlockOrderName>,
    /// The order of functions: cdsort (best), hfsort or none (default); for testing, random
    #[arg(long, value_name = "ORDER", hide_possible_values = true)]
    reorder_functions: Option<FunctionOrderName>,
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
    /// Where to split: profile2 (default); for testing, random2, randomN or all
    #[arg(long, value_name = "STRATEGY", hide_possible_values = true)]
    split_strategy: Option<SplitStrategyName>,
    /// The seed of the random orders and splits [default: 42]
    #[arg(long, value_name = "N", value_parser = integer::<u64>)]
    bolt_seed: Option<u64>,
    /// Start functions on this boundary [default: 64]
    #[arg(long, value_name = "BYTES", value_parser = alignment)]
    align_functions: Option<u32>,
    /// Spend at most this much padding on that [default: 32]
    #[arg(long, value_name = "BYTES", value_parser = integer::<u32>)]
    align_functions_max_bytes: Option<u32>,
}

impl Layout {
    pub fn apply(&self, options: &mut Options, warnings: &mut Vec<String>) {
        if let Some(name) = self.reorder_blocks {
            options.block_order = name.resolve(warnings);
        }
        if let Some(name) = self.reorder_functions {
            options.function_order = name.resolve(warnings);
        }
        options.order_by_hot_size = self.reorder_functions_use_hot_size.unwrap_or(options.order_by_hot_size);
        if self.split_functions == Some(true) {
            let mut splitting = Splitting::default();
            splitting.all_cold = self.split_all_cold;
            splitting.landing_pads = self.split_eh;
            splitting.strategy = self.split_strategy.map(|name| name.resolve(warnings)).unwrap_or_default();
            options.split = Some(splitting);
        }
        options.seed = self.bolt_seed.unwrap_or(options.seed);
        options.align_functions = self.align_functions.unwrap_or(options.align_functions);
        options.align_functions_max_bytes = self.align_functions_max_bytes.unwrap_or(options.align_functions_max_bytes);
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
