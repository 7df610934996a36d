#pragma once

#include <cstdint>
#include <optional>

namespace fulgur {

/// How much of a loader one pass uses.
class Limit {
 public:
  static Limit all();
  /// At most `count` batches.
  static Limit batches(int64_t count);
  /// A share between 0 and 1 of the batches, rounded down.
  static Limit fraction(double of_the_loader);

  /// The most batches allowed of `available`; nothing stands for an unknown number.
  std::optional<int64_t> apply(std::optional<int64_t> available) const;
  /// Whether the limit allows no batch of any loader.
  bool is_zero() const;

 private:
  Limit() = default;

  std::optional<int64_t> count_;
  double fraction_ = 1;
};

}  // namespace fulgur
