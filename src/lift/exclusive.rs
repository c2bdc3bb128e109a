//! Marks the blocks of load-exclusive/store-exclusive (LL/SC) loops.
//!
//! On real processors a memory access between the load and the store can make the store fail every time, and RISC-V
//! promises progress only to a short loop that runs forward. So these blocks get no counters, and are laid out
//! together.

use crate::base::BlockId;
use crate::ir::Kind;
use crate::ir::cfg::{Cfg, Exit};

/// How many blocks after a load-exclusive are searched for its store. The limit bounds the work, and is far more than
/// any processor would allow between the two.
const WINDOW_LIMIT: usize = 32;

pub fn mark(cfg: &mut Cfg) {
    if cfg.sites.iter().all(|site| site.insn.kind != Kind::LoadExclusive) {
        return;
    }
    let accesses = |id: BlockId| {
        cfg.sites(cfg.block(id))
            .iter()
            .map(|site| site.insn.kind)
            .filter(|kind| matches!(kind, Kind::LoadExclusive | Kind::StoreExclusive))
    };
    let successors = |id: BlockId| cfg.edges(cfg.block(id)).iter().filter_map(|edge| edge.to.block());
    let mut marked = Vec::new();
    for load in cfg.ids().filter(|&id| accesses(id).any(|kind| kind == Kind::LoadExclusive)) {
        // First collect the blocks that can run while the load's reservation is held. Then keep those that lead to a
        // store-exclusive.
        let (mut open, mut next) = (vec![load], 0);
        while let Some(&id) = open.get(next).filter(|_| next < WINDOW_LIMIT) {
            let stays_open = accesses(id)
                .next_back()
                .map_or(cfg.calls(cfg.block(id)).next().is_none(), |last| last == Kind::LoadExclusive && id == load);
            for successor in successors(id).filter(|_| stays_open) {
                if !open.contains(&successor) {
                    open.push(successor);
                }
            }
            next += 1;
        }
        let (mut window, mut rest): (Vec<_>, Vec<_>) =
            open.into_iter().partition(|&id| id == load || accesses(id).next() == Some(Kind::StoreExclusive));
        let stores = window.clone();
        while let Some(index) = rest.iter().position(|&id| {
            accesses(id).next().is_none() && successors(id).any(|to| to != load && window.contains(&to))
        }) {
            window.push(rest.swap_remove(index));
        }
        // The edge that retries the load may pass through a block that is only a jump.
        let is_retry =
            |&id: &BlockId| cfg.block(id).len == 0 && cfg.block(id).exit == Exit::Jump && successors(id).eq([load]);
        marked.extend(stores.into_iter().flat_map(successors).filter(is_retry).chain(window));
    }
    for id in marked {
        cfg.blocks[id.index()].exclusive = true;
    }
}
