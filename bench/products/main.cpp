// Times the three products of large linear layers, in turn with as many multiply-adds in registers.
#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <fmt/format.h>

#include <algorithm>

#include "../loops.h"
#include "kernels/kernel.h"

namespace {

namespace kernels = fulgur::detail::kernels;

constexpr double least_share = 0.8;
constexpr int rounds = 25;

struct Layer {
  int64_t rows;
  int64_t inputs;
  int64_t outputs;
};

/// Medians of the ratios within a round.
struct SharesOfPeak {
  double fulgur;
  double libtorch;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

SharesOfPeak measure(const at::Tensor& a, const at::Tensor& b) {
  const kernels::Scope own_kernels(true);
  at::Tensor c = a.mm(b);
  const kernels::KernelPtr kernel =
      kernels::prepare(c10::Dispatcher::singleton().findSchemaOrThrow("aten::mm", ""), {a, b}, {c});
  TORCH_CHECK(kernel, "Fulgur's kernels are switched off");
  const std::array pointers{a.data_ptr(), b.data_ptr(), c.data_ptr()};
  const int64_t multiply_adds = a.numel() * b.size(1);
  const int64_t threads = at::get_num_threads();
  const auto seconds = [repeats = 1 + 2'000'000'000 / multiply_adds](const auto& work) {
    const double start = bench::now();
    for (int64_t i = 0; i < repeats; ++i) work();
    return bench::now() - start;
  };

  std::vector<double> fulgur;
  std::vector<double> libtorch;
  for (int round = 0; round < rounds; ++round) {
    const double own = seconds([&] { kernel->run(pointers.data(), nullptr); });
    const double peak = seconds([&] {
      at::parallel_for(0, threads, 1, [&](int64_t /*begin*/, int64_t /*end*/) {
        bench::multiply_in_registers(multiply_adds / threads);
      });
    });
    fulgur.push_back(peak / own);
    // Fulgur has no kernels for the out= forms.
    libtorch.push_back(peak / seconds([&] { at::mm_out(c, a, b); }));
  }
  return {.fulgur = median(fulgur), .libtorch = median(libtorch)};
}

}  // namespace

int main() {
  fmt::print("| Rows × inputs × outputs | Forward | Input's gradient | Weight's gradient |\n");
  fmt::print("| --- | --- | --- | --- |\n");
  double least = 1;
  for (const auto& [rows, inputs, outputs] : std::initializer_list<Layer>{{2048, 128, 512},
                                                                          {512, 768, 3072},
                                                                          {1024, 1024, 1024},
                                                                          {4096, 2048, 512},
                                                                          {1000, 900, 1100}}) {
    const at::Tensor x = at::randn({rows, inputs});
    const at::Tensor weight = at::randn({outputs, inputs});
    const at::Tensor dy = at::randn({rows, outputs});
    fmt::print("| {} × {} × {} |", rows, inputs, outputs);
    for (const SharesOfPeak shares :
         {measure(x, weight.t()), measure(dy, weight), measure(dy.t(), x)}) {
      fmt::print(" {:.0f}% ({:.0f}%) |", 100 * shares.fulgur, 100 * shares.libtorch);
      least = std::min(least, shares.fulgur);
    }
    fmt::print("\n");
  }
  fmt::print("Shares of the FMA peak, with LibTorch's in brackets. At least {:.0f}%: {}.\n",
             100 * least_share, least >= least_share ? "met" : "MISSED");
}
