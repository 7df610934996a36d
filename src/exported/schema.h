#pragma once

#include <c10/core/MemoryFormat.h>
#include <c10/core/ScalarType.h>
#include <nlohmann/json.hpp>

#include <string>
#include <string_view>
#include <vector>

/// The small values of PyTorch's export schema (torch/_export/serde/schema.py).
namespace fulgur::detail::exported {

using Json = nlohmann::json;

/// Throws the error for a damaged archive unless the condition holds.
void require_valid(bool holds, std::string_view fault);

/// One of the schema's unions, which is written as an object with one member.
struct Choice {
  explicit Choice(const Json& object);

  const std::string& tag;
  const Json& value;
};

const Json::array_t& items_of(const Json& array);
const std::string& text_of(const Json& text);
int64_t integer_of(const Json& integer);

c10::ScalarType scalar_type_of(const Json& code);
c10::MemoryFormat memory_format_of(const Json& code);
void require_strided(const Json& layout);
bool is_cpu(const Json& device);

}  // namespace fulgur::detail::exported
