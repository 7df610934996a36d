// One measurement of a C++ contender, started by run.py: job.json in, result.json out.
#include <fulgur/fulgur.h>
#include <nlohmann/json.hpp>

#include <fstream>
#include <map>

#include "loops.h"
#include "tensor_file.h"

namespace {

using namespace bench;

const std::map<std::string, void (*)(const Job&, StepTimer&)> loops{
    {"fulgur", train_with_fulgur},
    {"tutorial", train_as_in_tutorial},
    {"tuned", train_hand_tuned},
    {"kernels", replay_kernels}};

void load_weights(Network& network, const torch::Tensor& flat) {
  const torch::NoGradGuard no_grad;
  int64_t used = 0;
  for (const torch::Tensor& parameter : network.parameters()) {
    parameter.copy_(flat.narrow(0, used, parameter.numel()).view_as(parameter));
    used += parameter.numel();
  }
  TORCH_CHECK(used == flat.numel(), "networks.cpp and networks.py differ in their parameters");
}

}  // namespace

int main() {
  const auto request = nlohmann::json::parse(std::ifstream("job.json"));
  const std::filesystem::path data = request.at("data");
  const Job job{.network = make_network(request.at("workload").get<std::string>()),
                .x = read_tensor(data / "x"),
                .y = read_tensor(data / "y"),
                .batch_size = request.at("batch_size"),
                .learning_rate = request.at("learning_rate"),
                .channels_last = request.at("channels_last"),
                .devices = request.at("devices"),
                .order_file = data / "order"};
  load_weights(*job.network, read_tensor(data / "weights"));
  StepTimer timer{.warm_up_steps = request.at("warm_up_steps"),
                  .total_steps = request.at("total_steps"),
                  .reports_warmth = true};
  if (request.at("loop") == "write_order") {
    write_tensor(job.order_file, shuffled_order(job, timer.total_steps));
    return 0;
  }

  loops.at(request.at("loop"))(job, timer);
  const double ended_at = now(), peak_mb = megabytes("VmHWM");

  if (job.devices > 1 && fulgur::Trainer({.devices = job.devices}).rank() != 0) return 0;

  const torch::NoGradGuard no_grad;
  const auto loss = job.network->loss(read_tensor(data / "probe_x"), read_tensor(data / "probe_y"));
  std::ofstream("result.json") << nlohmann::json{{"steps", timer.steps},
                                                 {"second_step_at", timer.second_step_at},
                                                 {"warm_at", timer.warm_at},
                                                 {"last_step_at", timer.last_step_at},
                                                 {"ended_at", ended_at},
                                                 {"peak_mb", peak_mb},
                                                 {"resident_mb", timer.resident_mb},
                                                 {"loss", loss.item<double>()}};
}
