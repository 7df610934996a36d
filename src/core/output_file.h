#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <string>
#include <system_error>

#include "core/files.h"
#include "core/text.h"

namespace fulgur::detail {

/// Writes text to a path that the user chose. A regular file is replaced atomically.
inline void write_output(const std::filesystem::path& path, const std::string& text) {
  std::error_code absent;
  const auto status = std::filesystem::symlink_status(path, absent);
  // A link such as /dev/stdout may lead to a regular file too, but to one that is held open.
  const std::string name = absolute(path, absent).lexically_normal().string();
  if (is_symlink(status) && is_regular_file(path, absent) && !name.starts_with("/dev/") &&
      !name.starts_with("/proc/")) {
    return replace_file(canonical(path), text);
  }
  if (exists(status) && !is_regular_file(status)) {
    // A pipe, a device or a link such as /dev/stdout must not be replaced.
    File file(path, O_WRONLY | O_CREAT | O_TRUNC);
    file.write(isatty(file.descriptor()) != 0 ? printable(text) : text);
    return;
  }
  if (path.has_parent_path()) make_folders(path.parent_path());
  replace_file(path, text);
}

}  // namespace fulgur::detail
