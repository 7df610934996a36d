#pragma once

#include <filesystem>

namespace fulgur::detail {

/// The file that a folder stands for: a run's best checkpoint, a Hugging Face model's weights or
/// their index, or else its only file of weights. An error if there is none, or no clear choice.
std::filesystem::path weights_in_folder(const std::filesystem::path& folder);

}  // namespace fulgur::detail
