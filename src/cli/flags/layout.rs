//! The flags that say where code goes.

use rbolt::{BlockAlignment, BlockOrder, FunctionOrder, HugePages, Options, SplitStrategy, Splitting};

use super::Settings;
use super::definition::{Flag, Takes, path, switch, value};
use crate::cli::values::{Choices, boolean, choose, integer, words};

const BLOCK_ORDERS: Choices<BlockOrder> = &[
    ("none", BlockOrder::None),
    ("ext-tsp cache cache+", BlockOrder::ExtTsp),
    ("reverse", BlockOrder::Reverse),
    ("normal", BlockOrder::Greedy),
    ("branch-predictor", BlockOrder::GreedyForward),
    ("cluster-shuffle", BlockOrder::Random),
];
const FUNCTION_ORDERS: Choices<FunctionOrder> = &[
    ("none", FunctionOrder::None),
    ("cdsort hfsort+", FunctionOrder::CdSort),
    ("hfsort", FunctionOrder::C3),
    ("exec-count", FunctionOrder::ExecCount),
    ("pettis-hansen", FunctionOrder::PettisHansen),
    ("random", FunctionOrder::Random),
    ("user", FunctionOrder::User),
];
const STRATEGIES: Choices<SplitStrategy> = &[
    ("profile2", SplitStrategy::Profile),
    ("cdsplit", SplitStrategy::CallDistance),
    ("random2", SplitStrategy::RandomTwo),
    ("randomN", SplitStrategy::RandomMany),
    ("all", SplitStrategy::All),
];

pub static FLAGS: &[Flag<Settings>] = &[
    value(
        "reorder-blocks",
        "ORDER",
        "Order the blocks of each function by ext-tsp (best), normal, branch-predictor or none (default); reverse and cluster-shuffle are for testing",
        |s: &mut Settings, word| choose(word, BLOCK_ORDERS).map(|order| s.options.block_order = order),
    )
    .completed_by(|| words(BLOCK_ORDERS)),
    value(
        "reorder-functions",
        "ORDER",
        "Order the functions by cdsort (best), hfsort, pettis-hansen, exec-count, user or none (default); random is for testing",
        |s: &mut Settings, word| choose(word, FUNCTION_ORDERS).map(|order| s.options.function_order = order),
    )
    .completed_by(|| words(FUNCTION_ORDERS)),
    path("function-order", "FILE", "With -reorder-functions=user, start with the functions that this file names, one on each line", |s, file| {
        s.options.placement.order_file = file
    }),
    path("generate-function-order", "FILE", "Write the order of the hot functions to this file, for -function-order to read", |s, file| {
        s.options.placement.generate_order = file
    }),
    path("generate-link-sections", "FILE", "Write the order of the hot functions to this file as section names, for a linker script", |s, file| {
        s.options.placement.generate_link_sections = file
    }),
    switch(
        "reorder-functions-use-hot-size",
        "When ordering functions, count only the blocks that ran towards a function's size [default: true]",
        |s, on| s.options.order_by_hot_size = on,
    ),
    value("split-functions", "", "Move the cold blocks at the end of each hot function out of the hot code", |s: &mut Settings, text| {
        splitting_level(text).map(|on| s.layout.splits = on)
    })
    .taking(Takes::Switch),
    switch("split-all-cold", "With -split-functions, move every block that never ran, wherever it lies in its function", |s, on| {
        s.layout.splitting.all_cold = on
    }),
    switch("split-eh", "With -split-functions, move cold exception handlers too", |s, on| s.layout.splitting.landing_pads = on),
    value(
        "split-strategy",
        "STRATEGY",
        "Split functions into hot and cold code (profile2, the default), or hot, warm and cold (cdsplit); random2, randomN and all are for testing",
        |s: &mut Settings, word| choose(word, STRATEGIES).map(|strategy| s.layout.splitting.strategy = strategy),
    )
    .completed_by(|| words(STRATEGIES)),
    value("split-threshold", "BYTES", "Split a function only if that takes more than this many bytes out of the hot code [default: 0]", |s, text| {
        integer(text).map(|bytes| s.layout.splitting.threshold = bytes)
    }),
    switch(
        "split-copy-cold",
        "With -split-functions, copy every cold block to .text.cold, and run none at its old address [default: true if little code moves, or debug information is kept]",
        |s, on| s.layout.splitting.copies_cold = Some(on),
    ),
    value("bolt-seed", "N", "Seed the random orders and splits with this number [default: 42]", |s, text| {
        integer(text).map(|seed| s.options.seed = seed)
    }),
    value("align-functions", "BYTES", "Start each moved function on a multiple of this many bytes [default: 64]", |s, text| {
        alignment(text).map(|bytes| s.options.align_functions = bytes)
    }),
    value("align-functions-max-bytes", "BYTES", "Spend at most this much padding on a function to satisfy -align-functions [default: 32]", |s, text| {
        integer(text).map(|bytes| s.options.align_functions_max_bytes = bytes)
    }),
    switch("align-blocks", "Align the hottest blocks, if they are reached mostly by jumps", |s, on| s.layout.aligns_blocks = on),
    value("block-alignment", "BYTES", "With -align-blocks, start each aligned block on a multiple of this many bytes [default: 16]", |s, text| {
        s.layout.has_block_boundary = true;
        alignment(text).map(|bytes| s.layout.block_alignment.boundary = bytes)
    }),
    value(
        "align-blocks-threshold",
        "PERCENT",
        "With -align-blocks, align only blocks that run more often than this percentage of their function's calls [default: 800]",
        |s, text| integer(text).map(|percent| s.layout.block_alignment.threshold_percent = percent),
    ),
    value("align-blocks-min-size", "BYTES", "With -align-blocks, align only blocks of at least this size [default: 0]", |s, text| {
        integer(text).map(|bytes| s.layout.block_alignment.min_size = bytes)
    }),
    switch("pad-cache-lines", "Pad before hot code, where the padding never runs, so that it spans fewer cache lines", |s, on| {
        s.options.placement.pad_lines = on
    }),
    value("align-text", "BYTES", "Start the hot code on a multiple of this many bytes", |s, text| {
        integer(text).map(|bytes| s.options.placement.align_text = (bytes > 0).then_some(bytes))
    }),
    switch("hot-functions-at-end", "Put the cold code first and the hot code last", |s, on| s.options.placement.hot_at_end = on),
    switch("use-old-text", "Put new code over old code that nothing can reach any more, for a smaller file", |s, on| {
        s.options.placement.use_old_text = on
    }),
    switch("no-huge-pages", "Never align the hot code to 2 MiB, which is otherwise done if there is 1 MiB or more of it", |s, on| {
        s.layout.no_huge_pages = on
    }),
    switch("hugify", "Make the output ask the kernel for huge pages for its hot code when it starts", |s, on| s.layout.hugify = on),
    switch(
        "huge-heap",
        "Make the output ask the kernel for huge pages for its heap and its large zero-filled data, which costs memory",
        |s, on| s.options.placement.huge_heap = on,
    ),
    switch(
        "hot-text",
        "Define the symbols __hot_start and __hot_end around the hot code [default: true if functions are reordered]",
        |s, on| s.options.placement.hot_text = Some(on),
    ),
    value(
        "hot-text-move-sections",
        "SECTIONS",
        "Keep the functions of these sections out of the hot code, because they remap it [default: .stub,.mover]",
        |s, list| {
            s.options.placement.mover_sections.get_or_insert_default().extend(list.split(',').map(String::from));
            Ok(())
        },
    ),
];

pub struct Deferred {
    splits: bool,
    splitting: Splitting,
    aligns_blocks: bool,
    block_alignment: BlockAlignment,
    has_block_boundary: bool,
    hugify: bool,
    no_huge_pages: bool,
}

impl Deferred {
    pub fn new(defaults: &Options) -> Self {
        Self {
            splits: defaults.split.is_some(),
            splitting: defaults.split.unwrap_or_default(),
            aligns_blocks: defaults.placement.align_blocks.is_some(),
            block_alignment: defaults.placement.align_blocks.unwrap_or_default(),
            has_block_boundary: false,
            hugify: false,
            no_huge_pages: false,
        }
    }

    pub fn finish(self, options: &mut Options, warnings: &mut Vec<String>) {
        options.split = self.splits.then_some(self.splitting);
        options.placement.align_blocks = self.aligns_blocks.then_some(self.block_alignment);
        let is_counting = options.instrument.is_some();
        if self.hugify && !is_counting {
            options.placement.huge_pages = HugePages::AtStartUp;
        } else if self.no_huge_pages {
            options.placement.huge_pages = HugePages::Never;
        }

        if options.placement.order_file.is_some() && options.function_order != FunctionOrder::User {
            warnings.push("-function-order has no effect without -reorder-functions=user".into());
        }
        if self.has_block_boundary && !self.aligns_blocks {
            warnings.push("-block-alignment has no effect without -align-blocks".into());
        }
        if options.placement.huge_heap && is_counting {
            warnings.push("-huge-heap has no effect with -instrument".into());
        }
        if self.hugify && is_counting {
            warnings.push("-hugify has no effect with -instrument".into());
        } else if self.hugify && self.no_huge_pages {
            warnings.push("-no-huge-pages has no effect with -hugify".into());
        }
    }
}

/// Whether the options ask for any layout but the input's.
pub fn optimizes(options: &Options) -> bool {
    options.block_order != BlockOrder::None
        || options.function_order != FunctionOrder::None
        || options.split.is_some()
        || options.placement.align_blocks.is_some()
        || options.placement.huge_pages == HugePages::AtStartUp
        || options.placement.huge_heap
}

/// Old releases of llvm-bolt had levels of splitting.
fn splitting_level(text: &str) -> Result<bool, String> {
    if matches!(text, "2" | "3") { Ok(true) } else { boolean(text) }
}

fn alignment(text: &str) -> Result<u32, String> {
    let bytes = integer::<u32>(text)?.max(1);
    if bytes.is_power_of_two() { Ok(bytes) } else { Err("expected a power of two".into()) }
}
