#pragma once

#include <memory>
#include <string_view>

#include "fulgur/hooks/logger.h"

namespace fulgur {

namespace detail {
class EventLog;
}

/// Writes TensorBoard event files into the run's folder. Call log_image, log_histogram and log_text
/// from steps and hooks. They do nothing on ranks other than 0, in sanity validation, in the model
/// checks and under fast_dev_run.
class TensorBoardLogger final : public Logger {
 public:
  /// `image` is [H, W], [C, H, W], or [N, C, H, W] for a grid. Values are uint8, or floating point
  /// from 0 to 1.
  void log_image(const Context& context, std::string_view tag, const torch::Tensor& image);
  /// Ignores NaNs and infinities.
  void log_histogram(const Context& context, std::string_view tag, const torch::Tensor& values);
  /// TensorBoard renders the text as Markdown.
  void log_text(const Context& context, std::string_view tag, std::string_view text);

  void on_run_start(Context& context) override;
  void log_metrics(LogRow& row) override;
  void on_logged_text(const Context& context, std::string_view name,
                      std::string_view text) override;
  void on_logged_image(const Context& context, std::string_view name,
                       const torch::Tensor& image) override;
  void on_run_end(Context& context) override;

 private:
  bool is_listening(const Context& context) const;

  std::shared_ptr<detail::EventLog> events_;
  bool writes_rows_ = false;  ///< False for a second logger of the same run.
};

}  // namespace fulgur
