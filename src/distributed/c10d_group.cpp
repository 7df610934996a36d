#include "distributed/c10d_group.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "core/fail.h"
#include "core/waiting.h"
#include "distributed/job_failure.h"

namespace fulgur::detail {

namespace {

constexpr const char* awaited_key = "awaited announcement";
constexpr std::string_view announced = "done";

std::string run_key(int64_t number) { return fmt::format("run {}", number); }

c10d::ReduceOp operation(Combine combine) {
  if (combine == Combine::sum) return c10d::ReduceOp::SUM;
  return combine == Combine::min ? c10d::ReduceOp::MIN : c10d::ReduceOp::MAX;
}

}  // namespace

C10dGroup::C10dGroup(Placement place, const Rendezvous& rendezvous,
                     std::chrono::duration<double> timeout)
    : place_(std::move(place)),
      address_(rendezvous.address),
      timeout_(timeout),
      store_(rendezvous.store),
      watchdog_(rendezvous.second_store, place_.rank, place_.world_size),
      gloo_{make_gloo(under("control", store_), place_, address_, generous(timeout)),
            make_gloo(under("gradients", store_), place_, address_, generous(timeout))} {}

void C10dGroup::begin_run(std::chrono::duration<double> timeout) {
  JobFailure::get().expect_deaths(false);
  if (const std::string reason = JobFailure::get().reason(); !reason.empty())
    throw_job_failure(reason);
  timeout_ = timeout;
  watchdog_.start(timeout);
  ++runs_;
  announcements_ = 0;
  in_run_ = true;
  store_->set(run_key(runs_), "begun");
  barrier();
}

void C10dGroup::end_run() {
  barrier();
  // NCCL shuts down on all ranks together, and they may exit far apart.
  for (BackendPointer& nccl : nccl_) {
    if (nccl) std::exchange(nccl, {})->shutdown();
  }
  // Rank 0 takes the store with it, so nobody may leave while a watchdog is still talking to it.
  watchdog_.stop();
  barrier();
  in_run_ = false;
}

std::string C10dGroup::next_key() {
  return fmt::format("announcement {} {}", runs_, ++announcements_);
}

void C10dGroup::announce(const std::string& text) {
  store_->set(next_key(), std::string(announced) + text);
}

std::string C10dGroup::wait_for_announcement(std::chrono::duration<double> timeout) {
  try {
    const std::string key = next_key();
    store_->set(awaited_key, key);
    const auto is_announced = [&] { return store_->check({key}); };
    if (!poll_aloud(rank(), timeout, is_announced, [] { return "rank 0 to make the same call"; }))
      fail("rank {} waited {:g} s for rank 0 to make the same call", rank(), timeout.count());
    return store_->get_to_str(key).substr(announced.size());
  } catch (const c10::DistNetworkError&) {
    // Rank 0 has ended and taken the store along; if it failed, it says so itself.
    return "";
  }
}

bool C10dGroup::is_needed_by_others() {
  if (in_run_) return true;
  if (store_->check({awaited_key})) {
    if (const std::string key = store_->get_to_str(awaited_key); !store_->check({key}))
      store_->set(key, std::string(announced));
  }
  return store_->check({run_key(runs_ + 1)});
}

void C10dGroup::throw_job_failure(const std::string& reason) {
  blamed_another_ = true;
  fail("the job has failed: {}", reason);
}

void C10dGroup::report_failure(std::string_view what) {
  if (!blamed_another_) {
    const std::string reason = fmt::format("rank {} failed: {}", rank(), what);
    JobFailure::get().declare_own(reason);
    watchdog_.publish(reason);
  }
  watchdog_.stop();
}

void C10dGroup::expect_deaths() { JobFailure::get().expect_deaths(true); }

c10d::Backend& C10dGroup::backend(Line line, const torch::Tensor& tensor) {
  if (tensor.is_cpu()) return *gloo_[line];
  if (!nccl_[line])
    nccl_[line] = make_nccl(under(fmt::format("nccl {} {}", runs_, static_cast<int>(line)), store_),
                            place_, address_, generous(timeout_));
  return *nccl_[line];
}

template <class Options>
Options C10dGroup::options() const {
  Options made;
  made.timeout = generous(timeout_);
  return made;
}

std::function<void()> C10dGroup::track(const c10::intrusive_ptr<c10d::Work>& work, bool on_host) {
  const int64_t number = watchdog_.count_collective();
  // On a GPU it is the stream that waits, and the host goes on.
  if (!on_host) return [work] { work->wait(); };

  const auto done = std::make_shared<bool>(false);
  const auto future = work->getFuture();
  future->addCallback(
      [done](c10::ivalue::Future& /*future*/) { JobFailure::get().change([&] { *done = true; }); },
      /*uses_future=*/false);
  return [this, work, future, done, number] {
    bool has_ended = false;
    const auto wait = [&](WaitTime limit) {
      has_ended = JobFailure::get().wait_for(limit, [&] { return *done; });
      return has_ended || !JobFailure::get().reason().empty();
    };
    wait_aloud(rank(), timeout_, wait, [&] { return name_ranks(watchdog_.ranks_before(number)); });
    if (!has_ended) {
      throw_job_failure(watchdog_.blame(
          fmt::format("they waited for {:g} s, which is distributed_timeout", timeout_.count())));
    }
    if (future->hasError())
      throw_job_failure(watchdog_.blame("a connection was closed, or the ranks' calls differ"));
  };
}

std::function<void()> C10dGroup::start(Line line, const torch::Tensor& tensor,
                                       Collective collective, bool only_receives) {
  std::vector sent{tensor};
  if (!has_nccl() && !tensor.is_cpu())
    sent[0] = only_receives ? at::empty_like(tensor, at::kCPU) : tensor.cpu();
  std::function<void()> wait = track(collective(backend(line, sent[0]), sent), sent[0].is_cpu());
  if (sent[0].device() == tensor.device()) return wait;
  return [wait = std::move(wait), tensor, on_host = sent[0]] {
    wait();
    tensor.copy_(on_host);
  };
}

std::function<void()> C10dGroup::start_reduce(Line line, const torch::Tensor& tensor,
                                              Combine combine) {
  auto how = options<c10d::AllreduceOptions>();
  how.reduceOp = operation(combine);
  return start(line, tensor,
               [&](c10d::Backend& way, auto& sent) { return way.allreduce(sent, how); });
}

void C10dGroup::all_reduce(const torch::Tensor& tensor, Combine combine) {
  start_reduce(control, tensor, combine)();
}

std::function<void()> C10dGroup::start_sum(const torch::Tensor& tensor) {
  return start_reduce(gradients, tensor, Combine::sum);
}

std::function<void()> C10dGroup::start_copy(Line line, const torch::Tensor& tensor, int from) {
  auto how = options<c10d::BroadcastOptions>();
  how.rootRank = from;
  return start(line, tensor,
               [&](c10d::Backend& way, auto& sent) { return way.broadcast(sent, how); });
}

void C10dGroup::broadcast(const torch::Tensor& tensor, int from) {
  start_copy(control, tensor, from)();
}

torch::Tensor C10dGroup::gather_rows(const torch::Tensor& own) {
  torch::Tensor copies = own.repeat({size(), 1});
  torch::Tensor rows = at::empty_like(copies);
  start(control, rows, [&](c10d::Backend& way, auto& target) {
    std::vector<int64_t> evenly;
    return way.alltoall_base(target[0], copies, evenly, evenly, options<c10d::AllToAllOptions>());
  })();
  return rows;
}

std::function<void()> C10dGroup::start_broadcast(const torch::Tensor& bytes, int from) {
  return start_copy(gradients, bytes, from);
}

std::function<void()> C10dGroup::start_all_to_all(const torch::Tensor& sent,
                                                  std::span<const int64_t> sent_lengths,
                                                  const torch::Tensor& received,
                                                  std::span<const int64_t> received_lengths) {
  const auto exchange = [&](c10d::Backend& way, auto& target) {
    torch::Tensor source = sent.to(target[0].device());
    std::vector from_each(received_lengths.begin(), received_lengths.end());
    std::vector to_each(sent_lengths.begin(), sent_lengths.end());
    return way.alltoall_base(target[0], source, from_each, to_each,
                             options<c10d::AllToAllOptions>());
  };
  return start(gradients, received, exchange, /*only_receives=*/true);
}

std::vector<std::string> C10dGroup::gather(std::string bytes, bool to_all) {
  const torch::Tensor lengths = at::zeros(size(), at::kLong);
  lengths[rank()] = std::ssize(bytes);
  all_reduce(lengths, Combine::sum);

  std::vector own{at::zeros(std::max<int64_t>(lengths.max().item<int64_t>(), 1), at::kByte)};
  std::memcpy(own[0].mutable_data_ptr(), bytes.data(), bytes.size());
  const bool receives = to_all || rank() == 0;
  std::vector<std::vector<torch::Tensor>> all(receives ? 1 : 0);
  for (int i = 0; receives && i < size(); ++i) all[0].push_back(at::empty_like(own[0]));
  c10d::Backend& gloo = *gloo_[control];
  track(to_all ? gloo.allgather(all, own, options<c10d::AllgatherOptions>())
               : gloo.gather(all, own, options<c10d::GatherOptions>()),
        true)();

  std::vector<std::string> gathered;
  for (int i = 0; receives && i < size(); ++i) {
    gathered.emplace_back(static_cast<const char*>(all[0][i].const_data_ptr()),
                          lengths[i].item<int64_t>());
  }
  return gathered;
}

}  // namespace fulgur::detail
