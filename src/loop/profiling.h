#pragma once

#include "hooks/run.h"

namespace fulgur::detail {

/// Calls one hook, and books it in the run's profile. It is instantiated for every kind of event.
template <class Event>
void call_profiled(Run& run, Hooks& hooks, void (Hooks::*hook)(Event&), Event& event);

/// Shows the profile, and writes it and its trace into the run's folder.
void publish_profile(Run& run);

}  // namespace fulgur::detail
