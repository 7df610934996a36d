#include "step_timer.h"

#include <chrono>
#include <fstream>
#include <stdexcept>
#include <string>

namespace bench {

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double megabytes(std::string_view field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return std::stod(line.substr(field.size() + 1)) * 1024 / 1e6;
  }
  throw std::runtime_error("/proc/self/status has no " + std::string(field));
}

void StepTimer::tick() {
  if (steps == 1) second_step_at = now();
  if (steps == warm_up_steps) {
    warm_at = now();
    if (reports_warmth)
      std::ofstream("warm") << (steps > 1
                                    ? (warm_at - second_step_at) / static_cast<double>(steps - 1)
                                    : 0)
                            << '\n';
  }
  if (++steps == total_steps) last_step_at = now();
  if (10 * steps >= (std::ssize(resident_mb) + 1) * total_steps) {
    resident_mb.push_back(megabytes("VmRSS"));
  }
}

}  // namespace bench
