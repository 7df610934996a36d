#include "fulgur/metrics/throughput.h"

#include <numeric>

#include "core/fail.h"
#include "core/text.h"

namespace fulgur {

double Throughput::batches_per_second() const { return rate(batches_); }

double Throughput::samples_per_second() const { return rate(samples_); }

double Throughput::per_second(std::string_view unit) const { return rate(total(unit)); }

int64_t Throughput::total(std::string_view unit) const {
  for (const auto& [name, amount] : units_) {
    if (name == unit) return amount;
  }
  if (batches_ == 0) return 0;
  detail::fail("Throughput: no unit \"{}\"; given to Step::count so far: {}", unit,
               detail::join_names(units()));
}

std::vector<std::string> Throughput::units() const {
  std::vector<std::string> names;
  names.reserve(units_.size());
  for (const auto& unit : units_) names.push_back(unit.first);
  return names;
}

double Throughput::seconds() const {
  return std::accumulate(seconds_.begin(), seconds_.end(), 0.0);
}

double Throughput::seconds(Phase phase) const { return seconds_.at(static_cast<size_t>(phase)); }

double Throughput::rate(int64_t amount) const {
  return seconds() > 0 ? static_cast<double>(amount) / seconds() : 0;
}

}  // namespace fulgur
