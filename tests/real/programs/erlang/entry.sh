#!/usr/bin/env bash
# BEAM's JIT emits calls to the emulator's functions, and runs them on stacks of its own.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian erlang-base
export ROOTDIR=$ROOT/usr/lib/erlang EMU=beam PROGNAME=erl
BINDIR=$(echo "$ROOTDIR"/erts-*/bin)
export BINDIR
erl() { "$BINDIR/erlexec" +S 2:2 +sbwt none +sbwtdcpu none +sbwtdio none -boot no_dot_erlang -noshell -eval "$1, halt()."; }
train() { erl 'io:format("~p~n", [lists:sum(lists:seq(1, 1000))])'; }
work() {
  erl 'Self = self(),
    [spawn(fun() -> Self ! {N, erlang:phash2(maps:from_list([{I, <<I:64>>} || I <- lists:seq(1, N * 300)]))} end)
      || N <- lists:seq(1, 8)],
    Hashes = [receive {N, Hash} -> Hash end || N <- lists:seq(1, 8)],
    Table = ets:new(t, [ordered_set]), ets:insert(Table, [{H, H rem 2} || H <- Hashes]),
    {_, {Error, _}} = (catch list_to_integer("x")),
    io:format("~p~n", [{ets:match(Table, {'"'\$1'"', 1}), Error, 1 bsl 200, re:run("abbc", "b+")}])'
}
judge "$BINDIR/beam.smp"
