#pragma once

#include "loop/fit.h"
#include "trainer/session.h"

namespace fulgur::detail {

/// The model checks of a fresh fit, and the rehearsal of FastDevRun::before_fit. They run now or,
/// if the first batch cannot be had without taking it from training, once the loop has drawn it.
void check_model(Session& session, Fit& fit);

}  // namespace fulgur::detail
