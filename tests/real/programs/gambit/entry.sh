#!/usr/bin/env bash
# Scheme compiled to huge C functions, which store their labels' addresses in tables when the program starts.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian gambc libgambit4 libssl3
train() { launch "$ROOT/usr/bin/gsi" -e '(display (expt 3 100))'; }
work() {
  launch "$ROOT/usr/bin/gsi" -e '(define (deep n) (if (= n 0) 0 (+ 1 (deep (- n 1)))))
    (write (list (deep 100000) (with-exception-catcher divide-by-zero-exception? (lambda () (/ 1 0)))
      (thread-join! (thread-start! (make-thread (lambda () (call/cc (lambda (k) (k (sqrt 2))))))))))'
}
judge "$ROOT"/usr/lib/x86_64-linux-gnu/libgambit.so.4
