#pragma once

#include "fulgur/core/ranked.h"
#include "fulgur/core/stage.h"
#include "fulgur/core/state.h"
#include "fulgur/data/data_loader.h"

namespace fulgur {

/// All of a task's data in one object. Override the loaders that your entry points need.
class DataModule : public Stateful, public Ranked {
 public:
  /// Work that leaves files behind, such as a download. It comes before setup.
  virtual void prepare_data();
  /// Called once in every run, before any loader is asked for.
  virtual void setup(Stage stage);
  /// Called at the end of every run that called setup, also after an exception.
  virtual void teardown(Stage stage);

  virtual DataLoader train_dataloader();
  /// By default none, so that `fit` does not validate.
  virtual Loaders val_dataloader();
  virtual Loaders test_dataloader();
  virtual DataLoader predict_dataloader();
};

}  // namespace fulgur
