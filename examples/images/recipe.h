#pragma once

#include <fulgur/fulgur.h>

#include <string>
#include <vector>

/// How files become a model's inputs, and its outputs names. It is kept in the checkpoint.
struct Recipe {
  int64_t size = 0;  ///< Every image is scaled to a square of this side.
  uint64_t split_seed = 0;
  std::vector<std::string> classes{};
  double mean = 0, deviation = 1;
  uint64_t fingerprint = 0;  ///< Of the folder that was trained on.

  fulgur::State to_state() const {
    fulgur::State names;
    for (size_t i = 0; i < classes.size(); ++i) names.set(std::to_string(i), classes[i]);
    return {{"size", size}, {"split_seed", split_seed}, {"classes", names},
            {"mean", mean}, {"deviation", deviation},   {"fingerprint", fingerprint}};
  }

  static Recipe from_state(const fulgur::State& state) {
    const auto names = state.get<fulgur::State>("classes");
    std::vector<std::string> classes(names.keys().size());
    for (size_t i = 0; i < classes.size(); ++i)
      classes[i] = names.get<std::string>(std::to_string(i));
    return {.size = state.get<int64_t>("size"),
            .split_seed = state.get<uint64_t>("split_seed"),
            .classes = classes,
            .mean = state.get<double>("mean"),
            .deviation = state.get<double>("deviation"),
            .fingerprint = state.get<uint64_t>("fingerprint")};
  }
};
