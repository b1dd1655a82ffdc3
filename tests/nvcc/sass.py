"""Reads the listing of `cuobjdump -sass`, and finds loops in it."""

import re
from collections import defaultdict
from dataclasses import dataclass

INSTRUCTION_BYTES = 16
LINE = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(@!?\w+\s+)?([A-Z0-9_]+)(\S*)([^;]*);")


@dataclass(frozen=True)
class Instruction:
    address: int
    opcode: str
    successors: tuple[int, ...]


def parse(address: str, predicate: str, opcode: str, modifiers: str, operands: str) -> Instruction:
    here = int(address, 16)
    successors = []
    if opcode == "BRA":
        successors.append(int(operands.split(",")[-1], 16))
    # A branch may also hold its condition as an operand, or in a modifier such as .DIV.
    conditional = predicate or (opcode == "BRA" and (modifiers or "," in operands))
    if conditional or opcode not in ("BRA", "EXIT", "RET"):
        successors.append(here + INSTRUCTION_BYTES)
    return Instruction(here, opcode, tuple(successors))


def functions(listing: str) -> dict[str, list[Instruction]]:
    _, *parts = re.split(r"Function : (\S+)", listing)
    return {
        symbol: [parse(*fields) for fields in LINE.findall(body)]
        for symbol, body in zip(parts[::2], parts[1::2], strict=True)
    }


def reachable(start: int, edges: dict[int, list[int]]) -> set[int]:
    seen: set[int] = set()
    pending = list(edges[start])
    while pending:
        address = pending.pop()
        if address not in seen:
            seen.add(address)
            pending += edges[address]
    return seen


def loop_around(opcode: str, code: list[Instruction]) -> list[Instruction]:
    """What can run between two executions of the first `opcode`; nothing if that is in no loop.

    A backward branch alone proves no loop, since ptxas moves rare paths to the end and jumps back from there.
    """
    first = next((i.address for i in code if i.opcode == opcode), None)
    if first is None:
        return []
    forward: dict[int, list[int]] = defaultdict(list)
    backward: dict[int, list[int]] = defaultdict(list)
    for instruction in code:
        for successor in instruction.successors:
            forward[instruction.address].append(successor)
            backward[successor].append(instruction.address)
    loop = reachable(first, forward) & reachable(first, backward)
    return [i for i in code if i.address in loop]
