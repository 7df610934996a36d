#include "core/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>
#include <utility>

#include "core/fail.h"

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

}  // namespace

File::File(fs::path path, int flags)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_on((flags & O_CREAT) != 0 ? "write" : "open", path_);
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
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

void File::read_at(uint64_t offset, void* buffer, size_t size) const {
  for (size_t done = 0; done < size;) {
    const ssize_t got = ::pread(descriptor_, static_cast<char*>(buffer) + done, size - done,
                                static_cast<off_t>(offset + done));
    if (got == 0) fail("cannot read \"{}\": it ends early", path_.string());
    if (got < 0 && errno != EINTR) fail_on("read", path_);
    if (got > 0) done += got;
  }
}

std::string File::read_all() const {
  std::string bytes(size(), '\0');
  read_at(0, bytes.data(), bytes.size());
  return bytes;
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
    : target_(std::move(target)), draft_(draft_path(target_), O_WRONLY | O_CREAT | O_EXCL) {
  // Tells remove_stale_drafts, in any process, that this one is alive.
  draft_.try_lock();
}

FileReplacement::~FileReplacement() { ::unlink(draft_.path().c_str()); }

void FileReplacement::commit() {
  draft_.sync();
  if (::rename(draft_.path().c_str(), target_.c_str()) != 0) fail_on("write", target_);
  File(folder_of(target_), O_RDONLY | O_DIRECTORY).sync();
}

void replace_file(const fs::path& target, std::string_view bytes) {
  FileReplacement replacement(target);
  replacement.write(bytes);
  replacement.commit();
}

void make_folders(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail_on("create the folder", folder, error.value());
}

void remove_stale_drafts(const fs::path& folder) {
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
