#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/process_group.h"
#include "distributed/rendezvous.h"
#include "distributed/watchdog.h"

namespace fulgur::detail {

/// A job on c10d: Gloo for tensors on the host, NCCL for those on a GPU. Without NCCL, these
/// travel as copies on the host.
class C10dGroup final : public ProcessGroup {
 public:
  C10dGroup(Placement place, const Rendezvous& rendezvous, std::chrono::duration<double> timeout);

  void begin_run(std::chrono::duration<double> timeout);
  /// Waits for the other ranks, after which any of them may exit.
  void end_run();
  /// The n-th wait since the last run ends with rank 0's n-th announcement, and returns its
  /// text; or with its exit, and returns none.
  void announce(const std::string& text);
  std::string wait_for_announcement(std::chrono::duration<double> timeout);
  /// Asked again and again while rank 0 exits: whether the others are in a run that needs it.
  bool is_needed_by_others();

  int rank() const override { return place_.rank; }
  int size() const override { return place_.world_size; }
  void all_reduce(const torch::Tensor& tensor, Combine combine) override;
  void broadcast(const torch::Tensor& tensor, int from) override;
  torch::Tensor gather_rows(const torch::Tensor& own) override;
  std::function<void()> start_sum(const torch::Tensor& tensor) override;
  std::function<void()> start_broadcast(const torch::Tensor& bytes, int from) override;
  std::function<void()> start_all_to_all(const torch::Tensor& sent,
                                         std::span<const int64_t> sent_lengths,
                                         const torch::Tensor& received,
                                         std::span<const int64_t> received_lengths) override;
  std::vector<std::string> gather(std::string bytes, bool to_all) override;
  void report_failure(std::string_view what) override;
  void expect_deaths() override;

 private:
  /// Gradients leave during backward, at moments that differ between ranks, so they need a line
  /// of their own.
  enum Line { control, gradients };

  using Collective = c10::function_ref<c10::intrusive_ptr<c10d::Work>(c10d::Backend&,
                                                                      std::vector<torch::Tensor>&)>;

  /// These return what waits for the result, which takes the tensor's place.
  std::function<void()> start(Line line, const torch::Tensor& tensor, Collective collective,
                              bool only_receives = false);
  std::function<void()> start_reduce(Line line, const torch::Tensor& tensor, Combine combine);
  std::function<void()> start_copy(Line line, const torch::Tensor& tensor, int from);
  c10d::Backend& backend(Line line, const torch::Tensor& tensor);
  template <class Options>
  Options options() const;
  std::function<void()> track(const c10::intrusive_ptr<c10d::Work>& work, bool on_host);
  std::string next_key();
  [[noreturn]] void throw_job_failure(const std::string& reason);

  Placement place_;
  std::string address_;
  std::chrono::duration<double> timeout_;
  StorePointer store_;
  Watchdog watchdog_;
  std::array<BackendPointer, 2> gloo_;
  std::array<BackendPointer, 2> nccl_;
  bool blamed_another_ = false;
  std::atomic<bool> in_run_ = false;
  int64_t runs_ = 0;
  int64_t announcements_ = 0;
};

}  // namespace fulgur::detail
