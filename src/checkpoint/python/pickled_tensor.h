#pragma once

#include <string>

#include "checkpoint/python/torch_file.h"
#include "checkpoint/weights.h"

namespace fulgur::detail {

/// Whether Python would make a tensor of the value, be it of a kind that cannot be read here.
bool is_pickled_tensor(const Pickled& value);

/// Checks a tensor against its storage. Its elements stay in the file, which must outlive it.
StoredWeight pickled_weight(const TorchFile& file, const std::string& name, const Pickled& tensor);

}  // namespace fulgur::detail
