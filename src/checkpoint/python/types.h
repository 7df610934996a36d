#pragma once

#include <c10/core/ScalarType.h>

#include <array>
#include <string_view>

namespace fulgur::detail {

struct PythonType {
  c10::ScalarType type;
  std::string_view dtype;
  /// Newer types have no storage class, and are saved as bytes beside their dtype.
  std::string_view storage{};
};

constexpr auto python_types = std::to_array<PythonType>({
    {c10::kFloat, "float32", "FloatStorage"},
    {c10::kDouble, "float64", "DoubleStorage"},
    {c10::kHalf, "float16", "HalfStorage"},
    {c10::kBFloat16, "bfloat16", "BFloat16Storage"},
    {c10::kLong, "int64", "LongStorage"},
    {c10::kInt, "int32", "IntStorage"},
    {c10::kShort, "int16", "ShortStorage"},
    {c10::kChar, "int8", "CharStorage"},
    {c10::kByte, "uint8", "ByteStorage"},
    {c10::kBool, "bool", "BoolStorage"},
    {c10::kComplexFloat, "complex64", "ComplexFloatStorage"},
    {c10::kComplexDouble, "complex128", "ComplexDoubleStorage"},
    {c10::kComplexHalf, "complex32"},
    {c10::kUInt16, "uint16"},
    {c10::kUInt32, "uint32"},
    {c10::kUInt64, "uint64"},
    {c10::kFloat8_e4m3fn, "float8_e4m3fn"},
    {c10::kFloat8_e5m2, "float8_e5m2"},
    {c10::kFloat8_e4m3fnuz, "float8_e4m3fnuz"},
    {c10::kFloat8_e5m2fnuz, "float8_e5m2fnuz"},
});

}  // namespace fulgur::detail
