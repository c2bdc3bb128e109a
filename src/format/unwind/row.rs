//! Unwind rows, and the pool that holds the parts which they share.

use gimli::Register;
use rustc_hash::FxHashMap;

/// How to find the caller's frame from one instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Row {
    pub cfa: Cfa,
    pub rules: RulesId,
    /// Bytes of outgoing arguments, which a landing pad expects to have been popped.
    pub args_size: u32,
    /// Whether the return address is signed. CFI toggles this, but a row holds the state.
    pub signed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cfa {
    Register(Register, i32),
    Expression(ExpressionId),
}

/// Where a register's value in the caller is. Offsets are in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Rule {
    Undefined,
    Same,
    Offset(i32),
    ValueOffset(i32),
    Register(Register),
    Expression(ExpressionId),
    ValueExpression(ExpressionId),
}

/// The rule of each register that has one, sorted by register.
pub type Rules = [(Register, Rule)];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RulesId(u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ExpressionId(u32);

/// The sets of rules and the expressions that a function's rows refer to by id. A function has many rows but few
/// distinct sets of rules, and almost never an expression.
#[derive(Default)]
pub struct Pool {
    rules: Vec<Box<Rules>>,
    pub expressions: Vec<Box<[u8]>>,
}

/// Fills a pool, so that equal parts get equal ids.
#[derive(Default)]
pub struct Interner {
    pub pool: Pool,
    rules: FxHashMap<Box<Rules>, RulesId>,
    expressions: FxHashMap<Box<[u8]>, ExpressionId>,
}

impl Pool {
    pub fn rules(&self, id: RulesId) -> &Rules {
        &self.rules[id.0 as usize]
    }

    pub fn expression(&self, id: ExpressionId) -> &[u8] {
        &self.expressions[id.0 as usize]
    }
}

impl Interner {
    pub fn rules(&mut self, rules: &Rules) -> RulesId {
        // Searching a few sets is quicker than hashing, and most functions have only a few.
        const SEARCHED: usize = 8;
        let among_first = self.pool.rules.iter().take(SEARCHED).position(|known| **known == *rules);
        if let Some(id) = among_first.map(|index| RulesId(index as u32)).or_else(|| self.rules.get(rules).copied()) {
            return id;
        }
        let id = RulesId(self.pool.rules.len() as u32);
        if self.pool.rules.len() >= SEARCHED {
            self.rules.insert(rules.into(), id);
        }
        self.pool.rules.push(rules.into());
        id
    }

    pub fn expression(&mut self, bytes: &[u8]) -> ExpressionId {
        *self.expressions.entry(bytes.into()).or_insert_with(|| {
            self.pool.expressions.push(bytes.into());
            ExpressionId(self.pool.expressions.len() as u32 - 1)
        })
    }
}

pub fn rule_of(rules: &Rules, register: Register) -> Option<Rule> {
    rules.iter().find(|(known, _)| *known == register).map(|&(_, rule)| rule)
}

pub fn set_rule(rules: &mut Vec<(Register, Rule)>, register: Register, rule: Option<Rule>) {
    match (rules.binary_search_by_key(&register, |&(known, _)| known), rule) {
        (Ok(index), Some(rule)) => rules[index].1 = rule,
        (Ok(index), None) => drop(rules.remove(index)),
        (Err(index), Some(rule)) => rules.insert(index, (register, rule)),
        (Err(_), None) => {}
    }
}
