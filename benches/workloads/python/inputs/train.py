"""Training run: objects, generators, strings, regular expressions, JSON and exceptions."""

import collections
import heapq
import json
import re
import sys
import textwrap
import zlib
from collections.abc import Callable, Iterator


class Body:
    def __init__(self, seed: int) -> None:
        self.x, self.y, self.dx, self.dy = seed * 1.5, seed * seed * 0.25, 0.0, 0.0

    def pull(self, other: "Body") -> None:
        x, y = other.x - self.x, other.y - self.y
        force = 0.01 / (x * x + y * y + 1.0) ** 1.5
        self.dx += x * force
        self.dy += y * force


def orbit(steps: int) -> list[float]:
    bodies = [Body(i) for i in range(12)]
    for _ in range(steps):
        for body in bodies:
            for other in bodies:
                if other is not body:
                    body.pull(other)
            body.x += body.dx
            body.y += body.dy
    return [round(body.x, 4) for body in bodies]


def queens(size: int, placed: tuple[int, ...] = ()) -> Iterator[tuple[int, ...]]:
    if len(placed) == size:
        yield placed
    for column in range(size):
        if all(abs(column - c) not in (0, len(placed) - r) for r, c in enumerate(placed)):
            yield from queens(size, (*placed, column))


def words(seed: int, count: int) -> Iterator[str]:
    for _ in range(count):
        seed = (seed * 48271) % 2147483647
        yield "".join("etaoinshr"[int(digit) % 9] for digit in str(seed)[: 2 + seed % 5])


def prose(seed: int) -> list[str]:
    text = textwrap.fill(" ".join(words(seed, 12000)), 60)
    counts = collections.Counter(re.findall(r"\b(\w)(\w*[aeiou])\b", text))
    return sorted(f"{a.upper()}{b}:{n:03}" for (a, b), n in counts.items())[::50]


def records(seed: int) -> tuple[int, list[tuple[int, int]]]:
    rows = [{"id": i, "name": w, "tags": list(set(w)), "score": i / 7} for i, w in enumerate(words(seed, 4000))]
    heap: list[tuple[int, int]] = []
    failures = 0
    for row in json.loads(json.dumps(rows, indent=1)):
        try:
            heapq.heappush(heap, (int(row["name"], 20), row["id"]))
        except ValueError:
            failures += 1
    return failures, heapq.nsmallest(5, heap)


def compiled(seed: int) -> int:
    source = "\n".join(
        f"def f_{w}(a, b={i}): return [a * b + k for k in range(3)]" for i, w in enumerate(words(seed, 400))
    )
    scope: dict[str, Callable[[int], list[int]]] = {}
    exec(source, scope)
    return sum(sum(f(2)) for name, f in scope.items() if name.startswith("f_"))


for turn in range(1, int(sys.argv[1]) + 1):
    results = orbit(1000), len(list(queens(8))), prose(turn), records(turn), compiled(turn), 7 ** (3000 + turn) % 10**40
    print(turn, zlib.crc32(repr(results).encode()))
