// Tells LibTorch of the devices. PRETEND_GPUS sets their number, which is 2 by default.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <cstdlib>

#include "pretend_gpu/counts.h"

namespace pretend_gpu {

namespace {

thread_local c10::DeviceIndex current_index = 0;

c10::DeviceIndex device_count() {
  static const char* const count = std::getenv("PRETEND_GPUS");
  return static_cast<c10::DeviceIndex>(count ? std::stoi(count) : 2);
}

/// Work is done at once, so there is one stream and every event has happened.
struct DeviceGuard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return c10::kCUDA; }
  c10::DeviceIndex deviceCount() const noexcept override { return device_count(); }
  c10::Device getDevice() const override { return {c10::kCUDA, current_index}; }
  void setDevice(c10::Device device) const override {
    TORCH_CHECK(device.index() < device_count(), "CUDA error: invalid device ordinal");
    uncheckedSetDevice(device);
  }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) current_index = device.index();
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device before = getDevice();
    setDevice(device);
    return before;
  }

  c10::Stream getStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::DEFAULT, device);
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  c10::Stream exchangeStream(c10::Stream stream) const override { return stream; }
  void synchronizeStream(const c10::Stream& /*stream*/) const override { count_wait("stream"); }
  void record(void** /*event*/, const c10::Stream& /*stream*/, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {}
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
  bool queryEvent(void* /*event*/) const override { return true; }
};

struct CudaHooks final : at::CUDAHooksInterface {
  CudaHooks() {
    for (int i = 0; i < device_count(); ++i)
      generators.push_back(at::detail::createCPUGenerator(i));
  }

  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  int getNumGPUs() const override { return device_count(); }
  c10::DeviceIndex deviceCount() const override { return device_count(); }
  c10::DeviceIndex current_device() const override { return current_index; }
  c10::DeviceIndex getCurrentDevice() const override { return current_index; }
  void deviceSynchronize(c10::DeviceIndex /*index*/) const override { count_wait("device"); }
  at::Allocator* getPinnedMemoryAllocator() const override { return c10::GetDefaultCPUAllocator(); }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return generators.at(index < 0 ? current_index : index);
  }

  std::vector<at::Generator> generators;
};

const c10::impl::DeviceGuardImplRegistrar registrar(c10::kCUDA, new DeviceGuard);

}  // namespace

}  // namespace pretend_gpu

// In place of LibTorch's, which has looked for hooks before this library could register any.
const at::CUDAHooksInterface& at::detail::getCUDAHooks() {
  static const auto* const hooks = new pretend_gpu::CudaHooks;
  return *hooks;
}
