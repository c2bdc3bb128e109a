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

impl SplitStrategyName {
    pub fn resolve(self, warnings: &mut Vec<String>) -> SplitStrategy {
        match self {
            Self::Profile2 => SplitStrategy::Profile,
            Self::Random2 => SplitStrategy::RandomTwo,
            Self::RandomN => SplitStrategy::RandomMany,
            Self::All => SplitStrategy::All,
            Self::Cdsplit => {
                warnings.push(substitution("-split-strategy", self, Self::Profile2));
                SplitStrategy::Profile
            }
        }
    }
}

impl BlockOrderName {
    pub fn resolve(self, warnings: &mut Vec<String>) -> BlockOrder {
        let nearest = match self {
            Self::None => return BlockOrder::None,
            Self::ExtTsp => return BlockOrder::ExtTsp,
            Self::Reverse => return BlockOrder::Reverse,
            Self::ClusterShuffle => return BlockOrder::Random,
            Self::Normal | Self::BranchPredictor => Self::ExtTsp,
        };
        warnings.push(substitution("-reorder-blocks", self, nearest));
        nearest.resolve(warnings)
    }
}

impl FunctionOrderName {
    pub fn resolve(self, warnings: &mut Vec<String>) -> FunctionOrder {
        let nearest = match self {
            Self::None => return FunctionOrder::None,
            Self::Cdsort => return FunctionOrder::CdSort,
            Self::Hfsort => return FunctionOrder::C3,
            Self::ExecCount | Self::PettisHansen => Self::Hfsort,
            Self::Random => return FunctionOrder::Random,
            Self::User => Self::None,
        };
        warnings.push(substitution("-reorder-functions", self, nearest));
        nearest.resolve(warnings)
    }
}

fn substitution<T: ValueEnum>(flag: &str, asked: T, used: T) -> String {
    let name = |order: T| order.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
    format!("{flag}={} is not implemented yet; using {}", name(asked), name(used))
}
