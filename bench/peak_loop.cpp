// The processor's limit: each step does a workload's multiply-adds in registers, and nothing else.
#include <ATen/Parallel.h>

#include <barrier>
#include <thread>
#include <vector>

#include "loops.h"

namespace bench {

namespace {

/// Enough independent sums to keep two units busy, and few enough for 16 registers.
constexpr int sums_in_flight = 12;

template <typename Vector>
[[gnu::always_inline]] inline void multiply_and_add(int64_t count) {
  static const volatile float unknown = 0.5F;
  const Vector half = Vector{} + unknown;
  Vector sums[sums_in_flight];
  for (Vector& sum : sums) sum = Vector{} + unknown;
  for (; count > 0; count -= sums_in_flight * int64_t{sizeof(Vector) / sizeof(float)}) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * half + half;
  }
  for (Vector& sum : sums) asm volatile("" : : "m"(sum));
}

using Floats4 = float __attribute__((vector_size(16)));
using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(64)));

#ifdef __x86_64__
[[gnu::target("avx512f")]] void with_avx512(int64_t count) { multiply_and_add<Floats16>(count); }
[[gnu::target("avx2,fma")]] void with_avx2(int64_t count) { multiply_and_add<Floats8>(count); }
#endif

}  // namespace

void multiply_in_registers(int64_t count) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return with_avx512(count);
  if (__builtin_cpu_supports("fma")) return with_avx2(count);
#endif
  multiply_and_add<Floats4>(count);
}

void run_at_peak(int64_t multiply_adds, StepTimer& timer) {
  const int threads = at::get_num_threads();
  // Threads that outlive the steps, so that each stays on a core of its own.
  std::barrier step(threads, [&]() noexcept { timer.tick(); });
  std::vector<std::jthread> team;
  team.reserve(threads);
  for (int i = 0; i < threads; ++i) {
    team.emplace_back([&] {
      for (int64_t left = timer.total_steps; left > 0; --left) {
        step.arrive_and_wait();
        multiply_in_registers(multiply_adds / threads);
      }
    });
  }
}

}  // namespace bench
