// The C++ half of check_peft.py. In a folder with model.pt2 and inputs.npy, it runs one of
//   lora_peer save RANK PATTERNS ...  which trains adapters, and writes them to "adapter"
//   lora_peer load                    which reads them from there
// RANK and PATTERNS may be repeated; a RANK of 0 unfreezes. PATTERNS are parted by commas.
// It leaves the outputs in outputs.safetensors, with those after merging if that is possible.
#include <fulgur/adapters/freezing.h>
#include <fulgur/adapters/lora.h>
#include <fulgur/exported/exported_module.h>
#include <fulgur/fulgur.h>
#include <fulgur/io.h>

#include <iostream>
#include <sstream>

namespace {

std::vector<std::string> patterns_in(const std::string& text) {
  std::vector<std::string> patterns;
  std::istringstream stream(text);
  for (std::string pattern; std::getline(stream, pattern, ',');) patterns.push_back(pattern);
  return patterns;
}

void train_adapters(fulgur::ExportedModule net, const torch::Tensor& inputs,
                    std::span<char*> arguments) {
  for (size_t i = 0; i + 1 < arguments.size(); i += 2) {
    const int64_t rank = std::stoll(arguments[i]);
    const std::vector<std::string> patterns = patterns_in(arguments[i + 1]);
    if (rank == 0) {
      fulgur::unfreeze(net, patterns);
    } else {
      const double alpha = static_cast<double>(rank) + 2.5;
      fulgur::add_lora(net, {.alpha = alpha, .dropout = 0.1, .rank = rank, .targets = patterns});
    }
  }
  torch::optim::Adam adam(net->parameters(), 2e-2);
  for (int step = 0; step < 3; ++step) {
    adam.zero_grad();
    net(inputs).sin().sum().backward();
    adam.step();
  }
  fulgur::save_lora(net, "adapter");
}

}  // namespace

int main(int argc, char** argv) try {
  torch::manual_seed(0);
  fulgur::ExportedModule net = fulgur::load_exported("model.pt2");
  const torch::Tensor inputs = fulgur::read_npy("inputs.npy");
  if (argc > 1 && std::string_view(argv[1]) == "save") {
    train_adapters(net, inputs, {argv + 2, argv + argc});
  } else {
    fulgur::load_lora(net, "adapter");
  }

  const torch::NoGradGuard no_grad;
  net->eval();
  torch::nn::Module outputs;
  outputs.register_buffer("adapted", net(inputs));
  try {
    fulgur::merge_lora(net);
    outputs.register_buffer("merged", net(inputs));
  } catch (const fulgur::Error& error) {
    std::cout << error.what() << '\n';
  }
  fulgur::save_weights(outputs, "outputs.safetensors");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
