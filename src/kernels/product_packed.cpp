#include "kernels/product_packed.h"

#include <algorithm>

#include "core/block_cache.h"
#include "kernels/threads.h"

namespace fulgur::detail::kernels {

FloatBuffer::FloatBuffer(int64_t size)
    : memory_(kernel_allocator()->allocate(size * sizeof(float))) {}

PackedMatrix::PackedMatrix(MatrixView<const float> matrix, int64_t rows, int64_t columns)
    : rows_(rows), panels_(rows * round_up(columns, loops_.panel)) {
  const int64_t panel = loops_.panel;
  parallel_for(divide_up(columns, panel), divide_up(32'768, rows * panel),
               [&](int64_t begin, int64_t end) {
                 const int64_t j = begin * panel;
                 loops_.pack(matrix.from(0, j), rows, std::min(end * panel, columns) - j,
                             {panels_.data() + j * rows, panel, panel * rows});
               });
}

void PackedMatrix::multiply(MatrixView<const float> a, MatrixView<const float> addend,
                            MatrixView<float> c, const Tile& part) const {
  // Half of the usual width, since the next block must also arrive from a farther cache.
  constexpr int64_t width = block_columns / 2;
  const int64_t end = part.first_column + part.columns;
  for (int64_t j = part.first_column; j < end; j += width) {
    const MatrixView<float> to = c.from(part.first_row, j);
    for (int64_t l = 0; l < rows_; l += block_depth) {
      loops_.outer_products(
          {.m = part.rows,
           .n = std::min(width, end - j),
           .k = std::min(block_depth, rows_ - l),
           .a = a.from(part.first_row, l),
           .b = {panels_.data() + j * rows_ + l * loops_.panel, {loops_.panel, 1}},
           .bias = l == 0 ? addend.from(part.first_row, j)
                          : MatrixView<const float>{to.data, to.strides},
           .c = to},
          loops_.panel * rows_);
    }
  }
}

}  // namespace fulgur::detail::kernels
