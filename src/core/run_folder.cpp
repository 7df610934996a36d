#include "core/run_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <functional>
#include <system_error>
#include <utility>

#include "core/fail.h"
#include "core/parse_number.h"

namespace fulgur::detail {

namespace fs = std::filesystem;

namespace {

/// N for `version_N`, and -1 for any other name.
int64_t version_of(const fs::path& folder) {
  constexpr std::string_view prefix = "version_";
  const std::string name = folder.filename().string();
  if (!name.starts_with(prefix)) return -1;
  return parse_number<int64_t>(name.substr(prefix.size())).value_or(-1);
}

}  // namespace

void check_run_name(std::string_view option, const std::string& name) {
  const fs::path path(name);
  const auto is_unfit = [](const fs::path& part) {
    return part.empty() || part == "." || part == ".." || version_of(part) >= 0;
  };
  if (path.is_absolute() || name.find('\0') != std::string::npos ||
      std::ranges::any_of(path, is_unfit)) {
    fail("{} must name a folder inside fulgur_logs, other than version_N, but is {:?}", option,
         name);
  }
}

RunFolder::RunFolder(const fs::path& root, const std::string& name)
    : root_((fs::absolute(root.empty() ? "." : root) / "fulgur_logs")
                .lexically_normal()
                .parent_path()),
      logs_(name.empty() ? root_ / "fulgur_logs" : root_ / "fulgur_logs" / name),
      first_lock_(name.empty() ? 0 : static_cast<uint32_t>(std::hash<std::string>()(name))) {}

std::vector<fs::path> versions_in(const fs::path& folder) {
  std::vector<fs::path> folders;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder, absent)) {
    if (version_of(entry.path()) >= 0 && entry.is_directory(absent))
      folders.push_back(entry.path());
  }
  std::ranges::sort(folders, std::greater(), version_of);
  return folders;
}

bool RunFolder::adopt(const fs::path& folder) {
  File lock(folder, O_RDONLY | O_DIRECTORY);
  if (!lock.try_lock()) return false;
  remove_stale_drafts(folder);
  lock_ = std::move(lock);
  if (!reservation_) reserve(version_of(folder));
  path_ = folder;
  return true;
}

bool RunFolder::reserve(int64_t version) {
  if (::access(root_.c_str(), R_OK) != 0) return true;
  reservation_ =
      lock_folder(root_, FolderUse::run_number, first_lock_ + static_cast<uint32_t>(version));
  return reservation_.has_value();
}

void RunFolder::release() {
  lock_.reset();
  reservation_.reset();
}

void RunFolder::restore() {
  const fs::path before = path_;
  make_folders(before);
  reservation_.reset();
  if (!adopt(before)) {
    release();
    path_.clear();
    claim();
  }
  warn("The run's folder \"{}\" was removed, moved or replaced; the run continues in \"{}\"",
       before.string(), path_.string());
}

void RunFolder::mirror(const fs::path& folder) {
  path_ = folder;
  mirrors_ = true;
}

const fs::path& RunFolder::claim() {
  if (lock_ && !lock_->is_in_place()) restore();
  if (!path_.empty()) return path_;
  if (mirrors_) fail("run_dir: this run has no folder yet, and only rank 0 can make one");
  make_folders(logs_);
  const std::vector<fs::path> taken = existing();
  // Only one of several jobs can create a folder; the others move on to the next number.
  for (int64_t version = taken.empty() ? 0 : version_of(taken.front()) + 1;; ++version) {
    if (!reserve(version)) continue;
    const fs::path folder = logs_ / fmt::format("version_{}", version);
    std::error_code error;
    if (fs::create_directory(folder, error) && adopt(folder)) return path_;
    if (error && error != std::errc::file_exists) {
      fail("cannot create the run folder \"{}\": {}; set default_root_dir to a writable folder",
           folder.string(), error.message());
    }
  }
}

}  // namespace fulgur::detail
