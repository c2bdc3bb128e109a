//! Lifting, on small programs that are built in memory for every target.

use super::lift;
use super::liveness::Liveness;
use super::scratch::{self, Arrival};
use crate::base::BlockId;
use crate::ir::cfg::{Cfg, Dest, EntryKind, Exit};
use crate::ir::{Obstacle, RegSet};
use crate::program::testing::*;

/// A program in which `main` calls `f`, which has this body. `g` is there for `f` to call or jump to.
fn calling(body: &[Asm]) -> Source {
    Source::default().function("main", &[Call("f"), Return]).function("f", body).function("g", &[Add(A, 1), Return])
}

fn graph(built: &Built<'_>) -> Cfg {
    lift(built.program, built.unit("f")).unwrap()
}

fn block(built: &Built<'_>, cfg: &Cfg, name: &'static str) -> BlockId {
    cfg.ids().find(|&id| cfg.block(id).start == built.address(name)).unwrap()
}

/// Each block as its name, its exit and where its edges lead. Every block must start at a label.
fn outline(built: &Built<'_>, cfg: &Cfg) -> Vec<String> {
    let describe = |id| {
        let block = cfg.block(id);
        let targets: Vec<_> = cfg.edges(block).iter().map(|edge| built.name(cfg.address(edge.to))).collect();
        format!("{}: {:?} {}", built.name(block.start), block.exit, targets.join(" ")).trim_end().to_owned()
    };
    cfg.ids().map(describe).collect()
}

/// A switch on register A with three cases, after `check`.
fn switch(check: &[Asm]) -> Source {
    let rest = [JumpThroughTable("table"), Label("one"), Add(B, 1), Label("two"), Add(B, 2), Label("default"), Return];
    calling(&[check, &rest].concat()).table("table", &["one", "two", "one"])
}

#[test]
fn blocks_end_at_branches_and_start_at_their_targets() {
    let body = [
        BranchIfZero(A, "else"),
        Label("then"),
        Add(A, 1),
        Jump("join"),
        Label("else"),
        Add(A, 2),
        Label("join"),
        BranchIfBelow(A, B, "then"),
        Label("exit"),
        Return,
    ];
    calling(&body).check(|built| {
        let expected = [
            "f: Branch else then",
            "then: Jump join",
            "else: FallThrough join",
            "join: Branch then exit",
            "exit: Stop",
        ];
        assert_eq!(outline(built, &graph(built)), expected);
    });
}

#[test]
fn a_call_is_a_site_and_a_tail_call_is_an_edge_out_of_the_unit() {
    calling(&[Add(A, 1), Label("call"), Call("g"), Add(A, 2), Label("tail"), Jump("g")]).check(|built| {
        let cfg = graph(built);
        let entry = cfg.block(Cfg::ENTRY);
        assert_eq!(outline(built, &cfg), ["f: Jump g"]);
        assert_eq!(cfg.edges(entry)[0].to, Dest::Outside(built.address("g")));
        assert_eq!(cfg.calls(entry).map(|call| built.name(call.addr)).collect::<Vec<_>>(), ["call"]);
    });
}

#[test]
fn bytes_that_are_no_instruction_pin_a_function_only_if_they_are_reached() {
    calling(&[Add(A, 1), Return, Invalid]).check(|built| assert_eq!(outline(built, &graph(built)), ["f: Stop"]));
    calling(&[Add(A, 1), Label("bad"), Invalid, Return]).check(|built| {
        let pin = lift(built.program, built.unit("f")).err();
        assert_eq!(pin, Some(Obstacle::Undecodable.at(built.address("bad"))));
    });
}

#[test]
fn a_call_into_the_callers_own_body_pins_it() {
    calling(&[Label("call"), Call("inner"), Return, Label("inner"), Add(A, 1), Return]).check(|built| {
        let pin = lift(built.program, built.unit("f")).err();
        assert_eq!(pin.map(|pin| pin.why), Some(Obstacle::CallsOwnBody));
    });
}

#[test]
fn a_cold_part_becomes_blocks_of_its_function() {
    calling(&[BranchIfZero(A, "f.cold"), Label("back"), Return]).function("f.cold", &[Add(A, 1), Jump("back")]).check(
        |built| {
            let cfg = graph(built);
            assert_eq!(outline(built, &cfg), ["f: Branch f.cold back", "back: Stop", "f.cold: Jump back"]);
            assert!(cfg.edges.iter().all(|edge| edge.to.block().is_some()));
        },
    );
}

#[test]
fn a_table_with_a_checked_index_is_proved_whole() {
    switch(&[BranchIfAbove(A, 2, "default"), Label("dispatch")]).check(|built| {
        let cfg = graph(built);
        assert_eq!(outline(built, &cfg)[..2], ["f: Branch default dispatch", "dispatch: Table(0) one two"]);
        let table = &cfg.tables[0];
        assert_eq!((table.dispatch.table, table.dispatch.anchor), (built.address("table"), built.address("table")));
        assert_eq!(table.entries, [0, 1, 0]);
        assert!(!table.may_leave());
    });
}

#[test]
fn the_check_of_the_index_decides_where_a_table_ends() {
    switch(&[BranchIfAbove(A, 1, "default")]).check(|built| assert_eq!(graph(built).tables[0].entries, [0, 1]));
}

#[test]
fn a_table_with_an_unchecked_index_gets_a_guard() {
    // A check of some other register proves nothing.
    for check in [&[][..], &[BranchIfAbove(B, 2, "default")]] {
        switch(check).check(|built| {
            let table = &graph(built).tables[0];
            assert_eq!(table.entries, [0, 1, 0]);
            assert!(table.dispatch.guard.is_some() && table.may_leave());
        });
    }
}

#[test]
fn a_jump_to_a_loaded_address_has_no_table_and_no_edges() {
    calling(&[Load(A, B), JumpToRegister(A)]).check(|built| {
        let cfg = graph(built);
        assert_eq!((cfg.block(Cfg::ENTRY).exit, cfg.edges.len(), cfg.tables.len()), (Exit::Indirect, 0, 0));
    });
}

#[test]
fn the_entrys_port_may_cover_a_loop_that_only_the_entry_leads_to() {
    calling(&[Add(A, 1), Label("loop"), Add(A, 2), Add(A, 3), Add(A, 4), BranchIfZero(B, "loop"), Return]).check(
        |built| {
            let cfg = graph(built);
            let ports: Vec<_> = cfg.ports.iter().map(|port| (port.block, port.room)).collect();
            assert_eq!(ports, [(Cfg::ENTRY, 16)]);
        },
    );
}

#[test]
fn a_second_way_in_gets_its_own_port_and_ends_the_entrys() {
    calling(&[Add(A, 1), Add(A, 2), Label("side"), Add(A, 3), Add(A, 4), Return])
        .function("other", &[Add(A, 5), Jump("side")])
        .check(|built| {
            let cfg = graph(built);
            let side = block(built, &cfg, "side");
            assert_eq!(cfg.block(side).entry_kind, EntryKind::Open);
            assert_eq!(cfg.ports.iter().map(|port| port.block).collect::<Vec<_>>(), [Cfg::ENTRY, side]);
            assert_eq!(u64::from(cfg.ports[0].room), built.address("side") - built.address("f"));
        });
}

#[test]
fn a_register_is_free_only_if_it_is_overwritten_before_a_call_or_a_return() {
    let body = [
        Label("clears"),
        Clear(A),
        Jump("calls"),
        Label("passes"),
        Nop,
        Jump("clears"),
        Label("calls"),
        Call("g"),
        Clear(A),
        BranchIfZero(B, "passes"),
        Label("returns"),
        Return,
    ];
    calling(&body).check(|built| {
        let cfg = graph(built);
        let arguments = super::flag_arguments::FlagArguments::default();
        let liveness = Liveness::solve(built.program, &cfg, &arguments);
        let free = |name| liveness.free_at(built.program, Dest::Block(block(built, &cfg, name)));
        assert_ne!(free("clears"), RegSet::NONE);
        assert_eq!(free("passes"), free("clears"));
        // A call overwrites only the link register, if there is one. The callee may read anything else.
        assert_eq!(free("calls") & !built.program.arch.facts().call_state, RegSet::NONE);
        assert_eq!(free("returns"), RegSet::NONE);
    });
}

#[test]
fn a_far_jump_may_use_a_register_that_its_destination_overwrites() {
    let body = [Add(A, 1), Label("reads"), Add(B, 1), Label("clears"), Clear(B), Return];
    calling(&body).check(|built| {
        let program = built.program;
        let free = |name| scratch::free_at(program, built.address(name), Arrival::Within);
        assert_eq!(free("reads"), None);
        match program.arch.capabilities().far_jumps {
            Some(_) => assert!(program.arch.facts().first_arguments.contains(free("clears").unwrap())),
            None => assert_eq!(free("clears"), None),
        }
    });
}
