#include "fulgur/data/sample.h"

#include <ATen/CPUGeneratorImpl.h>

namespace fulgur {

at::Generator Sample::generator() {
  if (!generator_.defined()) generator_ = at::detail::createCPUGenerator(seed_);
  return generator_;
}

}  // namespace fulgur
