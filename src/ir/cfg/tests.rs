use super::testing::{Builder, EXIT_LEN, describe};
use super::{Cfg, Graft, Piece, Provenance};
use crate::base::{Addr, BlockId};
use crate::ir::code::Code;

const FIRST: BlockId = BlockId(0);

fn text(bytes: &'static str) -> impl FnOnce(&mut Code) {
    move |code| code.put(bytes.as_bytes())
}

/// A block with a call at 108, which jumps to one that returns.
fn caller() -> Cfg {
    Builder::at(100).block(20, 7, &[(1, 7)]).call(108).block(4, 7, &[]).finish()
}

#[test]
fn new_code_keeps_its_order_and_counts_towards_the_size() {
    let mut cfg = caller();
    cfg.replace(FIRST, Addr(108)..Addr(112), text("stub"));
    cfg.insert(FIRST, Addr(108), text("a"));
    cfg.insert(FIRST, Addr(108), text("b"));
    cfg.insert(FIRST, Addr(112), text("c"));
    cfg.insert(FIRST, Addr(120), text("end"));
    cfg.remove(FIRST, Addr(100)..Addr(104));
    assert_eq!(describe(&cfg, 0), "104..108 +a +b =stub +c 112..120 +end B1*7");
    assert_eq!(cfg.block(FIRST).size(), 22 + u64::from(EXIT_LEN));
}

#[test]
fn a_split_shares_out_pieces_calls_and_edges() {
    let mut cfg = caller();
    cfg.insert(FIRST, Addr(116), text("late"));
    let tail = cfg.split_block(FIRST, Addr(108));
    assert_eq!([describe(&cfg, 0), describe(&cfg, 2)], ["100..108 B2*7", "108..116 +late 116..120 B1*7"]);
    assert_eq!([FIRST, tail].map(|id| cfg.calls(cfg.block(id)).count()), [0, 1]);
    assert_eq!([FIRST, tail].map(|id| cfg.block(id).size()), [8, 20]);
    assert_eq!(cfg.block_holding(FIRST, Addr(108)), Some(tail));
    assert_eq!(cfg.input_order(), [0, 2, 1].map(BlockId));
}

#[test]
fn a_clone_is_edited_apart_from_its_original() {
    let mut cfg = caller();
    let clone = cfg.clone_block(FIRST);
    cfg.replace(FIRST, Addr(108)..Addr(112), text("direct"));
    assert_eq!([describe(&cfg, 0), describe(&cfg, 2)], ["100..108 =direct 112..120 B1*7", "100..120 B1*0"]);
    assert_eq!(cfg.provenance(cfg.block(clone)), Provenance::Added);
}

#[test]
fn a_grafted_function_returns_to_the_rest_of_its_caller() {
    let callee = Builder::at(500).block(8, 70, &[(2, 10), (1, 60)]).block(4, 60, &[]).block(0, 10, &[]).finish();
    let mut cfg = caller();
    let call = *cfg.calls(cfg.block(FIRST)).next().unwrap();
    let graft = Graft { callee: &callee, blocks: &[0, 2, 1].map(BlockId), first: FIRST, call: b"call" };
    cfg.graft(FIRST, &call, &graft, |count| count / 10);
    let blocks = [0, 3, 5, 4, 2].map(|id| describe(&cfg, id));
    assert_eq!(blocks, ["100..108 B3*7", "500..508 B4*1 B5*6", "512..516 B2*6", "B2*1", "112..120 B1*7"]);
    assert_eq!(cfg.input_order(), [0, 3, 4, 5, 2, 1].map(BlockId));
    assert_eq!(cfg.provenance(cfg.block(BlockId(3))), Provenance::Inlined { call: Addr(108), is_first: true });
    assert_eq!((cfg.block_holding(FIRST, Addr(108)), cfg.block(FIRST).size()), (None, 8));
}

#[test]
fn random_edits_keep_every_byte_in_order_and_every_size_right() {
    let mut rng = fastrand::Rng::with_seed(14);
    for _ in 0..500 {
        let mut cfg = Builder::at(0).block(40, 1, &[(0, 1)]).finish();
        let mut expected: Vec<u64> = (0..40).collect();
        for _ in 0..12 {
            let at = Addr(rng.u64(..40));
            let id = cfg.block_holding(FIRST, at).unwrap();
            match rng.u8(..3) {
                0 => cfg.insert(id, at, text("x")),
                1 => drop(cfg.split_block(id, at)),
                _ => {
                    cfg.remove(id, at..at + 1);
                    expected.retain(|&byte| byte != at.0);
                }
            }
        }
        let mut copied = Vec::new();
        for block in cfg.input_order().into_iter().map(|id| cfg.block(id)) {
            let mut size = u64::from(block.last.len);
            for piece in cfg.pieces(block) {
                if let Piece::Copied { start, len } = piece {
                    copied.extend(start.0..start.0 + u64::from(len));
                    size += u64::from(len);
                } else {
                    size += 1;
                }
            }
            assert_eq!(block.size(), size);
        }
        assert_eq!(copied, expected);
    }
}

#[test]
fn a_graft_calls_the_blocks_that_it_leaves_out() {
    let callee = Builder::at(500).block(8, 70, &[(2, 10), (1, 60)]).block(4, 60, &[]).block(40, 10, &[]).finish();
    let mut cfg = caller();
    let call = *cfg.calls(cfg.block(FIRST)).next().unwrap();
    let graft = Graft { callee: &callee, blocks: &[0, 1].map(BlockId), first: FIRST, call: b"call" };
    cfg.graft(FIRST, &call, &graft, |count| count / 10);
    assert_eq!([3, 5].map(|id| describe(&cfg, id)), ["500..508 B5*1 B4*6", "+call B2*1"]);
    assert_eq!(cfg.provenance(cfg.block(BlockId(5))), Provenance::Inlined { call: Addr(108), is_first: false });
}
