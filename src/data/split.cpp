#include "fulgur/data/split.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string_view>
#include <unordered_map>

#include "core/fail.h"
#include "core/random.h"
#include "core/tensors.h"
#include "data/apportion.h"
#include "data/class_labels.h"
#include "data/order.h"

namespace fulgur::detail {

namespace {

/// How many of one class's samples go to each part.
using Quota = std::vector<int64_t>;

std::vector<double> as_fractions(std::string_view operation, std::span<const double> shares,
                                 int64_t size) {
  const double sum = std::accumulate(shares.begin(), shares.end(), 0.0);
  const bool adds_up = std::abs(sum - 1) < 1e-6 || (size > 0 && sum == static_cast<double>(size));
  if (!adds_up || std::ranges::min(shares) < 0) {
    fail(
        "{}: the shares must add up to 1, or to the {} samples, and none may be negative, but "
        "they are {}",
        operation, size, fmt::join(shares, ", "));
  }
  std::vector<double> fractions;
  for (const double share : shares) fractions.push_back(share / sum);
  return fractions;
}

/// Moves one sample into an empty part, from wherever a class has the most to spare.
bool fill_empty_part(std::vector<Quota>& quotas, size_t part) {
  const auto most = [](const Quota& quota) { return std::ranges::max(quota); };
  const auto richest = std::ranges::max_element(quotas, {}, most);
  if (richest == quotas.end() || most(*richest) < 2) return false;
  --*std::ranges::max_element(*richest);
  ++(*richest)[part];
  return true;
}

std::vector<int64_t> shuffled_indices(int64_t size, uint64_t seed) {
  std::vector<int64_t> indices(size);
  std::iota(indices.begin(), indices.end(), 0);
  PortableRandom random(seed);
  shuffle_in_place(indices, random);
  return indices;
}

template <class Label>
void deal_out(std::string_view operation, int64_t size, const Label& label_of,
              std::span<const double> shares, uint64_t seed,
              std::span<std::vector<int64_t>> parts) {
  const std::vector<double> fractions = as_fractions(operation, shares, size);
  const std::vector<int64_t> order = shuffled_indices(size, seed);

  // Classes are numbered as they come up, so the labels' values decide nothing.
  std::unordered_map<int64_t, size_t> class_of;
  std::vector<int64_t> class_sizes;
  for (const int64_t index : order) {
    const auto [entry, is_new] = class_of.try_emplace(label_of(index), class_of.size());
    if (is_new) class_sizes.push_back(0);
    ++class_sizes[entry->second];
  }

  std::vector<Quota> quotas;
  quotas.reserve(class_sizes.size());
  // Carried from class to class, or else many small classes would all round one way.
  std::vector<double> owed(parts.size());
  for (const int64_t samples : class_sizes)
    quotas.push_back(apportion(samples, fractions, owed, /*fills_first=*/true));
  for (size_t part = 0; part < parts.size(); ++part) {
    const bool is_empty = std::ranges::all_of(quotas, [&](const Quota& q) { return q[part] == 0; });
    if (fractions[part] > 0 && is_empty && !fill_empty_part(quotas, part)) {
      fail("{}: {} samples{} are too few for {} parts; add samples, or ask for fewer parts",
           operation, size, quotas.size() > 1 ? fmt::format(" in {} classes", quotas.size()) : "",
           parts.size());
    }
  }

  for (const int64_t index : order) {
    Quota& quota = quotas[class_of.at(label_of(index))];
    const auto open = std::ranges::find_if(quota, [](int64_t left) { return left > 0; });
    --*open;
    parts[open - quota.begin()].push_back(index);
  }
}

}  // namespace

torch::Tensor class_labels(std::string_view operation, const torch::Tensor& labels, int64_t samples,
                           std::string_view alternative) {
  if (!labels.defined() || labels.dim() == 0 || labels.size(0) != samples ||
      labels.numel() != samples ||
      (labels.is_floating_point() && !labels.frac().eq(0).all().item<bool>())) {
    fail(
        "{}: needs a whole number for each of the {} samples, but got {}; give one label per "
        "sample, or use {} for targets that are not whole numbers",
        operation, samples, describe(labels), alternative);
  }
  return labels.detach().to(at::kCPU, at::kLong).contiguous();
}

void split_at_random(int64_t size, std::span<const double> shares, uint64_t seed,
                     std::span<std::vector<int64_t>> parts) {
  require_at_least("random_split", "the size", size, 0);
  deal_out("random_split", size, [](int64_t /*index*/) { return 0; }, shares, seed, parts);
}

void split_by_class(const torch::Tensor& labels, std::span<const double> shares, uint64_t seed,
                    std::span<std::vector<int64_t>> parts) {
  if (!labels.defined() || labels.dim() == 0)
    fail("stratified_split: needs one label per sample, but got {}", describe(labels));
  const torch::Tensor classes =
      class_labels("stratified_split", labels, labels.size(0), "random_split");
  const int64_t* values = classes.const_data_ptr<int64_t>();
  const auto label_of = [&](int64_t index) { return values[index]; };
  deal_out("stratified_split", classes.numel(), label_of, shares, seed, parts);
}

int64_t size_to_split(const SharedDataset& dataset) {
  if (!dataset.pointer) fail("split: the dataset is a null pointer");
  return dataset.pointer->size();
}

void require_a_label_each(const SharedDataset& dataset, const torch::Tensor& labels) {
  if (const int64_t size = size_to_split(dataset); !labels.defined() || labels.numel() != size) {
    fail("stratified_split: needs one label for each of the {} samples, but got {}", size,
         describe(labels));
  }
}

}  // namespace fulgur::detail
