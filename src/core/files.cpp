#include "core/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <random>
#include <system_error>
#include <utility>

#include "core/fail.h"
#include "core/standard_descriptors.h"

namespace fulgur::detail {

namespace fs = std::filesystem;

namespace {

constexpr std::string_view draft_ending = ".fulgur-draft";

[[noreturn]] void fail_on(std::string_view action, const fs::path& path, int code = errno) {
  fail("cannot {} \"{}\": {}", action, path.string(), std::generic_category().message(code));
}

fs::path folder_of(const fs::path& file) {
  return file.has_parent_path() ? file.parent_path() : ".";
}

/// Beside the target, since a rename is atomic only within one file system.
fs::path draft_path(const fs::path& target) {
  // Not by process id, which containers that share a folder may have in common.
  std::random_device random;
  return folder_of(target) / fmt::format(".{:08x}{:08x}{}", random(), random(), draft_ending);
}

int open_descriptor(const fs::path& path, int flags) {
  const StandardDescriptorGuard guard;
  const int descriptor = ::open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (descriptor < 0) fail_on((flags & O_CREAT) != 0 ? "write" : "open", path);
  return descriptor;
}

File open_draft(const fs::path& target) {
  File draft(draft_path(target), O_RDWR | O_CREAT | O_EXCL);
  // Tells remove_stale_drafts, in any process, that this one is alive.
  draft.try_lock();
  return draft;
}

}  // namespace

File::File(fs::path path, int flags)
    : path_(std::move(path)), descriptor_(open_descriptor(path_, flags)) {
  if (struct stat status{}; ::fstat(descriptor_, &status) == 0)
    identity_ = {status.st_dev, status.st_ino};
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)),
      descriptor_(std::exchange(other.descriptor_, -1)),
      identity_(std::exchange(other.identity_, {})) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  std::swap(identity_, other.identity_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

uint64_t File::size() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) fail_on("read", path_);
  return status.st_size;
}

std::optional<uint64_t> File::size_if_in_place() const {
  struct stat named{};
  if (::stat(path_.c_str(), &named) != 0 || identity_ != Identity(named.st_dev, named.st_ino))
    return std::nullopt;
  return named.st_size;
}

bool File::is_intact(uint64_t expected_size) const {
  // Some network file systems report a stale size by name.
  const std::optional<uint64_t> by_name = size_if_in_place();
  return by_name && (*by_name == expected_size || size() == expected_size);
}

void File::read_at(uint64_t offset, void* buffer, size_t size) const {
  for (size_t done = 0; done < size;) {
    const ssize_t got = ::pread(descriptor_, static_cast<char*>(buffer) + done, size - done,
                                static_cast<off_t>(offset + done));
    if (got == 0) fail("cannot read \"{}\": it is truncated", path_.string());
    if (got < 0 && errno != EINTR) fail_on("read", path_);
    if (got > 0) done += got;
  }
}

std::string File::read_all() const {
  std::string bytes(size(), '\0');
  read_at(0, bytes.data(), bytes.size());
  return bytes;
}

void File::read_pieces(const std::function<void(std::string_view)>& take) const {
  std::string piece;
  for (uint64_t offset = 0, end = size(); offset < end; offset += piece.size()) {
    piece.resize(std::min<uint64_t>(end - offset, 1U << 16U));
    read_at(offset, piece.data(), piece.size());
    take(piece);
  }
}

void File::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_on("write", path_);
    if (written > 0) bytes.remove_prefix(written);
  }
}

void File::write_at(uint64_t offset, std::string_view bytes) {
  if (::lseek(descriptor_, static_cast<off_t>(offset), SEEK_SET) < 0) fail_on("write", path_);
  write(bytes);
}

void File::sync() {
  // EINVAL: this file system cannot sync such a file, so there is nothing to wait for.
  if (::fsync(descriptor_) != 0 && errno != EINVAL) fail_on("write", path_);
}

bool File::try_lock() {
  // A file system without locks counts as free: refusing to run there would help nobody.
  return ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

FileReplacement::FileReplacement(fs::path target)
    : target_(std::move(target)), draft_(open_draft(target_)) {}

FileReplacement::~FileReplacement() { ::unlink(draft_.path().c_str()); }

void FileReplacement::commit() {
  if (!draft_.is_in_place()) {
    make_folders(folder_of(target_));
    const File displaced = std::exchange(draft_, open_draft(target_));
    displaced.read_pieces([&](std::string_view piece) { draft_.write(piece); });
  }
  draft_.sync();
  if (::rename(draft_.path().c_str(), target_.c_str()) != 0) fail_on("write", target_);
  File(folder_of(target_), O_RDONLY | O_DIRECTORY).sync();
}

void replace_file(const fs::path& target, std::string_view bytes) {
  FileReplacement replacement(target);
  replacement.write(bytes);
  replacement.commit();
}

void replace_file(const fs::path& target, const File& source) {
  FileReplacement replacement(target);
  source.read_pieces([&](std::string_view piece) { replacement.write(piece); });
  replacement.commit();
}

File scratch_file(const fs::path& folder) {
  // Not O_TMPFILE, which network file systems lack.
  File file(draft_path(folder / "scratch"), O_RDWR | O_CREAT | O_EXCL);
  ::unlink(file.path().c_str());
  return file;
}

std::optional<File> lock_folder(const fs::path& folder, FolderUse use, uint32_t number) {
  make_folders(folder);
  File lock(folder, O_RDONLY | O_DIRECTORY);
  // A folder takes only shared locks. So each contender locks one byte, and then looks for others.
  static std::mutex mutex;
  const std::scoped_lock one_thread(mutex);
  struct flock range{};
  range.l_start = (static_cast<off_t>(use) << 32U) + number;
  range.l_len = 1;
  range.l_type = F_RDLCK;
  // A file system without locks counts as free.
  if (::fcntl(lock.descriptor(), F_OFD_SETLK, &range) != 0) return lock;
  range.l_type = F_WRLCK;
  if (::fcntl(lock.descriptor(), F_OFD_GETLK, &range) != 0 || range.l_type == F_UNLCK ||
      range.l_len != 1)
    return lock;
  return std::nullopt;
}

void make_folders(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail_on("create the folder", folder, error.value());
}

void remove_stale_drafts(const fs::path& folder) {
  const StandardDescriptorGuard guard;
  std::error_code gone;
  for (const auto& entry : fs::directory_iterator(folder, gone)) {
    if (entry.path().extension() != draft_ending) continue;
    const int descriptor = ::open(entry.path().c_str(), O_RDWR | O_CLOEXEC);
    if (descriptor < 0) continue;
    if (::flock(descriptor, LOCK_EX | LOCK_NB) == 0) fs::remove(entry.path(), gone);
    ::close(descriptor);
  }
}

}  // namespace fulgur::detail
