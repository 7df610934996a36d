#pragma once

#include <stop_token>
#include <string>

#include "support/models.h"
#include "support/support.h"

namespace support {

/// Saves a checkpoint in rank 0's `folder` after that batch, and stops the fit.
struct StopAfterBatch {
  StopAfterBatch(fulgur::Trainer& trainer, const TempDir& folder, int64_t batch) {
    Spy& spy = trainer.add_callback(Spy());
    const std::string path = folder.path() / fmt::format("{}.ckpt", batch);
    spy.train_start = [this, path](fulgur::Context& context) {
      file = context.broadcast_state({{"path", path}}).get<std::string>("path");
    };
    spy.train_batch_end = [this, batch](fulgur::BatchEnd& end) {
      if (end.batch_idx() != batch) return;
      end.request_checkpoint(file);
      source.request_stop();
    };
  }
  StopAfterBatch(const StopAfterBatch&) = delete;
  StopAfterBatch& operator=(const StopAfterBatch&) = delete;

  std::stop_source source;
  std::string file;
};

}  // namespace support
