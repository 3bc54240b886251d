"""A warp's best score and its index, in rounds of shuffles, and a model of those rounds."""

import numpy as np
import tilelang.language as T

ROWS = 512

RULES = {
    "largest, first": lambda s, i, mine, at: (s > mine) | ((s == mine) & (i < at)),
    "largest, last": lambda s, i, mine, at: (mine <= s) & ((mine != s) | (at <= i)),
    "smallest, first": lambda s, i, mine, at: (s < mine) | ((mine == s) & (at > i)),
    "ties stay": lambda s, i, mine, at: s > mine,
    "by a margin": lambda s, i, mine, at: (s > mine + 1) | ((s == mine) & (i < at)),
}
"""When a lane takes another's score `s` and index `i`."""


def argmax(rule, rounds=5):
    takes = RULES[rule]

    @T.prim_func
    def best_of_warp(Scores: T.Tensor((ROWS, 32), "float32"), Places: T.Tensor((ROWS, 32), "int32")):
        with T.Kernel(ROWS, threads=32) as row:
            lane = T.get_thread_binding()
            score, place = T.alloc_var("float32"), T.alloc_var("int32")
            score = Scores[row, lane]
            place = Places[row, lane]
            for step in T.unroll(rounds):
                other_score = T.shfl_xor(score, 16 >> step)
                other_place = T.shfl_xor(place, 16 >> step)
                if takes(other_score, other_place, score, place):
                    score = other_score
                    place = other_place
            Scores[row, lane] = score
            Places[row, lane] = place

    return best_of_warp


def argmax_case(rule):
    """Scores and places, before and after. There are many ties, and half of the rows have special values."""
    rng = np.random.default_rng(0)
    scores = rng.integers(-4, 5, (ROWS, 32)).astype(np.float32)
    places = rng.integers(-20, 20, (ROWS, 32), dtype=np.int32)
    specials = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42, -1e-42, -3.0, 3.0], np.float32)
    for row in range(0, ROWS, 2):
        scores[row] = rng.choice(rng.choice(specials, 3), 32)
    best, at = scores, places
    for step in range(5):
        partner = np.arange(32) ^ 16 >> step
        taken = RULES[rule](best[:, partner], at[:, partner], best, at)
        best, at = np.where(taken, best[:, partner], best), np.where(taken, at[:, partner], at)
    return (scores, places), (best, at)
