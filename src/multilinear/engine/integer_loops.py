"""The loops under `integer_kernels`, written with llvmlite and compiled for this CPU.

They rest on one instruction, which multiplies pairs of 16-bit integers and adds each pair into 32
bits. It does twice the work of a float32 instruction, and never saturates on bytes. Numba cannot
ask for it, and takes five times as long to load. No loop checks a bound or handles an edge.

A *panel* holds `2 * lanes` fibres side by side, as int16 of shape (length / 2, 2 * lanes, 2).
"""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import binding, ir

BYTE, SHORT, WORD, INDEX = (ir.IntType(bits) for bits in (8, 16, 32, 64))
#: The fibres of the left operand that are multiplied with one panel at a time.
TILE = 4

Value = Any
Loop = Callable[..., None]


@dataclass(frozen=True)
class Loops:
    """Each takes addresses and counts, as the function of its name does, and releases the GIL."""

    lanes: int
    pack_columns: Loop
    pack_rows: Loop
    squares: Loop
    multiply: Loop
    #: It owns the machine code.
    engine: object


def host_lanes() -> int:
    """The 32-bit sums in one of this CPU's vectors, or 0 where floats are as fast."""
    binding.initialize_native_target()
    if not binding.get_process_triple().startswith("x86_64"):
        return 0
    features = binding.get_host_cpu_features()
    return 16 if features.get("avx512bw") else 8 if features.get("avx2") else 0


def compile_loops(lanes: int) -> Loops:
    module, loops = ir.Module(), (pack_columns, pack_rows, squares, multiply)
    counts = {loop.__name__: loop.__code__.co_argcount - 1 for loop in loops}
    for loop in loops:
        code = _Code(module, loop.__name__, counts[loop.__name__], lanes)
        loop(code, *code.function.args)
        code.ret_void()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.check_jit_execution()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
    )
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    engine.finalize_object()
    functions = {
        name: ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * count)(engine.get_function_address(name))
        for name, count in counts.items()
    }
    return Loops(lanes, engine=engine, **functions)


def pack_columns(
    code: "_Code", x: Value, count: Value, pairs: Value, groups: Value, panels: Value
) -> None:
    """Panels from the columns of bytes of shape (count, 2 * pairs, groups * 2 * lanes)."""
    width = 2 * code.lanes
    interleaved = [place // 2 + width * (place % 2) for place in range(2 * width)]

    def pack(matrix: Value, pair: Value, group: Value) -> None:
        upper, lower = (
            code.read(code.at(x, width, matrix, pairs, pair, 2, row, groups, group), BYTE, width)
            for row in (0, 1)
        )
        place = code.at(panels, 4 * width, matrix, groups, group, pairs, pair)
        code.write(place, code.widened(code.shuffled(upper, lower, interleaved)))

    code.each([count, pairs, groups], pack)


def pack_rows(code: "_Code", x: Value, groups: Value, octets: Value, panels: Value) -> None:
    """Panels from the rows of bytes of shape (groups * 2 * lanes, 16 * octets)."""
    eighths = code.lanes // 4
    halves = [[4 * half + place // 2 + 8 * (place % 2) for place in range(8)] for half in (0, 1)]

    def pack(group: Value, eighth: Value, octet: Value) -> None:
        starts = (code.at(x, 16, group, eighths, eighth, 8, row, octets, octet) for row in range(8))
        square = [code.read(start, SHORT, 8) for start in starts]
        # Three perfect shuffles transpose 8 rows of 8 pairs of bytes.
        for _ in range(3):
            square = [code.shuffled(square[i], square[i + 4], h) for i in range(4) for h in halves]
        for pair, vector in enumerate(square):
            place = code.at(panels, 32, group, octets, octet, 8, pair, eighths, eighth)
            code.write(place, code.widened(code.bitcast(vector, ir.VectorType(BYTE, 16))))

    code.each([groups, eighths, octets], pack)


def squares(code: "_Code", panels: Value, groups: Value, pairs: Value, out: Value) -> None:
    """Each fibre's sum of squares, as int32."""
    lanes = code.lanes

    def of_panel(group: Value) -> None:
        def add_pair(pair: Value, sums: Sequence[Value]) -> list[Value]:
            vectors = code.halves(panels, group, pairs, pair)
            return [code.add(s, code.pair_sums(v, v)) for s, v in zip(sums, vectors, strict=True)]

        zeros = ir.VectorType(WORD, lanes)(None)
        for half, total in enumerate(code.fold(pairs, add_pair, [zeros, zeros])):
            code.write(code.at(out, 4 * lanes, group, 2, half), total)

    code.each([groups], of_panel)


def multiply(
    code: "_Code",
    left: Value,
    left_width: Value,
    fibres: Value,
    right: Value,
    groups: Value,
    pairs: Value,
    is_symmetric: Value,
    out: Value,
) -> None:
    """Add the products of so many `fibres` of `left` with those of `groups` panels to int32 `out`.

    The panels of `left` hold `left_width` fibres. If `is_symmetric`, the tiles that lie wholly
    below the diagonal are left out.
    """
    lanes, tiles = code.lanes, code.udiv(fibres, INDEX(TILE))

    def with_panel(group: Value) -> None:
        to_diagonal = code.at(0, 2 * lanes // TILE, code.add(group, INDEX(1)))
        needed = code.select(code.trunc(is_symmetric, ir.IntType(1)), to_diagonal, tiles)
        code.each([needed], lambda tile: with_tile(group, tile))

    def with_tile(group: Value, tile: Value) -> None:
        first = code.at(0, TILE, tile)
        panel, offset = code.udiv(first, left_width), code.urem(first, left_width)
        places = [
            code.at(out, 4 * lanes, tile, TILE, row, groups, group, 2, half)
            for row in range(TILE)
            for half in (0, 1)
        ]

        def add_pair(pair: Value, sums: Sequence[Value]) -> list[Value]:
            start = code.at(left, 4, panel, pairs, pair, left_width, offset)
            weights = [code.repeated(code.at(start, 4, row)) for row in range(TILE)]
            vectors = code.halves(right, group, pairs, pair)
            terms = (code.pair_sums(weight, vector) for weight in weights for vector in vectors)
            return [code.add(total, term) for total, term in zip(sums, terms, strict=True)]

        sums = code.fold(pairs, add_pair, [code.read(place, WORD, lanes) for place in places])
        for place, total in zip(places, sums, strict=True):
            code.write(place, total)

    code.each([groups], with_panel)


class _Code(ir.IRBuilder):  # type: ignore[misc]
    """The body of one function of integers, with the few vector operations that the loops need."""

    def __init__(self, module: ir.Module, name: str, arguments: int, lanes: int) -> None:
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [INDEX] * arguments), name)
        super().__init__(function.append_basic_block())
        self.lanes = lanes

    def fold(
        self, count: Value, step: Callable[..., Sequence[Value]], state: list[Value]
    ) -> Sequence[Value]:
        """`state = step(index, state)` for each index below `count`, which is at least 1."""
        before, body, after = self.block, self.append_basic_block(), self.append_basic_block()
        self.branch(body)
        self.position_at_end(body)
        index, *carried = nodes = [self.phi(value.type) for value in (INDEX(0), *state)]
        result, following = step(index, carried), self.add(index, INDEX(1))
        for node, start, end in zip(nodes, (INDEX(0), *state), (following, *result), strict=True):
            node.add_incoming(start, before)
            node.add_incoming(end, self.block)
        self.cbranch(self.icmp_signed("<", following, _index(count)), body, after)
        self.position_at_end(after)
        return result

    def each(self, counts: Sequence[Value], body: Callable[..., None], *outer: Value) -> None:
        """Nested loops, none of which may be empty."""
        if not counts:
            return body(*outer)

        def step(index: Value, _: object) -> list[Value]:
            self.each(counts[1:], body, *outer, index)
            return []

        self.fold(counts[0], step, [])
        return None

    def at(self, start: Value, size: int, index: Value, *axes: Value) -> Value:
        """The address of an item of `size` bytes. `axes` are each further length and its index."""
        for length, inner in zip(axes[::2], axes[1::2], strict=True):
            index = self.add(self.mul(_index(index), _index(length)), _index(inner))
        return self.add(_index(start), self.mul(_index(index), INDEX(size)))

    def read(self, address: Value, kind: ir.IntType, count: int) -> Value:
        return self.load(self.inttoptr(address, ir.VectorType(kind, count).as_pointer()), align=1)

    def halves(self, panels: Value, group: Value, pairs: Value, pair: Value) -> list[Value]:
        """The two vectors that hold one pair of entries of a panel's fibres."""
        places = (self.at(panels, 4 * self.lanes, group, pairs, pair, 2, half) for half in (0, 1))
        return [self.read(place, SHORT, 2 * self.lanes) for place in places]

    def write(self, address: Value, vector: Value) -> None:
        self.store(vector, self.inttoptr(address, vector.type.as_pointer()), align=1)

    def shuffled(self, first: Value, second: Value, order: Sequence[int]) -> Value:
        return self.shuffle_vector(first, second, ir.VectorType(WORD, len(order))(list(order)))

    def widened(self, vector: Value) -> Value:
        return self.zext(vector, ir.VectorType(SHORT, vector.type.count))

    def repeated(self, address: Value) -> Value:
        """The pair at `address`, in every lane."""
        pair = self.read(address, WORD, 1)
        spread = self.shuffled(pair, pair, [0] * self.lanes)
        return self.bitcast(spread, ir.VectorType(SHORT, 2 * self.lanes))

    def pair_sums(self, first: Value, second: Value) -> Value:
        """LLVM recognises this as the one instruction."""
        wide = ir.VectorType(WORD, 2 * self.lanes)
        products = self.mul(self.sext(first, wide), self.sext(second, wide))
        halves = (range(start, 2 * self.lanes, 2) for start in (0, 1))
        return self.add(*(self.shuffled(products, products, half) for half in halves))


def _index(value: Value) -> Value:
    return INDEX(value) if isinstance(value, int) else value
