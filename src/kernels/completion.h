#pragma once

#include <c10/util/FunctionRef.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "kernels/threads.h"

namespace fulgur::detail::kernels {

/// Counts the elements of each sample of a result as they are made, so that the thread that
/// completes a sample can go on with it while it is in the cache. A result may be made twice.
class Completion {
 public:
  /// Whether whole samples fit the cache, and are enough to keep all threads busy.
  static bool pays(int64_t samples, int64_t sample_floats) {
    return sample_floats <= 131'072 && samples >= 2 * int64_t{thread_count()};
  }

  /// Each sample is a matrix of this size, and their rows are numbered through the batch.
  Completion(int64_t samples, int64_t rows, int64_t columns,
             c10::function_ref<void(int64_t sample)> go_on)
      : rows_(rows), size_(rows * columns), made_(samples), go_on_(go_on) {}

  void add(int64_t first_row, int64_t rows, int64_t columns) {
    for (const int64_t end = first_row + rows; first_row < end;) {
      const int64_t sample = first_row / rows_;
      const int64_t next = std::min(end, (sample + 1) * rows_);
      const int64_t made = made_[sample] += (next - first_row) * columns;
      if (made % size_ == 0) go_on_(sample);
      first_row = next;
    }
  }

 private:
  int64_t rows_;
  int64_t size_;
  std::vector<std::atomic<int64_t>> made_;
  c10::function_ref<void(int64_t sample)> go_on_;
};

}  // namespace fulgur::detail::kernels
