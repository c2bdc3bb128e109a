#!/usr/bin/env bash
# Compiled Scheme calls the C kernel through a table of entries, and takes faults as conditions.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian chezscheme
scheme() { "$ROOT/usr/bin/chezscheme" -q -b "$(echo "$ROOT"/usr/lib/csv*/*/petite.boot)" -b "$(echo "$ROOT"/usr/lib/csv*/*/scheme.boot)"; }
train() { scheme <<<'(expt 3 100)'; }
work() {
  scheme <<'END'
(length (map number->string (iota 100000)))
(collect)
(guard (c (#t (condition-message c))) (foreign-ref 'int 8 0))
(define doubler (foreign-callable (lambda (n) (* 2 n)) (int) int))
(lock-object doubler)
((foreign-procedure (foreign-callable-entry-point doubler) (int) int) 21)
END
}
judge "$ROOT/usr/bin/chezscheme"
