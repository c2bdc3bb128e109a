require "continuation"

def fibonacci(n) = n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2)
p fibonacci(20), 3**200, "aXbXc".gsub(/x/i, "-")

squares = Enumerator.new { |out| 1.step { out << _1 * _1 } }
p Array.new(5) { GC.start; squares.next }

turns = 0
again = callcc { _1 }
again.call(again) if (turns += 1) < 3
p turns

# Hashing a deeply nested array overflows the machine's stack, not the interpreter's.
nested = 50_000.times.inject([]) { |inner, _| [inner] }
p Thread.new { begin; nested.hash; rescue SystemStackError => error; error.class; end }.value
p catch(:out) { [3, 1, 2].sort_by { throw :out, _1 } }
