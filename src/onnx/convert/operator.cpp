#include "onnx/convert/operator.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "core/fail.h"

namespace fulgur::detail::onnx {

Integers static_shape(const std::vector<Series>& dims) {
  Integers shape;
  for (const Series& dim : dims) {
    shape.push_back(is_constant(dim) ? static_cast<int64_t>(dim[0]) : dynamic_size);
  }
  return shape;
}

void fail_on_missing_result(const Recording& recording, TensorId id) {
  const Call& call = *std::ranges::find_if(
      recording.calls, [&](const Call& made) { return std::ranges::count(made.outputs, id) > 0; });
  fail("export_onnx: result {} of {} has no ONNX conversion; use only its first result",
       std::ranges::find(call.outputs, id) - call.outputs.begin(), call.label());
}

at::ScalarType Operator::type() const { return program_.recording.tensors[call().outputs[0]].type; }

Integers Operator::shape() const { return static_shape(program_.sizes[call().outputs[0]]); }

bool Operator::may_be_empty() const {
  return std::ranges::any_of(program_.sizes[call().outputs[0]],
                             [](const Series& dim) { return std::ranges::min(dim) == 0; });
}

bool Operator::scales_size(int64_t dim, double factor) const {
  return std::ranges::equal(
      program_.sizes[argument(0).tensors[0]][dim], program_.sizes[call().outputs[0]][dim],
      [&](double from, double to) { return std::floor(from * factor) == to; });
}

void Operator::refuse(std::string_view use) const {
  fail("export_onnx: {} has no ONNX conversion {}; compute it with other operators", call().label(),
       use);
}

const Argument& Operator::argument(Key key) const {
  static const Argument absent;
  const std::vector<Argument>& arguments = call().arguments;
  if (key.position >= std::ssize(arguments)) return absent;
  const Argument* found = key.position >= 0 ? &arguments[key.position] : call().find(key.name);
  return found ? *found : absent;
}

bool Operator::has(Key key) const {
  const Argument& given = argument(key);
  return !given.tensors.empty() || !given.numbers.empty() || !given.text.empty();
}

Value Operator::value(TensorId id) const {
  if (id == no_tensor) return {};
  if (!values_[id]) fail_on_missing_result(program_.recording, id);
  return values_[id];
}

Value Operator::tensor(Key key) const {
  const Argument& given = argument(key);
  return given.tensors.empty() ? Value() : value(given.tensors[0]);
}

Values Operator::tensors(Key key) const {
  Values all;
  for (const TensorId id : argument(key).tensors) all.push_back(value(id));
  return all;
}

Value Operator::operand(Key key, at::ScalarType type) const {
  if (!has(key)) return {};
  if (const Value given = tensor(key)) return cast(given, type);
  if (const Series* varying = series(key, 0)) return as_number(computed(key, *varying), type);
  const at::Scalar& given = fixed(key, 0);
  const at::ScalarType wide = given.isFloatingPoint() ? at::kDouble : at::kLong;
  return graph_.constant(at::scalar_tensor(given, wide).to(type));
}

at::ScalarType Operator::common_type() const {
  const auto like = [&](int key) {
    const Value given = tensor(key);
    return at::empty(Integers(given.rank() > 0 ? 1 : 0, 0), given.type());
  };
  if (!tensor(0)) return at::result_type(argument(0).numbers[0], like(1));
  if (!tensor(1)) return at::result_type(like(0), argument(1).numbers[0]);
  return at::result_type(like(0), like(1));
}

const Series* Operator::series(Key key, size_t index) const {
  const Argument& given = argument(key);
  if (given.numbers.empty()) return nullptr;
  const auto position = static_cast<size_t>(&given - call().arguments.data());
  const auto found =
      program_.varying.find({index_, position, given.numbers.size() > 1 ? index : 0});
  return found == program_.varying.end() ? nullptr : &found->second;
}

bool Operator::equals_size(Key key, size_t index, int64_t dim) const {
  const Series* varying = series(key, index);
  return varying && *varying == program_.sizes[argument(0).tensors[0]][dim];
}

const at::Scalar& Operator::fixed(Key key, size_t index) const {
  const Argument& given = argument(key);
  if (given.numbers.empty()) refuse("with these kinds of argument");
  if (const Series* varying = series(key, index)) {
    const std::string cause = program_.cause_of(*varying);
    fail("export_onnx: the {} of {} changes {}, but ONNX needs a fixed one; keep it fixed",
         given.name, call().label(), cause.empty() ? "from call to call" : "with " + cause);
  }
  return given.numbers.at(given.numbers.size() > 1 ? index : 0);
}

Value Operator::computed(Key key, const Series& series) const {
  const std::string cause = program_.cause_of(series);
  if (cause.empty()) {
    fail(
        "export_onnx: the argument \"{}\" of {} changes from one call to the next, but a graph "
        "keeps no state; pass it in as a tensor",
        argument(key).name, call().label());
  }
  if (const Value found = sizes_.find(series)) return found;
  fail(
      "export_onnx: the argument \"{}\" of {} changes with {} in a way that the exporter cannot "
      "express. Compute it with tensor operators, give the axis a min or max, or do not make it "
      "dynamic",
      argument(key).name, call().label(), cause);
}

Integers Operator::list(Key key, size_t length) const {
  Integers all;
  for (size_t i = 0; i < length; ++i) all.push_back(integer(key, i));
  return all;
}

int64_t Operator::dim(Key key, int64_t rank, size_t index) const {
  return c10::maybe_wrap_dim(integer(key, index), rank);
}

Integers Operator::dims(Key key, int64_t rank) const {
  Integers all;
  for (size_t i = 0; i < count(key); ++i) all.push_back(dim(key, rank, i));
  return all;
}

Value Operator::size(Key key, size_t index) const {
  if (const Series* varying = series(key, index)) return cast(computed(key, *varying), at::kLong);
  return graph_.constant(at::tensor({integer(key, index)}, at::kLong));
}

Value Operator::sizes(Key key) const {
  Values parts;
  bool is_fixed = true;
  for (size_t i = 0; i < count(key); ++i) {
    parts.push_back(size(key, i));
    is_fixed &= !varies(key, i);
  }
  return is_fixed ? graph_.constant(at::tensor(list(key, count(key)), at::kLong)) : concat(parts);
}

}  // namespace fulgur::detail::onnx
