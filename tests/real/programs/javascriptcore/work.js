// Hot enough for each tier of the JIT, with a change of type that sends it back to the interpreter.
const add = (a, b) => a + b, map = new Map();
for (let i = 0; i < 1e5; i++) map.set('k' + (i % 500), add(i < 9e4 ? i : 'x', i));
print(map.get('k7'), 'aXbXc'.replace(/x/gi, '-'), 2n ** 200n);

try { (function recurse() { return 1 + recurse(); })(); } catch (error) { print(error.name); }
try { [2, 1].sort(() => { throw 'from a comparison'; }); } catch (error) { print(error); }

// A WebAssembly function that loads from beyond its memory, which the engine catches as a signal.
if (typeof WebAssembly !== 'undefined') {
  const hex = '0061736d010000000105016000017f030201000503010001070501016600000a0b010900418080082802000b';
  const bytes = Uint8Array.from(hex.match(/../g), pair => parseInt(pair, 16));
  try { new WebAssembly.Instance(new WebAssembly.Module(bytes)).exports.f(); } catch (error) { print(error.name); }
}
