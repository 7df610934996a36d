#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include <chrono>

#include "distributed/placement.h"

namespace fulgur::detail {

using StorePointer = c10::intrusive_ptr<c10d::Store>;
using BackendPointer = c10::intrusive_ptr<c10d::Backend>;

/// Hosts the job's store or connects to it. `listener` is a socket to host it on, or -1.
StorePointer open_store(const Placement& place, bool hosts, int listener,
                        std::chrono::milliseconds timeout);

BackendPointer make_gloo(const StorePointer& store, const std::string& name, const Placement& place,
                         std::chrono::milliseconds timeout);
BackendPointer make_nccl(const StorePointer& store, const std::string& name, const Placement& place,
                         std::chrono::milliseconds timeout);

}  // namespace fulgur::detail
