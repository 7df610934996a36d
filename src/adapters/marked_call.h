#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <initializer_list>
#include <string_view>
#include <vector>

#include "adapters/marks.h"

namespace fulgur::detail {

/// The marks of a tensor, or of those in a list.
std::vector<SharedMark> marks_in(const c10::IValue& value);

/// A call of an ATen operator that may have marked tensors among its arguments.
class MarkedCall {
 public:
  using Values = std::vector<c10::IValue>;

  /// The arguments must outlive it.
  MarkedCall(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

  const c10::OperatorHandle& op() const { return op_; }
  const c10::FunctionSchema& schema() const { return op_.schema(); }
  /// Without "aten::".
  std::string_view name() const;
  bool is(std::initializer_list<std::string_view> names) const;

  size_t size() const { return arguments_.size(); }
  const c10::IValue& operator[](size_t position) const { return arguments_[position]; }
  bool writes(size_t position) const;
  const std::vector<SharedMark>& marks() const { return marks_; }

  /// The arguments with each marked tensor replaced.
  Values arguments_with(torch::Tensor (*replace)(const torch::Tensor&)) const;
  /// Calls the operator with each marked tensor replaced, and returns its results.
  Values run_with(torch::Tensor (*replace)(const torch::Tensor&)) const;
  /// Calls the operator on the marked tensors themselves, which then give their base values.
  Values run_ignoring_marks() const;

 private:
  const c10::OperatorHandle& op_;
  c10::ArrayRef<c10::IValue> arguments_;
  std::vector<SharedMark> marks_;
};

}  // namespace fulgur::detail
