// PEFT's adapter_config.json. Errors give the reason, not the path.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "adapters/linear_layers.h"

namespace fulgur::detail {

class PeftConfig {
 public:
  /// Throws for anything but plain or rank-stabilized LoRA.
  explicit PeftConfig(const std::string& text);

  /// The value for which alpha / rank is this layer's scale.
  double alpha_of(std::string_view layer, int64_t rank) const;
  double dropout() const { return dropout_; }
  bool fan_in_fan_out() const { return fan_in_fan_out_; }
  bool written_by_peft() const { return written_by_peft_; }

 private:
  double alpha_;
  double dropout_;
  bool fan_in_fan_out_;
  bool rank_stabilized_;
  bool written_by_peft_;
  std::vector<std::pair<std::string, double>> alpha_patterns_;
};

/// The file's text. `targets` are those of the adapted layers that PEFT must be told to wrap.
std::string write_peft_config(const torch::nn::Module& module,
                              const std::vector<LinearLayer>& adapted,
                              const std::vector<LinearLayer>& targets);

}  // namespace fulgur::detail
