//! llvm-bolt's names for orders and splits, and what rbolt does for each.

use clap::ValueEnum;
use rbolt::{BlockOrder, FunctionOrder, SplitStrategy};

#[derive(Clone, Copy, ValueEnum)]
pub enum BlockOrderName {
    None,
    #[value(aliases = ["cache", "cache+"])]
    ExtTsp,
    Reverse,
    Normal,
    BranchPredictor,
    ClusterShuffle,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum FunctionOrderName {
    None,
    #[value(alias = "hfsort+")]
    Cdsort,
    Hfsort,
    ExecCount,
    PettisHansen,
    Random,
    User,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum SplitStrategyName {
    Profile2,
    Cdsplit,
    Random2,
    #[value(name = "randomN")]
    RandomN,
    All,
}

impl From<SplitStrategyName> for SplitStrategy {
    fn from(name: SplitStrategyName) -> Self {
        match name {
            SplitStrategyName::Profile2 => Self::Profile,
            SplitStrategyName::Cdsplit => Self::CallDistance,
            SplitStrategyName::Random2 => Self::RandomTwo,
            SplitStrategyName::RandomN => Self::RandomMany,
            SplitStrategyName::All => Self::All,
        }
    }
}

impl From<BlockOrderName> for BlockOrder {
    fn from(name: BlockOrderName) -> Self {
        match name {
            BlockOrderName::None => Self::None,
            BlockOrderName::ExtTsp => Self::ExtTsp,
            BlockOrderName::Reverse => Self::Reverse,
            BlockOrderName::Normal => Self::Greedy,
            BlockOrderName::BranchPredictor => Self::GreedyForward,
            BlockOrderName::ClusterShuffle => Self::Random,
        }
    }
}

impl From<FunctionOrderName> for FunctionOrder {
    fn from(name: FunctionOrderName) -> Self {
        match name {
            FunctionOrderName::None => Self::None,
            FunctionOrderName::Cdsort => Self::CdSort,
            FunctionOrderName::Hfsort => Self::C3,
            FunctionOrderName::ExecCount => Self::ExecCount,
            FunctionOrderName::PettisHansen => Self::PettisHansen,
            FunctionOrderName::Random => Self::Random,
            FunctionOrderName::User => Self::User,
        }
    }
}
