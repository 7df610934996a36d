#pragma once

#include "support/support.h"

namespace support {

/// The model in the files of fixtures/, whose first and last layers share their weight.
struct TiedNet : torch::nn::Module {
  TiedNet() {
    last->register_parameter("weight", first->weight);
    last->register_parameter("bias", torch::zeros(3));
  }

  torch::nn::Linear first = register_module("0", torch::nn::Linear(2, 3));
  torch::nn::BatchNorm1d norm = register_module("1", torch::nn::BatchNorm1d(3));
  std::shared_ptr<Module> last = register_module("2", std::make_shared<Module>());
};

/// Buffers of zeros, like the given tensors. A dot in a name makes a submodule.
struct Zeros : torch::nn::Module {
  explicit Zeros(const std::map<std::string, torch::Tensor>& tensors) {
    for (const auto& [name, tensor] : tensors) add(*this, name, torch::zeros_like(tensor));
  }

  torch::Tensor operator[](const std::string& name) const { return named_buffers()[name]; }

  static void add(Module& module, const std::string& name, const torch::Tensor& tensor) {
    const size_t dot = name.find('.');
    if (dot == std::string::npos) return void(module.register_buffer(name, tensor));
    const std::string child = name.substr(0, dot);
    if (!module.named_children().contains(child))
      module.register_module(child, std::make_shared<Module>());
    add(*module.named_children()[child], name.substr(dot + 1), tensor);
  }
};

class WeightFiles : public testing::Test {
 protected:
  /// The error for a file of these bytes, which must name it and leave the model as it was.
  std::string refusal_of(const std::string& bytes, fulgur::LoadOptions options = {}) {
    write_file(path, bytes);
    const torch::Tensor before = weights_of(net);
    std::string error = error_of([&] { fulgur::load_weights(net, path, options); });
    EXPECT_THAT(error, Mentions(path.string()));
    EXPECT_TRUE(weights_of(net).equal(before));
    return error;
  }

  /// Saves the tensors, and returns the file's path.
  std::filesystem::path saved(const std::map<std::string, torch::Tensor>& tensors,
                              const std::string& name = "saved.pt") const {
    const Zeros module(tensors);
    for (const auto& [key, tensor] : tensors) module[key].set_data(tensor);
    fulgur::save_weights(module, folder.path() / name);
    return folder.path() / name;
  }

  TempDir folder;
  std::filesystem::path path = folder.path() / "weights";
  TiedNet net;
};

}  // namespace support
