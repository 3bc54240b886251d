"""One kernel that draws random numbers in every way, mixed so that each kind of draw starts at odd positions."""

import tilelang.language as T

GENERATORS = ("curandStatePhilox4_32_10_t", "curandStateXORWOW_t", "curandStateMRG32k3a_t")
# Seed, subsequence and offset. cuRAND's MRG32k3a tables end at subsequence 2^51.
STARTS = (
    (0, 0, 0),
    (42, 1, 1),
    (-1, 77, 2),
    (0x123456789ABCDEF, 2**32 + 5, 2**34 - 5),
    (7, 2**51 - 1, -1),
    (2**32, 1000, 12344),
)
ROUNDS = 3
WIDTH = 16


def draw_everything(generator):
    shape = (len(STARTS), ROUNDS, WIDTH)

    @T.prim_func
    def kernel(
        Starts: T.Tensor((len(STARTS), 3), "int64"),
        Words: T.Tensor(shape, "uint32"),
        Singles: T.Tensor(shape, "float32"),
        Doubles: T.Tensor(shape, "float64"),
    ):
        with T.Kernel(len(STARTS), threads=1) as row:
            T.rng_init(Starts[row, 0], Starts[row, 1], Starts[row, 2], generator=generator)
            for turn in T.serial(ROUNDS):
                Words[row, turn, 0] = T.rng_rand()
                for i in T.vectorized(4):
                    Words[row, turn, 4 + i] = T.rng_rand()
                for i in T.vectorized(4):
                    Words[row, turn, 8 + i] = T.rng_rand() >> 1
                Singles[row, turn, 0] = T.rng_rand_float()
                for i in T.vectorized(4):
                    Singles[row, turn, 4 + i] = T.rng_rand_float()
                Singles[row, turn, 8] = T.rng_rand_float(dist="normal")
                for i in T.vectorized(2):
                    Singles[row, turn, 10 + i] = T.rng_rand_float(dist="normal")
                for i in T.vectorized(4):
                    Singles[row, turn, 12 + i] = T.rng_rand_float(dist="normal")
                Doubles[row, turn, 0] = T.rng_rand_float(64)
                for i in T.vectorized(2):
                    Doubles[row, turn, 2 + i] = T.rng_rand_float(64)
                Doubles[row, turn, 8] = T.rng_rand_float(64, "normal")
                for i in T.vectorized(2):
                    Doubles[row, turn, 10 + i] = T.rng_rand_float(64, "normal")

    return kernel
