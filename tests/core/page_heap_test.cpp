#include "core/page_heap.h"

#include <cstring>

#include "support/property.h"

namespace {

using fulgur::detail::PageHeap;
using support::between;

RC_GTEST_PROP(PageHeap, BlocksKeepTheirBytesAndAllGapsMerge, ()) {
  struct Block {
    char* data;
    size_t bytes;
    char value;
  };
  const auto heap = PageHeap::reserve();
  void* const start = heap->take(1);
  heap->give_back(start, /*release=*/false);

  std::vector<Block> blocks;
  for (char value = 1; value < 60 || !blocks.empty(); value = std::min<char>(value + 1, 60)) {
    if (value < 60 && (blocks.empty() || between(0, 2) > 0)) {
      const auto bytes = static_cast<size_t>(between(1, 40'000));
      blocks.push_back({static_cast<char*>(heap->take(bytes)), bytes, value});
      std::memset(blocks.back().data, value, bytes);
      continue;
    }
    const auto block = blocks.begin() + between(0, std::ssize(blocks) - 1);
    RC_ASSERT(std::string_view(block->data, block->bytes).find_first_not_of(block->value) ==
              std::string_view::npos);
    heap->give_back(block->data, /*release=*/between(0, 1) == 1);
    blocks.erase(block);
    if (between(0, 5) == 0) heap->release_idle();
  }
  RC_ASSERT(heap->is_empty());
  const bool is_one_gap = heap->take(size_t{8} << 20U) == start;
  RC_ASSERT(is_one_gap);
}

TEST(PageHeap, HasNoRoomForMoreThanTheMachinesMemory) {
  EXPECT_EQ(PageHeap::reserve()->take(std::numeric_limits<size_t>::max()), nullptr);
}

}  // namespace
