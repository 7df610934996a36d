#include "core/device_scalar.h"

#include <ATen/ATen.h>
#include <ATen/ScalarOps.h>

#include <cmath>

#include "core/tensors.h"

namespace fulgur::detail {

DeviceScalar::DeviceScalar(const torch::Tensor& tensor)
    : number_(NAN), tensor_(tensor.to(at::kDouble)) {}

torch::Tensor DeviceScalar::on(torch::Device device) const {
  return is_on_device() ? tensor_.to(device)
                        : at::full({}, number_, at::TensorOptions(device).dtype(at::kDouble));
}

torch::Tensor DeviceScalar::operand_for(const torch::Tensor& tensor) const {
  return is_on_device() ? on(tensor.device()) : at::native::wrapped_scalar_tensor(number_);
}

double DeviceScalar::read() const { return is_on_device() ? read_number(tensor_) : number_; }

torch::Tensor DeviceScalar::counts() const {
  return is_on_device() ? tensor_ > 0 : torch::Tensor();
}

torch::Tensor DeviceScalar::beside(const DeviceScalar& other) const {
  return is_on_device() ? tensor_ : on(other.device());
}

DeviceScalar DeviceScalar::or_else(const DeviceScalar& other) const {
  if (!is_on_device()) return number_ == 0 ? other : *this;
  if (tensor_.is_same(other.tensor_)) return *this;
  return DeviceScalar(at::where(tensor_ == 0, other.beside(*this), tensor_));
}

DeviceScalar operator+(const DeviceScalar& a, const DeviceScalar& b) {
  if (a.is(0) || b.is(0)) return a.is(0) ? b : a;
  if (!a.is_on_device() && !b.is_on_device()) return a.number_ + b.number_;
  return DeviceScalar(a.beside(b) + b.beside(a));
}

DeviceScalar operator*(const DeviceScalar& a, const DeviceScalar& b) {
  if (a.is(1) || b.is(1)) return a.is(1) ? b : a;
  if (!a.is_on_device() && !b.is_on_device()) return a.number_ * b.number_;
  return DeviceScalar(a.beside(b) * b.beside(a));
}

DeviceScalar ratio(const DeviceScalar& a, const DeviceScalar& b) {
  if (b.is(0) || (a.is_on_device() && a.tensor_.is_same(b.tensor_))) return 1;
  if (b.is(1)) return a;
  if (!a.is_on_device() && !b.is_on_device()) return a.number_ / b.number_;
  const torch::Tensor divisor = b.beside(a);
  return DeviceScalar((a.beside(b) / divisor).masked_fill_(divisor == 0, 1));
}

}  // namespace fulgur::detail
