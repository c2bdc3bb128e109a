(defun deep (n) (1+ (deep (1+ n))))
(defmacro try (form) `(print (handler-case ,form (serious-condition (c) (type-of c)))))

(try (car (read-from-string "1")))
(try (/ 1 (read-from-string "0")))
(try (deep 0))
(try (sb-sys:sap-ref-8 (sb-sys:int-sap (read-from-string "8")) 0))

;; A collection stops the other thread with a signal.
(let ((thread (sb-thread:make-thread (lambda () (length (loop for i below 500000 collect (list i)))))))
  (gc)
  (print (sb-thread:join-thread thread)))

;; Lisp calls C, which calls Lisp.
(print (alien-funcall (sb-alien::alien-lambda int ((n int)) (gc) (* n 2)) 21))
