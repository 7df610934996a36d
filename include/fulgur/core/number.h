#pragma once

#include <type_traits>

namespace fulgur {

/// Any built-in integer or floating-point type.
template <class T>
concept Number = std::is_arithmetic_v<T>;

}  // namespace fulgur
