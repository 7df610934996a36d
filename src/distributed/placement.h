#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "distributed/sockets.h"

namespace fulgur::detail {

/// This process's place in a job, and where the ranks meet.
struct Placement {
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  std::string host = loopback_address;
  uint16_t port = 0;
  bool on_one_machine = true;
  bool store_is_hosted = false;  ///< By the launcher; otherwise rank 0 hosts it.
  /// Keeps jobs apart that have derived the same port.
  std::string job{};
  /// For a rank that waits in vain: how the others may have come to be expected.
  std::string advice{};
  bool has_own_gpus = false;  ///< The launcher shows it only those that are its alone.
};

/// What torchrun, mpiexec or srun has said in the environment, if they started several processes.
std::optional<Placement> placement_from_launcher();

}  // namespace fulgur::detail
