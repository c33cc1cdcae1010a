"""Bytes that the search reads and writes on an H100, for each pair of a query and a row.

It adds up the inputs and outputs of every kernel in the compiled program, whatever a cache may
hold. Run it as `PYTHONPATH=.venv/gpu-compiler python -m tests.devices.traffic`.
"""

import math
import re

import jax
import numpy as np

import consistency_jax as cj
from tests.devices import h100

ITEMS, WIDTH, QUERIES, K = 2_000_000, 128, 4096, 50
_INSTRUCTION = re.compile(r"^ +(?:ROOT )?%(\S+) = (.+?) ([a-z-]+)\((.*?)\)(.*)", re.MULTILINE)
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast"}
_READ_A_PART = {"gather", "dynamic-slice", "slice"}
# These write in place, and this operand is what they write.
_UPDATES = {"dynamic-update-slice": 1, "scatter": 2}


def parse(text):
    """Each computation's instructions by name: bytes, operation, operands and attributes."""

    def size(shapes):
        # A flat array of bytes is a library's workspace.
        arrays = re.findall(r"\b(?!s8\[\d+\])(?:pred|[a-z]+(\d+))\[([\d,]*)\]", shapes)
        return sum(int(b or 8) // 8 * math.prod(map(int, re.findall(r"\d+", d))) for b, d in arrays)

    return {
        "ENTRY" if entry else name: {
            target: (size(shapes), kind, re.findall(r"%([\w.-]+)", operands), attributes)
            for target, shapes, kind, operands, attributes in _INSTRUCTION.findall(body)
        }
        for entry, name, body in re.findall(r"^(ENTRY )?%(\S+) .*?\{$(.*?)^}", text, re.M | re.S)
    }


def kernel_bytes(body, written):
    read = {name: 0 for name, (_, kind, _, _) in body.items() if kind == "parameter"}
    source = {}
    for name, (size, kind, operands, _) in body.items():
        for place, operand in enumerate(source.get(operand, operand) for operand in operands):
            if kind == "bitcast":
                source[name] = operand
            elif place == 0 and kind in _UPDATES:
                written += body[operands[_UPDATES[kind]]][0] - size
            elif operand in read and place == 0 and kind in _READ_A_PART:
                read[operand] += size
            elif operand in read:
                read[operand] = body[operand][0]
    return sum(read.values()) + written


def kernels(program, name="ENTRY", times=1):
    """A loop without a known length counts once, and a choice counts as its cheaper branch."""
    body = program[name]
    for target, (size, kind, operands, attributes) in body.items():
        called = [other for other in re.findall(r"%([\w.-]+)", attributes) if other in program]
        if kind in ("while", "call"):
            trips = re.search(r'known_trip_count":\{"n":"(\d+)', attributes)
            yield from kernels(program, called[-1], times * (int(trips[1]) if trips else 1))
        elif kind == "conditional":
            branches = [dict(kernels(program, other, times)) for other in called]
            yield from min(branches, key=lambda branch: sum(branch.values())).items()
        elif kind == "fusion":
            yield target, times * kernel_bytes(program[called[0]], size)
        elif kind not in _FREE:
            yield target, times * (size + sum(body[operand][0] for operand in operands))


def main():
    device = h100.described_h100()
    table, queries = (jax.ShapeDtypeStruct((n, WIDTH), np.float32) for n in (ITEMS, QUERIES))
    sets, pairs = (jax.ShapeDtypeStruct(s, np.int32) for s in [(QUERIES, K), (100 * QUERIES, 2)])
    calls = {
        "set_precision": (cj.set_precision, sets),
        "top_k_search": (lambda table, queries: cj.top_k_search(table, queries, K), queries),
        "top_k_except": (
            lambda table, q, pairs: cj.top_k_except(table, q, K, pairs),
            queries,
            pairs,
        ),
    }
    for name, (function, *arguments) in calls.items():
        with h100.caught_programs():
            jaxpr = jax.make_jaxpr(function)(table, *arguments)
        counted = dict(kernels(parse(h100.compile_for(device, jaxpr).as_text())))
        shares = {kernel: size / ITEMS / QUERIES for kernel, size in counted.items()}
        most = ", ".join(f"{k} {shares[k]:.2f}" for k in sorted(shares, key=shares.get)[:-9:-1])
        print(f"{name}: {sum(shares.values()):.2f} bytes a pair, most in {most}")


if __name__ == "__main__":
    main()
