#include "verify/borrowed_optimizer.h"

#include <torch/optim.h>

namespace fulgur::detail {

namespace optim = torch::optim;

bool is_stock(const optim::Optimizer& optimizer) {
  const std::type_info& type = typeid(optimizer);
  return type == typeid(optim::SGD) || type == typeid(optim::Adam) ||
         type == typeid(optim::AdamW) || type == typeid(optim::RMSprop) ||
         type == typeid(optim::Adagrad) || type == typeid(optim::LBFGS);
}

BorrowedOptimizer::BorrowedOptimizer(optim::Optimizer& optimizer)
    : optimizer_(optimizer), groups_(optimizer.param_groups()) {
  // The originals wait here, so that references to them stay valid.
  groups_.swap(optimizer_.param_groups());
  states_.swap(optimizer_.state());
  reset();
}

BorrowedOptimizer::~BorrowedOptimizer() {
  groups_.swap(optimizer_.param_groups());
  states_.swap(optimizer_.state());
}

void BorrowedOptimizer::reset() {
  std::vector<optim::OptimizerParamGroup>(groups_).swap(optimizer_.param_groups());
  optimizer_.state().clear();
  // Alone among them, Adagrad makes its state in its constructor.
  if (typeid(optimizer_) == typeid(optim::Adagrad)) {
    optim::Adagrad fresh(groups_, static_cast<const optim::AdagradOptions&>(optimizer_.defaults()));
    optimizer_.state().swap(fresh.state());
  }
}

}  // namespace fulgur::detail
