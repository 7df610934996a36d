#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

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
  /// False if the file was removed, moved or replaced since it was opened.
  bool is_in_place() const { return size_if_in_place().has_value(); }
  /// Whether it is in place, and has the size that its writer expects.
  bool is_intact(uint64_t expected_size) const;
  /// Fills the buffer from the given offset, or throws.
  void read_at(uint64_t offset, void* buffer, size_t size) const;
  std::string read_all() const;
  /// Hands over the whole file in pieces of a bounded size.
  void read_pieces(const std::function<void(std::string_view)>& take) const;
  void write(std::string_view bytes);
  void write_at(uint64_t offset, std::string_view bytes);

  void sync();
  /// Takes an exclusive lock that ends with this object or its process; false if another has it.
  bool try_lock();

 private:
  using Identity = std::pair<uint64_t, uint64_t>;  ///< The device and the inode.

  std::optional<uint64_t> size_if_in_place() const;

  std::filesystem::path path_;
  int descriptor_;
  Identity identity_;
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
  /// Makes the folder again if it was removed or moved in the meantime.
  void commit();

 private:
  std::filesystem::path target_;
  File draft_;
};

void replace_file(const std::filesystem::path& target, std::string_view bytes);
void replace_file(const std::filesystem::path& target, const File& source);

/// A file without a name on the folder's file system, open for reading and writing.
File scratch_file(const std::filesystem::path& folder);

/// What a folder can be locked for. Locks for different uses do not exclude each other.
enum class FolderUse : uint8_t { checkpoints, predictions, run_number };

/// Makes the folder if need be, and locks it for one use until the result is closed; nothing if
/// another holds that lock. It leaves no file behind.
std::optional<File> lock_folder(const std::filesystem::path& folder, FolderUse use,
                                uint32_t number = 0);

void make_folders(const std::filesystem::path& folder);

/// Removes the drafts that killed processes left in the folder.
void remove_stale_drafts(const std::filesystem::path& folder);

}  // namespace fulgur::detail
