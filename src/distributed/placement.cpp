#include "distributed/placement.h"

#include <fmt/format.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>
#include <mutex>
#include <vector>

#include "core/environment.h"
#include "core/fail.h"
#include "core/parse_number.h"
#include "core/random.h"

namespace fulgur::detail {

namespace {

std::optional<int> number_in(const char* variable) {
  const std::string text = environment_variable(variable);
  if (text.empty()) return std::nullopt;
  const int value = parse_number<int>(text).value_or(-1);
  if (value < 0) {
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

/// MPICH has no variable for it. Its proxy, at the other end of PMI_FD, is told where mpiexec
/// listens.
std::string job_of_mpich() {
  ucred proxy{};
  socklen_t size = sizeof proxy;
  getsockopt(number_in("PMI_FD").value_or(-1), SOL_SOCKET, SO_PEERCRED, &proxy, &size);
  const std::vector<std::string> words = command_line_of(std::to_string(proxy.pid));
  for (size_t i = 1; i < words.size(); ++i) {
    if (words[i - 1] == "--control-port") return words[i];
  }
  return environment_variable("SLURM_JOB_ID");
}

std::string job_of_srun() {
  return environment_variable("SLURM_JOB_ID") + "." + environment_variable("SLURM_STEP_ID");
}

/// The names under which one launcher tells a process its place.
struct Launcher {
  bool is_srun() const { return job == job_of_srun; }

  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
  std::string (*job)();
};

// Each may have been started by a later one, whose variables are then set too. A batch script of
// Slurm's has SLURM_NTASKS, but only srun sets the step's count.
constexpr std::array launchers = {
    Launcher{"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE",
             [] { return environment_variable("TORCHELASTIC_RUN_ID"); }},
    Launcher{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
             "OMPI_COMM_WORLD_LOCAL_SIZE", [] { return environment_variable("PMIX_NAMESPACE"); }},
    Launcher{"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", job_of_mpich},
    Launcher{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "", job_of_srun}};

bool has_started_this(const Launcher& launcher) {
  // srun --mpi=pmi2 repeats its ranks under PMI's names, but not the local ones.
  const bool repeats_srun =
      launcher.job == job_of_mpich && environment_variable(launcher.local_rank).empty() &&
      environment_variable(launcher.size) == environment_variable("SLURM_STEP_NUM_TASKS");
  return !environment_variable(launcher.rank).empty() &&
         !environment_variable(launcher.size).empty() && !repeats_srun;
}

/// Whether it was typed into the shell of `srun --pty`, whose other tasks start nothing. Only an
/// interactive shell gives its commands process groups of their own.
bool is_in_interactive_srun() {
  const std::optional<int> task = number_in("SLURM_TASK_PID");
  if (environment_variable("SLURM_PTY_PORT").empty() || !task) return false;
  const pid_t group = getpgid(*task);
  return group >= 0 && group != getpgrp() && std::ifstream("/dev/tty").is_open();
}

/// With --gpu-bind=none, srun counts GPUs by the task and yet shows each task all of them.
bool sees_only_its_gpus() {
  const std::string per_task =
      environment_variable("SLURM_GPUS_PER_TASK");  // Such as "2" or "h100:2".
  int count = 0;
  std::from_chars(per_task.data() + (per_task.rfind(':') + 1), per_task.data() + per_task.size(),
                  count);
  return std::ranges::count(environment_variable("CUDA_VISIBLE_DEVICES"), ',') < count;
}

/// The same on all ranks, mostly different between jobs, and below the ports that Linux hands out.
uint16_t port_of_job(const std::string& job) {
  uint64_t hash = 0;
  for (const char letter : job) hash = derive_seed(hash, letter);
  return static_cast<uint16_t>(15000 + (hash % 15000));
}

bool is_on_one_machine(const Launcher& launcher, int world_size, const std::string& host) {
  if (const auto local_size = number_in(launcher.local_size)) return local_size == world_size;
  // The step that another launcher has started need not cover all the job's nodes.
  const std::optional<int> job_nodes = number_in("SLURM_JOB_NUM_NODES");
  const auto nodes =
      job_nodes && !launcher.is_srun() ? job_nodes : number_in("SLURM_STEP_NUM_NODES");
  if (nodes) return nodes == 1;
  return host == "localhost" || host == loopback_address;
}

void find_meeting_point(const Launcher& launcher, Placement& place) {
  const std::string given = environment_variable("MASTER_ADDR");
  place.store_is_hosted = environment_variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
  place.on_one_machine = is_on_one_machine(launcher, place.world_size, given);
  if (!place.on_one_machine || place.store_is_hosted) {
    const char* nodes = launcher.is_srun() ? "SLURM_STEP_NODELIST" : "SLURM_JOB_NODELIST";
    place.host = given.empty() ? first_host(environment_variable(nodes)) : given;
  }
  if (place.host.empty()) {
    fail(
        "Trainer: the job spans several machines, so set MASTER_ADDR to the address of rank 0's, "
        "as with mpirun -x MASTER_ADDR=...");
  }
  const std::optional<int> given_port = number_in("MASTER_PORT");
  if (!given_port) place.job = launcher.job();
  const int port = given_port.value_or(port_of_job(place.job));
  if (port < 1 || port > UINT16_MAX) fail("Trainer: MASTER_PORT must be a port, but is {}", port);
  place.port = static_cast<uint16_t>(port);
}

}  // namespace

std::optional<Placement> placement_from_launcher() {
  if (environment_variable("FULGUR_IGNORE_LAUNCHER") == "1") return std::nullopt;
  const auto launcher = std::ranges::find_if(launchers, has_started_this);
  if (launcher == launchers.end()) return std::nullopt;
  Placement place{.rank = *number_in(launcher->rank),
                  .world_size = *number_in(launcher->size),
                  .local_rank = number_in(launcher->local_rank).value_or(0)};
  if (place.rank >= place.world_size) {
    fail("Trainer: {} is {}, which is not below {} of {}", launcher->rank, place.rank,
         launcher->size, place.world_size);
  }
  if (place.world_size == 1) return std::nullopt;
  if (launcher->is_srun() && is_in_interactive_srun()) {
    static std::once_flag said;
    std::call_once(said, [] {
      inform(
          "This program was started in srun's terminal, so srun's other tasks do not participate.");
    });
    return std::nullopt;
  }
  place.advice =
      fmt::format(". {} is {}; to train without the others, set FULGUR_IGNORE_LAUNCHER=1",
                  launcher->size, place.world_size);
  place.has_own_gpus = launcher->is_srun() && sees_only_its_gpus();
  find_meeting_point(*launcher, place);
  return place;
}

}  // namespace fulgur::detail
