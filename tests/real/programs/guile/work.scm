(use-modules (ice-9 threads))
(define (show value) (write value) (newline))

;; The worker's collections stop the main thread. The worker waits first, because Guile can crash
;; if a collection comes while a thread is still being set up.
(define (churn) (usleep 100000) (gc) (length (map number->string (iota 50000))))
(show (join-thread (call-with-new-thread churn)))

;; Enters `sort`, which is written in C, again after it has returned.
(let ((again #f) (turns 0))
  (sort '(2 1) (lambda (a b) (call/cc (lambda (k) (set! again k))) (< a b)))
  (set! turns (+ turns 1))
  (if (< turns 3) (again #f) (show turns)))

(show (catch #t (lambda () (vector-ref (vector) 1)) (lambda (key . rest) key)))
(show (expt 7 100))
