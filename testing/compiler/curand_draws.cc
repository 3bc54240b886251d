// The draws of support/random_kernels.py, made by cuRAND's own header on the host.
#include <cuda_runtime.h>
#define QUALIFIERS static inline
#include <curand_kernel.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

template <class Element, class Vector>
static void put(Element* place, Vector vector) {
  std::memcpy(place, &vector, sizeof vector);
}

template <class State>
static void draw(const uint64_t* start, int rounds, int width, uint32_t* words, float* singles, double* doubles) {
  constexpr bool has_quads = std::is_same_v<State, curandStatePhilox4_32_10_t>;
  State state;
  State* const s = &state;
  curand_init(start[0], start[1], start[2], s);
  for (int round = 0; round < rounds; ++round, words += width, singles += width, doubles += width) {
    words[0] = curand(s);
    if constexpr (has_quads) put(words + 4, curand4(s));
    else for (int i = 4; i < 8; ++i) words[i] = curand(s);
    for (int i = 8; i < 12; ++i) words[i] = curand(s) >> 1;

    singles[0] = curand_uniform(s);
    if constexpr (has_quads) put(singles + 4, curand_uniform4(s));
    else for (int i = 4; i < 8; ++i) singles[i] = curand_uniform(s);
    singles[8] = curand_normal(s);
    put(singles + 10, curand_normal2(s));
    if constexpr (has_quads) put(singles + 12, curand_normal4(s));
    else for (int i = 12; i < 16; ++i) singles[i] = curand_normal(s);

    doubles[0] = curand_uniform_double(s);
    if constexpr (has_quads) put(doubles + 2, curand_uniform2_double(s));
    else for (int i = 2; i < 4; ++i) doubles[i] = curand_uniform_double(s);
    doubles[8] = curand_normal_double(s);
    put(doubles + 10, curand_normal2_double(s));
  }
}

extern "C" void draw_row(int generator, const uint64_t* start, int rounds, int width, uint32_t* words, float* singles,
                         double* doubles) {
  const auto draws = {draw<curandStatePhilox4_32_10_t>, draw<curandStateXORWOW_t>, draw<curandStateMRG32k3a_t>};
  draws.begin()[generator](start, rounds, width, words, singles, doubles);
}
