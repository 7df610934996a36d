#include <algorithm>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "core/fail.h"
#include "data/class_labels.h"
#include "fulgur/data/split.h"

namespace fulgur {

namespace {

/// Each of `parts` is held out once.
std::vector<Fold> folds_from(const detail::SharedDataset& dataset,
                             std::vector<std::vector<int64_t>> parts) {
  std::vector<Fold> folds;
  for (const std::vector<int64_t>& held_out : parts) {
    std::vector<int64_t> rest;
    for (const std::vector<int64_t>& other : parts) {
      if (&other != &held_out) rest.insert(rest.end(), other.begin(), other.end());
    }
    folds.push_back({std::make_shared<Subset>(dataset, std::move(rest)),
                     std::make_shared<Subset>(dataset, held_out)});
  }
  return folds;
}

/// Deals the samples out like cards, so that the parts differ by at most one, in each class too.
std::vector<std::vector<int64_t>> assign_folds(std::string_view function,
                                               const std::vector<int64_t>& order, int64_t k) {
  if (k < 2 || k > std::ssize(order))
    detail::fail("{}: k must be from 2 to the {} samples, but is {}", function, order.size(), k);
  std::vector<std::vector<int64_t>> parts(k);
  for (size_t i = 0; i < order.size(); ++i) parts[i % k].push_back(order[i]);
  return parts;
}

std::vector<int64_t> random_order(int64_t size, SplitOptions options) {
  return size == 0 ? std::vector<int64_t>() : random_split(size, {1.0}, options)[0];
}

}  // namespace

std::vector<Fold> k_fold(const detail::SharedDataset& dataset, int64_t k, SplitOptions options) {
  const std::vector<int64_t> order = random_order(detail::size_to_split(dataset), options);
  return folds_from(dataset, assign_folds("k_fold", order, k));
}

std::vector<Fold> stratified_k_fold(const detail::SharedDataset& dataset,
                                    const torch::Tensor& labels, int64_t k, SplitOptions options) {
  const int64_t size = detail::size_to_split(dataset);
  const torch::Tensor classes = detail::class_labels("stratified_k_fold", labels, size, "k_fold");
  std::vector<int64_t> order = random_order(size, options);
  std::ranges::stable_sort(order, {},
                           [of = classes.const_data_ptr<int64_t>()](int64_t i) { return of[i]; });
  std::vector<std::vector<int64_t>> parts = assign_folds("stratified_k_fold", order, k);
  // So that a loader which does not shuffle still mixes the classes.
  for (std::vector<int64_t>& part : parts) {
    std::vector<int64_t> mixed = random_order(std::ssize(part), options);
    for (int64_t& position : mixed) position = part[position];
    part = std::move(mixed);
  }
  return folds_from(dataset, std::move(parts));
}

}  // namespace fulgur
