#include "fulgur/core/limit.h"

#include <algorithm>

#include "core/fail.h"

namespace fulgur {

Limit Limit::all() { return {}; }

Limit Limit::batches(int64_t count) {
  detail::require_at_least("Limit::batches", "the count", count, 0);
  Limit limit;
  limit.count_ = count;
  return limit;
}

Limit Limit::fraction(double of_the_loader) {
  if (!(of_the_loader >= 0 && of_the_loader <= 1)) {
    detail::fail(
        "Limit::fraction: must be between 0 and 1, but is {}; Limit::batches takes a count",
        of_the_loader);
  }
  Limit limit;
  limit.fraction_ = of_the_loader;
  return limit;
}

std::optional<int64_t> Limit::apply(std::optional<int64_t> available) const {
  if (is_zero()) return 0;
  if (count_) return std::min(*count_, available.value_or(*count_));
  if (fraction_ == 1) return available;
  if (!available) {
    detail::fail("Limit::fraction({}): a stream has no known length; use Limit::batches",
                 fraction_);
  }
  const auto allowed = static_cast<int64_t>(fraction_ * static_cast<double>(*available));
  if (allowed == 0 && *available > 0) {
    detail::fail(
        "Limit::fraction({}) of {} batches is less than one; raise it or use Limit::batches",
        fraction_, *available);
  }
  return allowed;
}

bool Limit::is_zero() const { return count_ == 0 || fraction_ == 0; }

}  // namespace fulgur
