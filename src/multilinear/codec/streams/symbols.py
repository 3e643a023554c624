"""The constants of a stream. All are part of the file format.

A stream lists whole numbers. For each block, these are its length in waves (anti-diagonals), its
choice of bases if it has one, and the entries of those waves. Each number is a token, which is
coded under its context's frequencies, and then plain bits.
"""

import numpy as np

#: Magnitudes below this are their own tokens. Above it, there are four tokens to an octave.
DIRECT, TOKENS = 8, 164
#: A context's frequencies add up to 2 ** PRECISION.
PRECISION = 15
#: The coder's state takes in a word of this many bits whenever it falls under LEAST_STATE.
WORD, LEAST_STATE = 16, 1 << 31

#: A predicted magnitude is a weighted sum of features. Weights have WEIGHT_BITS fractional bits,
#: and so do the features, FEATURE_BITS of them, once they are multiplied by their scales.
SCALES = np.array([*[16] * 10, 1, 1, 2, 16])
FEATURES, FEATURE_BITS, WEIGHT_BITS = len(SCALES), 4, 12
#: Each axis of a tile is transformed whole, in halves or in quarters.
SPLITS = 3
CHOICES = SPLITS**2
#: The kinds of number, which have their own weights. Inner entries have a kind for each choice.
LENGTH, CORNER, TOP, SIDE, INNER = range(5)
#: All come twice, since a block may lack the one before it.
KINDS = 2 * (INNER + CHOICES)

#: Predictions fall into levels, five to two octaves.
LEVELS = 64
LEVEL_OF = np.array([(((size + 1) ** 5).bit_length() - 1) // 2 for size in range(4096)], np.uint8)
#: An entry's context is twice its level plus its quantiser. Those of the others follow.
FIRST_LENGTH, FIRST_CHOICE = 2 * LEVELS, 3 * LEVELS
CONTEXTS = FIRST_CHOICE + CHOICES

#: Trellis-coded quantisation: the next state, by the state and the parity of the last entry.
#: In an even state, k stands for 2k steps. In an odd one, it is one step nearer to zero.
TRELLIS = np.array([[0, 2], [7, 5], [1, 3], [6, 4], [2, 0], [5, 7], [3, 1], [4, 6]])
#: For whole numbers that are kept as they are.
NO_TRELLIS = np.zeros_like(TRELLIS)

#: The zeros before each row and above each block, where its neighbours' magnitudes are looked up.
MARGIN = 4
