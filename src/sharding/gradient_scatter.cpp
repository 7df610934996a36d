#include "sharding/gradient_scatter.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "core/fail.h"
#include "core/tensor_id.h"
#include "parallel/gradient_hooks.h"
#include "sharding/unobserved.h"

namespace fulgur::detail {

GradientScatter::GradientScatter(Coordinator& coordinator, const Partition& partition,
                                 const Gatherer& gatherer)
    : coordinator_(coordinator), partition_(partition), gatherer_(gatherer) {
  coordinator.serve_with(RankRequest::Kind::reduce, std::bind_front(&GradientScatter::serve, this));
}

GradientScatter::Members GradientScatter::members_among(Parameters parameters) const {
  Members members;
  for (const torch::Tensor& parameter : parameters) {
    const Partition::Place& place = partition_.place_of(parameter);
    members[place.bucket].push_back(place.member);
  }
  return members;
}

void GradientScatter::during(const BackwardShare& share, c10::function_ref<void()> pass) {
  const Members members = members_among(share.parameters);
  std::map<size_t, int> awaited;
  {
    GradientHooks hooks;
    for (const torch::Tensor& parameter : share.parameters) {
      if (!parameter.requires_grad()) continue;
      const size_t bucket = partition_.place_of(parameter).bucket;
      ++awaited[bucket];
      hooks.add(parameter, [&, bucket] {
        if (--awaited[bucket] != 0) return;
        std::vector<torch::Tensor> filled;
        for (const size_t i : members.at(bucket))
          filled.push_back(partition_.buckets()[bucket].members()[i].parameter);
        share.with_gradients_of(filled, [&] { send(share, bucket, members.at(bucket)); });
      });
    }
    pass();
  }
  send_rest(share);
}

void GradientScatter::send_rest(const BackwardShare& share) {
  for (const auto& [bucket, members] : members_among(share.parameters))
    send(share, bucket, members);
}

void GradientScatter::send(const BackwardShare& share, size_t bucket_idx,
                           std::span<const size_t> members) {
  const Bucket& bucket = partition_.buckets()[bucket_idx];
  const auto has_gradient = [&](size_t i) {
    return bucket.members()[i].parameter.grad().defined();
  };
  if (std::ranges::none_of(members, has_gradient)) return;

  const Unobserved unobserved;
  Bucket::Flats flats(bucket.members().size());
  for (const size_t i : members) {
    const auto& [parameter, slicing] = bucket.members()[i];
    const torch::Tensor gradient = std::exchange(parameter.mutable_grad(), {});
    if (!gradient.defined()) continue;
    // A gathered tensor could be released on the way.
    flats[i] =
        slicing.flatten(gatherer_.has(gradient) ? gradient.clone() : gradient).to(bucket.options());
    windows_[share.optimizer_idx].sent.insert(tensor_id(parameter));
  }
  std::vector<torch::Tensor> absent;
  for (size_t i = 0; i < flats.size(); ++i) {
    if (!flats[i].defined())
      absent.push_back(flats[i] = at::empty(bucket.members()[i].slicing.numel(), bucket.options()));
  }
  if (!absent.empty()) at::_foreach_zero_(absent);
  outgoing_ = bucket.pack(std::exchange(flats, {}));
  outgoing_unit_ = share.unit;
  coordinator_.ask({.kind = RankRequest::Kind::reduce,
                    .subject = static_cast<int64_t>(share.optimizer_idx),
                    // Backward reaches the last buckets first.
                    .detail = -static_cast<int64_t>(bucket_idx)},
                   share.unit.on_host());
}

std::function<torch::Tensor()> GradientScatter::share_units(const Coordinator::Askers& askers,
                                                            torch::Device device) {
  const auto is_on_device = [](const std::optional<double>& unit) {
    return unit && std::isnan(*unit);
  };
  if (std::ranges::none_of(askers, is_on_device)) return [] { return torch::Tensor(); };
  const auto count = [](auto some) {
    return std::ranges::count_if(some, &std::optional<double>::has_value);
  };
  torch::Tensor units =
      at::zeros(count(std::span(askers)), at::TensorOptions(device).dtype(at::kDouble));
  if (const int own = coordinator_.rank(); askers[own])
    units[count(std::span(askers).first(own))].copy_(outgoing_unit_.on(device));
  return [units, wait = coordinator_.ranks().start_sum(units)] {
    wait();
    return units;
  };
}

void GradientScatter::serve(const RankRequest& request, const Coordinator::Askers& askers) {
  finish_arrival();
  const auto bucket_idx = static_cast<size_t>(-request.detail);
  const int own = coordinator_.rank();
  if (bucket_idx >= partition_.buckets().size())
    fail("fit: another rank trains parameters that rank {} lacks; add them on all ranks", own);
  const Bucket& bucket = partition_.buckets()[bucket_idx];

  std::vector<int64_t> to_each;
  std::vector<int64_t> from_each;
  std::vector<double> units;
  for (int rank = 0; rank < coordinator_.size(); ++rank) {
    to_each.push_back(askers[own] ? bucket.share_bytes(rank) : 0);
    from_each.push_back(askers[rank] ? bucket.share_bytes(own) : 0);
    if (const std::optional<double>& unit = askers[rank]) units.push_back(*unit);
  }
  const torch::Tensor sent =
      as_bytes(askers[own] ? std::exchange(outgoing_, {}) : at::empty(0, bucket.options()));
  const torch::Tensor received =
      at::empty({std::ssize(units), bucket.share_length(own)}, bucket.options());
  const auto units_from_devices = share_units(askers, received.device());
  // Not a reduce-scatter, which would need equal shares, and leaves the order of the sum open.
  arrival_ = [sent, received, units, units_from_devices, sum = sum_for(request.subject, bucket_idx),
              wait = coordinator_.ranks().start_all_to_all(
                  sent, to_each, as_bytes(received.flatten()), from_each)] {
    const torch::Tensor on_device = units_from_devices();
    wait();
    for (int64_t i = 0; i < std::ssize(units); ++i) {
      on_device.defined() ? sum.addcmul_(received[i].to(sum.scalar_type()), on_device[i])
                          : sum.add_(received[i], units[i]);
    }
  };
}

torch::Tensor& GradientScatter::sum_for(size_t optimizer_idx, size_t bucket_idx) {
  torch::Tensor& sum = windows_[optimizer_idx].sums[bucket_idx];
  if (sum.defined()) return sum;
  const Bucket& bucket = partition_.buckets()[bucket_idx];
  const auto type = c10::promoteTypes(bucket.options().dtype().toScalarType(), at::kFloat);
  return sum = at::zeros(bucket.share_length(coordinator_.rank()), bucket.options().dtype(type));
}

void GradientScatter::finish_arrival() {
  const Unobserved unobserved;
  if (arrival_) std::exchange(arrival_, nullptr)();
}

std::vector<double> GradientScatter::sent_mask(size_t optimizer_idx, Parameters parameters) {
  std::vector<double> mask;
  for (const torch::Tensor& parameter : parameters)
    mask.push_back(windows_[optimizer_idx].sent.contains(tensor_id(parameter)) ? 1 : 0);
  return mask;
}

const GradientScatter::Sums& GradientScatter::sums(size_t optimizer_idx) {
  finish_arrival();
  return windows_[optimizer_idx].sums;
}

GradientScatter::Sums GradientScatter::close_window(size_t optimizer_idx) {
  finish_arrival();
  return std::exchange(windows_[optimizer_idx], {}).sums;
}

void GradientScatter::restore(size_t optimizer_idx, const torch::Tensor& parameter,
                              const torch::Tensor& sum) {
  const int own = coordinator_.rank();
  const auto [bucket_idx, member] = partition_.place_of(parameter);
  const Slicing& slicing = partition_.slicing_of(parameter);
  partition_.buckets()[bucket_idx].split(sum_for(optimizer_idx, bucket_idx), own)[member].copy_(
      slicing.slice(slicing.flatten(sum), own));
  windows_[optimizer_idx].sent.insert(tensor_id(parameter));
}

}  // namespace fulgur::detail
