#include "checkpoint/decode.h"

#include <ATen/ATen.h>

#include <cmath>

#include "checkpoint/format.h"
#include "core/fail.h"
#include "core/tensors.h"

namespace fulgur::detail {

using nlohmann::json;

namespace {

/// Converting to CSR allocates by the number of rows, which the file's size does not bound.
constexpr int64_t most_csr_rows = int64_t{1} << 27;

const std::string& tag_of(const json& node) { return node.at(0).get_ref<const std::string&>(); }

int64_t whole_in(const json& node) {
  if (!node.is_number_integer()) fail("its state lacks an integer");
  return node.get<int64_t>();
}

std::vector<int64_t> wholes_in(const json& node) {
  std::vector<int64_t> values;
  for (const json& item : node.get_ref<const json::array_t&>()) values.push_back(whole_in(item));
  if (values.size() > most_dimensions)
    fail("its state has a shape of {} dimensions", values.size());
  return values;
}

double real_in(const json& node) {
  if (!node.is_array()) return node.get<double>();
  const json& word = node.at(1);
  if (word == "nan") return NAN;
  if (word != "inf" && word != "-inf") fail("its state has an unknown number");
  return word == "inf" ? INFINITY : -INFINITY;
}

Tree number_in(const json& node) {
  const json& type = node.at(1);
  if (type == "F64") return real_in(node.at(2));
  if (type == "F32") return static_cast<float>(real_in(node.at(2)));
  if (type == "BOOL") return whole_in(node.at(2)) != 0;
  return whole_in(node.at(2));
}

}  // namespace

State Decoder::state(const json& node) {
  State decoded;
  for (const auto& [name, child] : node.get_ref<const json::object_t&>())
    decoded.set(unescape_text(name), value(child));
  return decoded;
}

StateValue Decoder::value(const json& node) {
  if (node.is_object()) return state(node);
  if (node.is_boolean()) return node.get<bool>();
  if (node.is_number_integer()) return node.get<int64_t>();
  if (node.is_string()) return unescape_text(node.get_ref<const std::string&>());
  if (node.is_number() || (node.is_array() && tag_of(node) == "real")) return real_in(node);
  return tree(node);
}

Tree Decoder::tree(const json& node) {
  if (node.is_null()) return {};
  const std::string& tag = tag_of(node);
  if (tag == "number") return number_in(node);
  if (tag == "list") {
    std::vector<Tree> items;
    for (size_t i = 1; i < node.size(); ++i) items.push_back(tree(node[i]));
    return list(std::move(items));
  }
  if (tag == "dict") {
    std::vector<std::pair<std::string, Tree>> items;
    for (size_t i = 1; i < node.size(); i += 2) {
      items.emplace_back(unescape_text(node[i].get_ref<const std::string&>()),
                         tree(node.at(i + 1)));
    }
    return dict(std::move(items));
  }
  return tensor(node);
}

torch::Tensor Decoder::tensor(const json& node) {
  const std::string& tag = tag_of(node);
  if (tag == "complex") return at::view_as_complex(dense(node.at(1)));
  if (tag == "csr") {
    const torch::Tensor sparse = tensor(node.at(1));
    if (!sparse.is_sparse() || sparse.sparse_dim() != 2 || sparse.size(0) > most_csr_rows) {
      fail("its state has an impossible CSR tensor");
    }
    return sparse.to_sparse_csr();
  }
  if (tag != "sparse") return dense(node);

  const torch::Tensor indices = dense(node.at(1));
  const torch::Tensor values =
      tag_of(node.at(2)) == "complex" ? tensor(node.at(2)) : dense(node.at(2));
  const std::vector<int64_t> shape = wholes_in(node.at(3));
  const bool coalesced = node.at(4).get<bool>();
  if (indices.scalar_type() != at::kLong || indices.dim() != 2 || indices.size(0) == 0 ||
      values.dim() == 0 || std::ranges::any_of(shape, [](int64_t length) { return length < 0; })) {
    fail("its state has an impossible sparse tensor");
  }
  at::_validate_sparse_coo_tensor_args(indices, values, shape, coalesced, /*check_pinning=*/false);
  return at::_sparse_coo_tensor_unsafe(indices, values, shape, values.options().layout(at::kSparse),
                                       coalesced);
}

torch::Tensor Decoder::dense(const json& node) {
  const SafetensorsFile::Entry& entry = take_entry(node);
  if (node.size() < 3) return file_.read(entry);
  torch::Tensor ordered = at::empty_permuted(entry.shape, wholes_in(node[2]), entry.type);
  file_.read_into(entry, ordered);
  return ordered;
}

const SafetensorsFile::Entry& Decoder::take_entry(const json& node) {
  if (tag_of(node) != "tensor") fail("its state has a value of an unknown kind");
  const auto& name = node.at(1).get_ref<const std::string&>();
  const auto found = file_.tensors().find(name);
  // Naming one tensor many times would multiply the memory that a file can claim.
  if (found == file_.tensors().end() || !taken_.insert(name).second)
    fail("it lacks the tensor {}", name);
  return found->second;
}

StoredWeight Decoder::weight(const json& node) {
  if (tag_of(node) == "tensor") {
    const SafetensorsFile::Entry& entry = take_entry(node);
    return {.type = entry.type,
            .shape = entry.shape,
            .copy_to = [&file = file_, &entry](const torch::Tensor& target) {
              file.read_into(entry, target);
            }};
  }
  return stored_weight(tensor(node));
}

}  // namespace fulgur::detail
