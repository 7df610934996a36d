// An ONNX graph as plain data, without protobuf's headers.
#pragma once

#include <ATen/core/Tensor.h>

#include <deque>
#include <optional>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

namespace fulgur::detail::onnx {

constexpr int opset_version = 20;

using Integers = std::vector<int64_t>;
/// In a shape, a size that is known only when the graph runs.
constexpr int64_t dynamic_size = -1;

class Graph;

/// A tensor of a graph, or an optional input that is left out.
struct Value {
  Graph* graph = nullptr;
  int id = -1;

  explicit operator bool() const { return graph != nullptr; }
  bool operator==(const Value&) const = default;
  at::ScalarType type() const;
  /// Only for a value that stands for a recorded tensor.
  const Integers& shape() const;
  int64_t rank() const { return std::ssize(shape()); }
};

using Values = std::vector<Value>;

struct Attribute {
  std::string name;
  std::variant<int64_t, double, std::string, Integers, std::vector<std::string>> value;
};

using Attributes = std::vector<Attribute>;

struct Node {
  std::string op;
  Values inputs;
  Values outputs;
  Attributes attributes;
  /// Runtimes quote it in their errors.
  std::string name{};
};

class Graph {
 public:
  struct Tensor {
    at::ScalarType type;
    /// Empty for the file's writer to choose.
    std::string name{};
    std::optional<Integers> shape{};
    /// Of an initializer.
    at::Tensor data{};
  };
  /// An input or output, with a size or a name for each dimension.
  struct Port {
    std::string name;
    Value value;
    std::vector<std::variant<int64_t, std::string>> dims;
  };

  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  Value add(Tensor tensor);
  /// Small constants are stored once.
  Value constant(const at::Tensor& data);
  /// Adds a node, unless there is an equal one, and returns its outputs.
  Values add(Node node, c10::ArrayRef<at::ScalarType> output_types);
  Tensor& operator[](Value value) { return tensors_[value.id]; }
  const Tensor& operator[](Value value) const { return tensors_[value.id]; }

  /// The nodes that the outputs need, in order.
  std::vector<const Node*> live_nodes() const;

  std::vector<Port> inputs, outputs;

 private:
  std::deque<Tensor> tensors_;
  std::vector<Node> nodes_;
  std::unordered_map<std::string, Values> known_;
};

}  // namespace fulgur::detail::onnx
