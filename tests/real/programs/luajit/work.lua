-- Hot loops become traces, which leave through side exits and call the runtime's helpers.
local sum, strings = 0, {}
for i = 1, 100000 do
  sum = sum + (i % 97 == 0 and math.floor(i ^ 0.5) or i % 3)
  strings[i % 500] = "k" .. i
end
print(jit.status() == true, sum, strings[7])

-- Errors unwind through interpreter frames and C frames.
print(pcall(table.sort, { 3, 2, 1 }, function() error("from a comparison", 0) end))
print((pcall(function() local function deep() return 1 + deep() end return deep() end)))
local numbers = coroutine.wrap(function() for i = 1, 3 do pcall(coroutine.yield, i) end end)
print(numbers(), numbers(), numbers())

-- C calls back into Lua through generated trampolines.
local ffi = require("ffi")
ffi.cdef("void qsort(void *, size_t, size_t, int (*)(const int *, const int *));")
local array = ffi.new("int[4]", 4, 1, 3, 2)
ffi.C.qsort(array, 4, 4, function(a, b) return a[0] - b[0] end)
print(array[0], array[3])
