#include "distributed/placement.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>

#include "core/fail.h"
#include "core/random.h"

namespace fulgur::detail {

namespace {

/// The names under which one launcher tells a process its place.
struct Launcher {
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
  const char* job;
};

// torchrun comes first, as the others may have started it. A batch script of Slurm's has
// SLURM_NTASKS too, but only srun sets the step's count.
constexpr std::array launchers = {
    Launcher{"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID"},
    Launcher{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
             "OMPI_COMM_WORLD_LOCAL_SIZE", "PMIX_NAMESPACE"},
    Launcher{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "", "SLURM_JOB_ID"},
    Launcher{"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "PMI_KVSNAME"}};

std::string text_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value ? value : "";
}

std::optional<int> number_in(const char* variable) {
  const std::string text = text_in(variable);
  if (text.empty()) return std::nullopt;
  int value = -1;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ptr !=
          text.data() + text.size() ||
      value < 0) {
    fail("Trainer: the environment variable {} must be a count, but is \"{}\"", variable, text);
  }
  return value;
}

/// Of a list such as `node[03-06,09],other`.
std::string first_host(const std::string& hosts) {
  std::string host;
  for (size_t at = 0; at < hosts.size() && hosts[at] != ','; ++at) {
    if (hosts[at] == '[') {
      host += hosts.substr(at + 1, hosts.find_first_of("-,]", at) - at - 1);
      at = std::min(hosts.find(']', at), hosts.size());
    } else {
      host += hosts[at];
    }
  }
  return host;
}

/// The same on all ranks, mostly different between jobs, and below the ports that Linux hands out.
uint16_t port_of_job(const Launcher& launcher) {
  uint64_t hash = 0;
  for (const char letter : text_in(launcher.job) + "." + text_in("SLURM_STEP_ID"))
    hash = derive_seed(hash, letter);
  return static_cast<uint16_t>(15000 + (hash % 15000));
}

void find_meeting_point(const Launcher& launcher, Placement& place) {
  const std::string given = text_in("MASTER_ADDR");
  place.store_is_hosted = text_in("TORCHELASTIC_USE_AGENT_STORE") == "True";
  place.on_one_machine = number_in(launcher.local_size) == place.world_size ||
                         number_in("SLURM_STEP_NUM_NODES") == 1 || given == "localhost" ||
                         given == "127.0.0.1";
  if (!place.on_one_machine || place.store_is_hosted) {
    place.host = given.empty() ? first_host(text_in("SLURM_STEP_NODELIST")) : given;
  }
  if (place.host.empty()) {
    fail(
        "Trainer: the job spans several machines, so set MASTER_ADDR to the address of rank 0's, "
        "as with mpirun -x MASTER_ADDR=...");
  }
  const int port = number_in("MASTER_PORT").value_or(port_of_job(launcher));
  if (port < 1 || port > UINT16_MAX) fail("Trainer: MASTER_PORT must be a port, but is {}", port);
  place.port = static_cast<uint16_t>(port);
}

}  // namespace

std::optional<Placement> placement_from_launcher() {
  if (text_in("FULGUR_IGNORE_LAUNCHER") == "1") return std::nullopt;
  for (const Launcher& launcher : launchers) {
    if (text_in(launcher.rank).empty() || text_in(launcher.size).empty()) continue;
    Placement place{.rank = *number_in(launcher.rank),
                    .world_size = *number_in(launcher.size),
                    .local_rank = number_in(launcher.local_rank).value_or(0),
                    .attempt = text_in("TORCHELASTIC_RESTART_COUNT")};
    if (place.rank >= place.world_size) {
      fail("Trainer: {} is {}, which is not below {} of {}", launcher.rank, place.rank,
           launcher.size, place.world_size);
    }
    if (place.world_size == 1) return std::nullopt;
    find_meeting_point(launcher, place);
    return place;
  }
  return std::nullopt;
}

}  // namespace fulgur::detail
