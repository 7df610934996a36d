#include "core/block_cache.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <unordered_map>

namespace fulgur::detail {

namespace {

/// Below this, malloc reuses memory well by itself.
constexpr size_t smallest_block = size_t{64} << 10U;
constexpr size_t most_idle_bytes = size_t{1} << 30U;
constexpr size_t most_idle_blocks = 1024;

struct Block {
  void* data;
  size_t bytes;
};

/// One thread's blocks.
struct Pool {
  std::deque<Block> idle;  ///< Longest idle first.
  size_t idle_bytes = 0;
  size_t used_bytes = 0;
  size_t peak_used_bytes = 0;

  void shrink_to(size_t bytes) {
    while (idle_bytes > bytes || idle.size() > most_idle_blocks) {
      c10::free_cpu(idle.front().data);
      idle_bytes -= idle.front().bytes;
      idle.pop_front();
    }
  }
};

thread_local Pool* own_pool = nullptr;

/// Its blocks are ordinary ones of LibTorch's, so either allocator can free what the other made.
class CachingAllocator final : public c10::Allocator {
 public:
  static CachingAllocator& get() {
    // Never destroyed, as tensors remember their allocator.
    static auto* const allocator = new CachingAllocator;
    return *allocator;
  }

  bool attach() {
    const std::scoped_lock lock(mutex_);
    const c10::Allocator* current = c10::GetCPUAllocator();
    if (own_pool || (current != this && current != plain_)) return false;
    own_pool = new Pool;
    ++pools_;
    c10::SetCPUAllocator(this);
    return true;
  }

  void detach() {
    const std::scoped_lock lock(mutex_);
    std::erase_if(lent_, [](const auto& entry) { return entry.second.pool == own_pool; });
    own_pool->shrink_to(0);
    delete std::exchange(own_pool, nullptr);
    if (--pools_ == 0 && c10::GetCPUAllocator() == this) c10::SetCPUAllocator(plain_);
  }

  c10::DataPtr allocate(size_t bytes) override {
    if (bytes < smallest_block || !own_pool) return plain_->allocate(bytes);
    void* data = lend(*own_pool, bytes);
    return {data, data, &take_back, c10::Device(c10::kCPU)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &take_back; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  struct Loan {
    Pool* pool;
    size_t bytes;
  };

  void* lend(Pool& pool, size_t bytes) {
    const std::scoped_lock lock(mutex_);
    void* data = nullptr;
    const size_t used = pool.used_bytes + bytes;
    // The latest is the likeliest to be in the processor's cache still.
    if (const auto found =
            std::ranges::find(pool.idle.rbegin(), pool.idle.rend(), bytes, &Block::bytes);
        found != pool.idle.rend()) {
      data = found->data;
      pool.idle_bytes -= bytes;
      pool.idle.erase(std::next(found).base());
    } else {
      // With ever-changing shapes, the cache must not grow past what training itself has needed.
      pool.shrink_to(std::max(pool.peak_used_bytes, used));
      data = c10::alloc_cpu(bytes);
    }
    pool.used_bytes = used;
    pool.peak_used_bytes = std::max(pool.peak_used_bytes, used);
    lent_[data] = {.pool = &pool, .bytes = bytes};
    return data;
  }

  static void take_back(void* data) {
    CachingAllocator& self = get();
    const std::scoped_lock lock(self.mutex_);
    const auto loan = self.lent_.extract(data);
    if (!loan) {
      c10::free_cpu(data);
      return;
    }
    const auto [pool, bytes] = loan.mapped();
    pool->used_bytes -= bytes;
    pool->idle.push_back({.data = data, .bytes = bytes});
    pool->idle_bytes += bytes;
    pool->shrink_to(most_idle_bytes);
  }

  c10::Allocator* plain_ = c10::GetDefaultCPUAllocator();
  std::mutex mutex_;
  std::unordered_map<void*, Loan> lent_;
  int pools_ = 0;
};

}  // namespace

BlockCache::BlockCache() : active_(CachingAllocator::get().attach()) {}

BlockCache::~BlockCache() {
  if (active_) CachingAllocator::get().detach();
}

}  // namespace fulgur::detail
