#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace fulgur::detail {

/// This process's place in a job, and where the ranks meet.
struct Placement {
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  std::string host = "127.0.0.1";
  uint16_t port = 0;
  bool on_one_machine = true;
  bool store_is_hosted = false;  ///< By the launcher; otherwise rank 0 hosts it.
  std::string attempt{};  ///< Keeps a restarted job apart from its earlier self in the store.
};

/// What torchrun, mpirun or srun has said in the environment, if they started several processes.
std::optional<Placement> placement_from_launcher();

}  // namespace fulgur::detail
