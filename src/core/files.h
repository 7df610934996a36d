#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace fulgur::detail {

/// An open file or folder. Every failure is an Error with the path and the system's reason.
class File {
 public:
  /// `flags` are those of open(2).
  File(std::filesystem::path path, int flags);
  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  uint64_t size() const;
  /// Fills the buffer from the given offset, or throws.
  void read_at(uint64_t offset, void* buffer, size_t size) const;
  std::string read_all() const;
  void write(std::string_view bytes);
  void write_at(uint64_t offset, std::string_view bytes);

  void sync();
  /// Takes an exclusive lock that ends with this object or its process; false if another has it.
  bool try_lock();

 private:
  std::filesystem::path path_;
  int descriptor_;
};

/// A file that takes the place of `target` whole and synced, or not at all.
class FileReplacement {
 public:
  explicit FileReplacement(std::filesystem::path target);
  FileReplacement(const FileReplacement&) = delete;
  FileReplacement& operator=(const FileReplacement&) = delete;
  ~FileReplacement();

  void write(std::string_view bytes) { draft_.write(bytes); }
  void write_at(uint64_t offset, std::string_view bytes) { draft_.write_at(offset, bytes); }
  void commit();

 private:
  std::filesystem::path target_;
  File draft_;
};

void replace_file(const std::filesystem::path& target, std::string_view bytes);

void make_folders(const std::filesystem::path& folder);

/// Removes the drafts that killed processes left in the folder.
void remove_stale_drafts(const std::filesystem::path& folder);

}  // namespace fulgur::detail
