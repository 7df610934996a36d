#pragma once

#include <ATen/core/Tensor.h>

#include <exception>
#include <unordered_map>
#include <vector>

namespace fulgur::detail::onnx {

/// The memory whose values depend on the module's inputs. While this object lives, only operators
/// can reach it: data_ptr() and accessor() throw, since what they read would be lost to the graph.
class SealedMemory {
 public:
  SealedMemory() = default;
  SealedMemory(const SealedMemory&) = delete;
  SealedMemory& operator=(const SealedMemory&) = delete;
  ~SealedMemory();

  void add(const at::Tensor& tensor);
  bool contains(const at::Tensor& tensor) const;
  /// Whether the error comes from an attempt to reach sealed memory.
  static bool caused(const std::exception& error);

  /// Opens the memory of an operator's arguments while it lives.
  class Access {
   public:
    Access(SealedMemory& memory, const std::vector<at::Tensor>& tensors);
    Access(const Access&) = delete;
    Access& operator=(const Access&) = delete;
    ~Access();

   private:
    SealedMemory& memory_;
    std::vector<c10::Storage> opened_;
  };

 private:
  struct Seal {
    /// Lets the memory be freed, but keeps its address from being used again.
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    at::DataPtr hidden{};
    bool closed = false;
  };

  static void set_closed(Seal& seal, bool closed);

  std::unordered_map<const c10::StorageImpl*, Seal> seals_;
};

}  // namespace fulgur::detail::onnx
