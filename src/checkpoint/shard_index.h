// The index of a model in shards, such as model.safetensors.index.json.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/files.h"

namespace fulgur::detail {

/// The names of the tensors in each shard, by the shard's path from the index's folder.
using ShardIndex = std::map<std::string, std::vector<std::string>>;

/// Whether a file that begins with these bytes is JSON text.
bool starts_like_json(std::string_view start);

/// No path in the result leaves the folder. Its errors give the reason, not the file.
ShardIndex read_shard_index(const File& file);

}  // namespace fulgur::detail
