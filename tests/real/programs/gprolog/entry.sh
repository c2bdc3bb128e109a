#!/usr/bin/env bash
# Prolog compiled to assembly, which keeps inner labels as continuations and choice points.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian gprolog
prolog() { "$(find "$ROOT" -type f -name gprolog -perm -u+x -print -quit)" --init-goal "($1 -> halt ; halt(1))"; }
train() { prolog 'findall(X-Y, append(X, Y, [a, b]), All), write(All)'; }
work() {
  prolog 'findall(P, permutation([1, 2, 3, 4, 5, 6], P), All), length(All, N), write(N),
    catch(_ is 1 // 0, error(E, _), write(E)), assertz((twice(A, B) :- B is A * 2)), twice(21, T), write(T),
    fd_domain([X, Y], 1, 30), X * Y #= 221, X #< Y, fd_labeling([X, Y]), write(X-Y)'
}
judge "$(find "$ROOT" -type f -name gprolog -perm -u+x -print -quit)"
