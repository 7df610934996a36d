// What the recorder must know about ATen's operators. Names are those of Call::op.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <string>
#include <string_view>

#include "onnx/record/sealed_memory.h"

namespace fulgur::detail::onnx {

std::string functional_name(const c10::FunctionSchema& schema);

/// Whether the overload does something other than the converter of its name expects.
bool is_foreign_overload(const c10::FunctionSchema& schema);
/// Whether it is written in terms of other operators.
bool is_composite(const c10::OperatorHandle& op);
bool is_random(const c10::OperatorHandle& op, std::string_view name);
/// Whether it is the in-place form of a view, such as unsqueeze_.
bool changes_only_layout(const c10::OperatorHandle& op);
/// Whether it returns a number or a truth value that it computes from a tensor's elements.
bool returns_values(const c10::FunctionSchema& schema);
/// Whether the sizes of the result depend on sealed values.
bool shape_depends_on_values(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
                             const SealedMemory& sealed);

/// Whether it returns its argument's values, perhaps in another type.
bool is_copy(std::string_view name);
/// Whether it cuts a tensor into consecutive views.
bool is_split(std::string_view name);
bool is_uninitialized(std::string_view name);
/// Whether it ignores the values of its tensors, as zeros_like does.
bool uses_only_shapes(std::string_view name);

}  // namespace fulgur::detail::onnx
