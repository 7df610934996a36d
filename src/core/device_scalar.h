#pragma once

#include "fulgur/core/tree.h"

namespace fulgur::detail {

/// A weight or a factor that is either known to the host, or stays on the run's device so that the
/// host need not wait for it. A result is on the device if it depends on a value there.
class DeviceScalar {
 public:
  DeviceScalar(double number) : number_(number) {}  // NOLINT(google-explicit-constructor)
  /// Takes a 0-dim tensor without a graph, which nothing may write to while this is in use.
  explicit DeviceScalar(const torch::Tensor& tensor);

  bool is_on_device() const { return tensor_.defined(); }
  torch::Device device() const { return is_on_device() ? tensor_.device() : at::kCPU; }
  /// Whether the host knows that it is this number.
  bool is(double number) const { return !is_on_device() && number_ == number; }
  /// NaN if it is on the device, so that a sum over the ranks shows whether any term was.
  double on_host() const { return number_; }
  /// As a 0-dim float64 tensor.
  torch::Tensor on(torch::Device device) const;
  /// For an operator on that tensor, which must not be in half precision. A known number launches
  /// nothing.
  torch::Tensor operand_for(const torch::Tensor& tensor) const;
  /// Waits for the device.
  double read() const;

  /// A flag on the device for whether it is above 0; undefined if the host knows.
  torch::Tensor counts() const;
  /// `other` where this is 0.
  DeviceScalar or_else(const DeviceScalar& other) const;

  friend DeviceScalar operator+(const DeviceScalar& a, const DeviceScalar& b);
  friend DeviceScalar operator*(const DeviceScalar& a, const DeviceScalar& b);
  /// a / b, or 1 where b is 0.
  friend DeviceScalar ratio(const DeviceScalar& a, const DeviceScalar& b);

 private:
  /// For an operator with `other`, when one of the two is on the device.
  torch::Tensor beside(const DeviceScalar& other) const;

  double number_;
  torch::Tensor tensor_;
};

}  // namespace fulgur::detail
