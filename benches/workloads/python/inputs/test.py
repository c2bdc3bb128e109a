"""Measured run: mostly the standard library's own Python code, none of it used in training."""

import ast
import dataclasses
import difflib
import fractions
import functools
import io
import pickle
import pprint
import random
import sys
import tokenize
import tomllib
import zlib
from collections.abc import Iterator


@dataclasses.dataclass
class Node:
    key: int
    left: "Node | None" = None
    right: "Node | None" = None


def insert(node: Node | None, key: int) -> Node | None:
    if node is None:
        return Node(key)
    if key < node.key:
        node.left = insert(node.left, key)
    else:
        node.right = insert(node.right, key)
    return node


def walk(node: Node | None) -> Iterator[int]:
    if node:
        yield from walk(node.left)
        yield node.key
        yield from walk(node.right)


def tree(dice: random.Random) -> list[int]:
    root = functools.reduce(insert, (dice.randrange(10**6) for _ in range(8000)), None)
    return list(walk(pickle.loads(pickle.dumps(root))))[::400]


def source(dice: random.Random) -> tuple[int, int]:
    with open(difflib.__file__, encoding="utf-8") as file:
        text = file.read()
    tokens = sum(1 for _ in tokenize.generate_tokens(io.StringIO(text).readline))
    before = ast.unparse(ast.parse(text)).splitlines()
    after = [line.replace("self", "this") if dice.random() < 0.2 else line for line in before]
    return tokens, len(list(difflib.unified_diff(before, after)))


def settings(dice: random.Random) -> str:
    text = "".join(f'[s{i}]\nname = "n{dice.random():.5f}"\nsizes = {dice.sample(range(99), 6)}\n' for i in range(700))
    return pprint.pformat(tomllib.loads(text), width=40)


def life(dice: random.Random) -> list[tuple[int, int]]:
    alive = {(dice.randrange(40), dice.randrange(40)) for _ in range(600)}
    for _ in range(40):
        near: dict[tuple[int, int], int] = {}
        for x, y in alive:
            for cell in [(x + a, y + b) for a in (-1, 0, 1) for b in (-1, 0, 1) if a or b]:
                near[cell] = near.get(cell, 0) + 1
        alive = {cell for cell, n in near.items() if n == 3 or (n == 2 and cell in alive)}
    return sorted(alive)


for turn in range(int(sys.argv[1])):
    dice = random.Random(turn)
    series = sum(fractions.Fraction((-1) ** n, 2 * n + 1) for n in range(1200))
    print(turn, zlib.crc32(repr((tree(dice), source(dice), settings(dice), life(dice), series)).encode()))
