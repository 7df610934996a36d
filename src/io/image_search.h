#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace fulgur::detail {

/// What a folder holds, sorted, without hidden files and those that desktops leave behind.
std::vector<std::filesystem::directory_entry> visible_entries(const std::filesystem::path& folder);

/// Looks for PNG and JPEG files, and remembers the other files that it meets.
class ImageSearch {
 public:
  /// The images at or below the entry, in order. Links are followed.
  std::vector<std::filesystem::path> images_in(const std::filesystem::directory_entry& entry);
  const std::vector<std::filesystem::path>& other_files() const { return other_files_; }

 private:
  void visit(const std::filesystem::directory_entry& entry,
             std::vector<std::filesystem::path>& images);

  std::vector<std::filesystem::path> other_files_;
};

}  // namespace fulgur::detail
