#pragma once

#include <torch/types.h>

struct Digits {
  torch::Tensor images;  ///< Float[1797, 1, 8, 8], from 0 to 1.
  torch::Tensor labels;  ///< Long[1797].
};

/// The UCI handwritten digits, which are compiled in. digits.inc has their credit and licence.
Digits load_digits();
