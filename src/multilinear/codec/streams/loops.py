"""The compiled loops over one stream, whose symbols come of integer arithmetic alone.

`neighbours` has a row per block: the blocks to its left, above it and before it. Each is an earlier
block or, where there is none, the count of blocks. No loop trusts a number that it has decoded.
"""

from typing import Any

import numpy as np

from multilinear.codec.streams.symbols import (
    CHOICES,
    CORNER,
    DIRECT,
    FEATURE_BITS,
    FIRST_CHOICE,
    FIRST_LENGTH,
    INNER,
    LEAST_STATE,
    LENGTH,
    LEVEL_OF,
    LEVELS,
    MARGIN,
    PRECISION,
    SIDE,
    SPLITS,
    TOP,
    TRELLIS,
    WORD,
)
from multilinear.engine.arrays import Array
from multilinear.engine.compiled import compiled

#: An unsigned index spares the test for a negative one.
at = np.uint64
#: Compiled, `int` would leave a narrow number narrow.
wide: Any = np.int64
#: For each state of the trellis, the state that leads to it by an even entry, and by an odd one.
_EARLIER = np.argsort(TRELLIS, axis=0)
#: No tile's mean is more steps than this, whatever a damaged stream adds up to.
_LARGEST_MEAN = 2.0**43


@compiled
def _token(magnitude: int) -> tuple[int, int]:
    """Its token, and how many of its low bits follow."""
    width = 0
    while magnitude >> width >= DIRECT:
        width += 1
    return 4 * width + (magnitude >> width), width


@compiled
def _level(predicted: int) -> int:
    predicted, level = predicted >> 7, 0
    while predicted >= len(LEVEL_OF):
        predicted, level = predicted >> 4, level + 10
    return min(level + int(LEVEL_OF[at(predicted)]), LEVELS - 1)


@compiled
def _refilled(state: int, unread: int, word: int) -> tuple[int, int]:
    is_low = (state < LEAST_STATE) & (unread > 0)
    return state << WORD | word if is_low else state, unread - is_low


@compiled
def write(numbers: Array, contexts: Array, starts: Array, words: Array) -> int:
    """Code by rANS, from the last number to the first. Returns the count of words."""
    state = count = 0

    def pushed(state: int, count: int, start: int, size: int, bits: int) -> tuple[int, int]:
        if state >= (LEAST_STATE << WORD >> bits) * size:
            words[count] = state & (1 << WORD) - 1
            state, count = state >> WORD, count + 1
        return (state // size << bits) + state % size + start, count

    for i in range(len(numbers) - 1, -1, -1):
        magnitude, context = abs(numbers[i]), contexts[i]
        if magnitude and context < FIRST_LENGTH:
            state, count = pushed(state, count, int(numbers[i] < 0), 1, 1)
        token, width = _token(magnitude)
        for low in range(0, width, WORD):
            taken = min(WORD, width - low)
            state, count = pushed(state, count, magnitude >> low & (1 << taken) - 1, 1, taken)
        start = starts[context, token]
        state, count = pushed(state, count, start, starts[context, token + 1] - start, PRECISION)
    while state:
        words[count] = state & (1 << WORD) - 1
        state, count = state >> WORD, count + 1
    return count


@compiled
def tally(numbers: Array, contexts: Array, counts: Array) -> None:
    for i in range(len(numbers)):
        counts[contexts[i], _token(abs(numbers[i]))[0]] += 1


@compiled
def walk(
    numbers: Array,
    contexts: Array,
    neighbours: Array,
    form: tuple[int, int, bool],
    trellis: Array,
    weights: Array,
    starts: Array,
    words: Array,
    examples: Array,
) -> int:
    """Find each number's context. Given `starts`, also decode the numbers from `words[1:]`.

    `form` is a block's rows and columns, and whether it has a choice of bases. Any `examples` are
    filled with the features, the kind and the magnitude of evenly spread numbers.
    Returns the count of numbers, or -1 if one is impossible.
    """
    (rows, columns, has_choice), blocks, is_decoding = form, len(neighbours), len(starts) > 0
    row = columns + MARGIN
    area = (rows + MARGIN + 1) * row + 1
    # The last of each stands for a block that is missing.
    sizes, heads = np.zeros((blocks + 1) * area, np.uint16), np.zeros(2 * blocks + 2, np.int64)
    # Running means of the magnitudes: at each place over the blocks, and by row within a block.
    usual, trail = np.zeros(area, np.int64), np.zeros(rows + 1, np.int64)
    every = len(numbers) // len(examples) + 1 if len(examples) else 0
    state, unread, i = 0, len(words) - 1, 0
    for _ in range(3 * is_decoding):
        state, unread = _refilled(state, unread, words[unread])

    # These two are nested so that they are inlined.
    def read(state: int, unread: int, context: int) -> tuple[int, int, int]:
        slot, token = state & (1 << PRECISION) - 1, 0
        while starts[at(context), at(token + 1)] <= slot:
            token += 1
        start, stop = starts[at(context), at(token)], starts[at(context), at(token + 1)]
        state = (stop - start) * (state >> PRECISION) + slot - start
        state, unread = _refilled(state, unread, words[at(unread)])
        number, width = (token, 0) if token < DIRECT else (4 + token % 4, token // 4 - 1)
        while width:
            taken = (width - 1) % WORD + 1
            number, width = number << taken | state & (1 << taken) - 1, width - taken
            state, unread = _refilled(state >> taken, unread, words[at(unread)])
        has_sign = (number > 0) & (context < FIRST_LENGTH)
        number *= 1 - 2 * (state & has_sign)
        state, unread = _refilled(state >> has_sign, unread, words[at(unread)])
        return number, state, unread

    def level_of(f: tuple[int, ...], kind: int, i: int) -> int:
        if every and i % every == 0:
            for k, value in enumerate((*f, kind, min(abs(numbers[i]), 0xFFFF))):
                examples[i // every, k] = value
        # Written out, since a loop over a tuple takes longer than all the rest.
        w = weights[at(kind)]
        predicted = w[0] * f[0] + w[1] * f[1] + w[2] * f[2] + w[3] * f[3] + w[4] * f[4]
        predicted += w[5] * f[5] + w[6] * f[6] + w[7] * f[7] + w[8] * f[8] + w[9] * f[9]
        predicted += w[10] * f[10] + w[11] * f[11] + w[12] * f[12] + w[13] * f[13]
        return _level(predicted)

    for block in range(blocks):
        left, above, before = neighbours[block, 0], neighbours[block, 1], neighbours[block, 2]
        lacks = int(before == blocks)
        a, b, c = heads[2 * left], heads[2 * above], heads[2 * before]
        alone = int(left == blocks)
        features = (a, b, c, min(a, b), min(a, b, c), alone, 0, 0, 0, 0, 0, 0, 0, 1)
        contexts[i] = FIRST_LENGTH + level_of(features, 2 * LENGTH + lacks, i)
        if is_decoding:
            numbers[i], state, unread = read(state, unread, wide(contexts[i]))
        length, choice, i = numbers[i], 0, i + 1
        if length >= rows + columns:
            return -1
        if has_choice and length > 1:
            contexts[i] = FIRST_CHOICE + heads[2 * (left if lacks else before) + 1]
            if is_decoding:
                numbers[i], state, unread = read(state, unread, wide(contexts[i]))
            choice, i = numbers[i], i + 1
            if choice >= CHOICES:
                return -1
        heads[2 * block], heads[2 * block + 1] = length, choice
        own, left, above, before = block * area, left * area, above * area, before * area
        phase = 0
        for wave in range(length):
            first, last = max(0, wave - columns + 1), min(rows - 1, wave)
            if wave < rows:
                trail[wave + 1] = trail[wave] if wave else 0
            higher, to_go = trail[max(first, 1)], min(length - wave - 1, 16)
            for u in range(first, last + 1):
                place = (u + MARGIN) * row + wave - u + MARGIN
                p, x, y, z = own + place, left + place, above + place, before + place
                recent, higher = (higher + trail[at(u + 1)]) >> 1, trail[at(u + 1)]
                features = (
                    wide(sizes[at(p - 1)]),
                    wide(sizes[at(p - row)]),
                    wide(sizes[at(p - row - 1)]) + sizes[at(p - 2 * row + 1)],
                    wide(sizes[at(p - 2)]),
                    wide(sizes[at(p - 2 * row)]),
                    wide(sizes[at(p - 3)]) + sizes[at(p - 4)],
                    wide(sizes[at(p - 3 * row)]) + sizes[at(p - 4 * row)],
                    wide(sizes[at(x)]) + sizes[at(y)],
                    wide(sizes[at(z)]),
                    wide(sizes[at(z + 1)]) + sizes[at(z + row)],
                    recent >> 4,
                    usual[at(place)] >> 4,
                    to_go,
                    1,
                )
                kind = (INNER + choice if u < wave else SIDE) if u else (TOP if wave else CORNER)
                context = 2 * level_of(features, 2 * kind + lacks, i) + (phase & 1)
                contexts[at(i)] = context
                if is_decoding:
                    numbers[at(i)], state, unread = read(state, unread, context)
                number = numbers[at(i)]
                size, phase = min(abs(number), 0xFFFF), trellis[at(phase), at(number & 1)]
                sizes[at(p)], fine, i = size, size << FEATURE_BITS + 4, i + 1
                trail[at(u + 1)] = recent + (fine - recent >> 2)
                usual[at(place)] += fine - usual[at(place)] >> 3
    return i


@compiled
def rounded(
    blocks: Array,
    choices: Array,
    neighbours: Array,
    step: float,
    least: float,
    lift: float,
    numbers: Array,
) -> int:
    """List the `blocks` in whole steps, rounding up from 1 - `lift`. Returns the count of numbers.

    A block ends with its last entry of over `least` steps. Blocks with `choices` are tiles.
    """
    (count, rows, columns), i, scale, floor = blocks.shape, 0, 1 / step, least * step
    for block in range(count):
        length, corner = int(len(choices) > 0), float(blocks[block, 0, 0])
        if len(choices) and neighbours[block, 0] < count:
            corner -= blocks[neighbours[block, 0], 0, 0] / 2
            corner -= blocks[neighbours[block, 1], 0, 0] / 2
        for u in range(rows):
            for v in range(columns - 1, max(length - u, 0) - 1, -1):
                if abs(blocks[at(block), at(u), at(v)]) > floor:
                    length = u + v + 1
                    break
        numbers[i], i = length, i + 1
        if len(choices) and length > 1:
            numbers[i], i = choices[block], i + 1
        for wave in range(length):
            for u in range(max(0, wave - columns + 1), min(rows, wave + 1)):
                value = blocks[at(block), at(u), at(wave - u)] if wave else corner
                magnitude = int(abs(value) * scale + lift)
                numbers[at(i)], i = -magnitude if value < 0 else magnitude, i + 1
    return i


@compiled
def quantise(
    blocks: Array,
    neighbours: Array,
    has_choice: bool,
    step: float,
    draft: Array,
    contexts: Array,
    prices: Array,
    numbers: Array,
) -> int:
    """List each block by the path through the trellis, and the length, that cost least (Viterbi).

    The cost is the squared error in steps, plus the `prices` of the tokens in the contexts that
    they have in the `draft`. Returns the count of numbers.
    """
    count, rows, columns = blocks.shape
    means, values = np.zeros(count + 1), np.empty(rows * columns)
    costs, added, turns = np.empty(16), np.empty(4), np.empty(rows * columns, np.uint8)
    i = o = 0
    for block in range(count):
        length, lengths, choice, i = draft[i], contexts[i], 0, i + 1
        naming = 0.0
        if has_choice and length > 1:
            choice, naming, i = draft[i], prices[contexts[i], draft[i]], i + 1
        mean = (means[neighbours[block, 0]] + means[neighbours[block, 1]]) / 2
        for state in range(8):
            costs[state] = np.inf if state else 0.0
        best, best_length, best_state, best_count, n = prices[lengths, 0], 0, 0, 0, 0
        for wave in range(length):
            for u in range(max(0, wave - columns + 1), min(rows, wave + 1)):
                value = blocks[at(block), at(u), at(wave - u)] / step - (0.0 if wave else mean)
                size, context = abs(value), contexts[at(i + n)] & ~1
                for odd in range(2):
                    below = int((size + odd) / 2)
                    for k in (below, below + 1):
                        level = max(2 * k - odd, 0)
                        # Costs count from that of a zero, so what follows the end adds nothing.
                        error = (size - level) ** 2 - (size * size if size < 64 else 0.0)
                        price = prices[at(context + odd), at(_token(k)[0])]
                        added[at(2 * odd + (k & 1))] = error + price
                old, new, turn = 8 * (n & 1), 8 - 8 * (n & 1), 0
                for state in range(8):
                    even, other = _EARLIER[state, 0], _EARLIER[state, 1]
                    by_even = costs[at(old + even)] + added[2 * (even & 1)]
                    by_odd = costs[at(old + other)] + added[2 * (other & 1) + 1]
                    costs[at(new + state)] = by_odd if by_odd < by_even else by_even
                    turn |= (by_odd < by_even) << state
                values[at(n)], turns[at(n)], n = value, turn, n + 1
                if size >= 64:
                    best = np.inf
            price = prices[lengths, _token(wave + 1)[0]] + (naming if wave else 0.0)
            for state in range(8):
                if costs[8 * (n & 1) + state] + price < best:
                    best, best_state = costs[8 * (n & 1) + state] + price, state
                    best_length, best_count = wave + 1, n
        numbers[o], o, i = best_length, o + 1, i + n
        if has_choice and best_length > 1:
            numbers[o], o = choice, o + 1
        for n in range(best_count - 1, -1, -1):
            parity = turns[at(n)] >> best_state & 1
            best_state = _EARLIER[at(best_state), at(parity)]
            k = int((abs(values[at(n)]) + (best_state & 1)) / 2)
            k += (k ^ parity) & 1
            numbers[at(o + n)] = -k if values[at(n)] < 0 else k
        if has_choice:
            means[block] = mean + (2 * numbers[o] if best_count else 0)
        o += best_count
    return o


@compiled
def expand(
    numbers: Array,
    neighbours: Array,
    trellis: Array,
    step: float,
    bases: Array,
    places: Array,
    out: Array,
) -> None:
    """Write each block's values to `out[places[block]]`, unless that place is negative.

    With `bases`, the blocks are tiles and are transformed back, only as far as their lengths go.
    """
    (_, rows, columns), is_tiled = out.shape, len(bases) > 0
    means = np.zeros(len(neighbours) + 1)
    half = np.empty((rows if is_tiled else 0, columns), out.dtype)
    i = 0
    for block in range(len(neighbours)):
        length, choice, place, phase, i = numbers[i], 0, places[block], 0, i + 1
        if is_tiled and length > 1:
            choice, i = numbers[i], i + 1
        if is_tiled:
            mean = (means[neighbours[block, 0]] + means[neighbours[block, 1]]) / 2
            mean += 2 * numbers[i] if length else 0
            means[block] = min(max(mean, -_LARGEST_MEAN), _LARGEST_MEAN)
        if place < 0:
            for wave in range(length):
                i += min(rows, wave + 1) - max(0, wave - columns + 1)
            continue
        down, across, height = choice // SPLITS, choice % SPLITS, 0
        flat = means[block] * step / rows
        for u in range(rows):
            for v in range(columns):
                out[at(place), at(u), at(v)] = flat
        for wave in range(length):
            for u in range(max(0, wave - columns + 1), min(rows, wave + 1)):
                k, odd, i = numbers[at(i)], phase & 1, i + 1
                phase = trellis[at(phase), at(k & 1)]
                if not k or (is_tiled and not wave):
                    continue
                value = out.dtype.type((2 * k - (odd if k > 0 else -odd)) * step)
                if not is_tiled:
                    out[at(place), at(u), at(wave - u)] = value
                    continue
                while height <= u | 3:
                    for v in range(columns):
                        half[at(height), at(v)] = 0
                    height += 1
                for v in range(columns):
                    half[at(u), at(v)] += value * bases[at(across), at(wave - u), at(v)]
        # Four rows at a time, which a tile's side is a multiple of.
        for u in range(0, height, 4):
            for y in range(rows):
                a, b = bases[at(down), at(u), at(y)], bases[at(down), at(u + 1), at(y)]
                c, d = bases[at(down), at(u + 2), at(y)], bases[at(down), at(u + 3), at(y)]
                for v in range(columns):
                    first = a * half[at(u), at(v)] + b * half[at(u + 1), at(v)]
                    second = c * half[at(u + 2), at(v)] + d * half[at(u + 3), at(v)]
                    out[at(place), at(y), at(v)] += first + second


@compiled
def scatter(
    values: Array,
    corners: Array,
    strides: tuple[int, int],
    terms: Array,
    is_whole: bool,
    out: Array,
) -> None:
    """Put blocks into the flat `out`. `terms` are an offset to add, and the range to clip to."""
    (count, rows, columns), offset, low, high = values.shape, terms[0], terms[1], terms[2]
    flat = values.reshape(-1)
    for i in range(len(flat)):
        value = np.rint(flat[at(i)] + offset) if is_whole else flat[at(i)] + offset
        value = value if value > low else low
        flat[at(i)] = value if value < high else high
    for block in range(count):
        for u in range(rows):
            start = corners[block] + u * strides[0]
            for v in range(columns):
                out[at(start + v * strides[1])] = values[at(block), at(u), at(v)]
