#include "digits.h"

#include <string_view>
#include <vector>

namespace {

constexpr const char* lines[] = {
#include "digits.inc"
};

}  // namespace

Digits load_digits() {
  std::vector<int64_t> values;
  for (const std::string_view line : lines) {
    for (const char digit : line) values.push_back(digit <= '9' ? digit - '0' : digit - 'a' + 10);
  }
  const torch::Tensor table = torch::tensor(values).view({-1, 65});
  return {.images = table.slice(1, 0, 64).reshape({-1, 1, 8, 8}) / 16.0,
          .labels = table.select(1, 64)};
}
