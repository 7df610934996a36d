#pragma once

#include "kernels/elementwise/chain.h"
#include "kernels/product.h"

namespace fulgur::detail::kernels {

/// A chain, compiled to calls of inner loops. It works tile by tile, and keeps intermediate values
/// in buffers that stay in the L1 cache.
class Program {
 public:
  enum class Use : uint8_t {
    whole,  // `run`, or `sum` for a chain whose last result is not stored
    tiles,  // `run_tile`, for a chain with two axes
  };

  explicit Program(const Chain& chain, Use use = Use::whole);

  /// False if the chain is too long to be run. One operator's never is.
  bool fits() const { return buffer_count_ <= most_buffers && scalars_.size() <= most_scalars; }
  /// How many operands are read or written an element at a time.
  int strided_operands() const { return strided_operands_; }

  /// As in Kernel.
  bool uses(int slot) const;
  bool may_overwrite(int input, int result) const;

  void run(void* const* pointers, const double* numbers) const;
  double sum(void* const* pointers, const double* numbers) const;
  void run_tile(void* const* pointers, const double* numbers, const Tile& tile) const;

 private:
  static constexpr int buffer_size = 1024;
  static constexpr int most_buffers = 10;
  static constexpr size_t most_scalars = 64;

  struct Place {
    enum class Kind : uint8_t { memory, buffer, scalar };

    Kind kind;
    int index;
    int element_size = sizeof(float);
    /// Along the loop's axes: columns, rows, and then the outer ones.
    PerAxis strides{};
  };

  struct Instruction {
    InnerLoop loop;
    c10::SmallVector<Place, most_inputs + 1> places;
  };

  class Compiler;
  struct Frame;

  void choose_tiles(bool transposes);
  void enter(Frame& frame, void* const* pointers, const double* numbers) const;
  void execute(Frame& frame, const PerAxis& start, int64_t rows, int64_t columns) const;
  template <typename Visit>
  void for_tiles(int64_t begin, int64_t end, Visit visit) const;

  int axes_ = 2;
  PerAxis sizes_{};
  int64_t tile_rows_ = 1;
  int64_t tile_columns_ = 1;
  int64_t tiles_ = 1;
  int64_t grain_ = 1;
  int cost_ = 0;
  int buffer_count_ = 0;
  int strided_operands_ = 0;
  int last_buffer_ = 0;
  /// Operands with one value, which are converted to float once.
  c10::SmallVector<Operand, 4> scalars_;
  c10::SmallVector<Instruction, 2> instructions_;
};

}  // namespace fulgur::detail::kernels
