#include "io/gzip_stream.h"

#include <zlib.h>

#include <cerrno>
#include <memory>
#include <system_error>

#include "core/fail.h"

namespace fulgur::detail {

ByteStream open_gzip(const std::filesystem::path& path, const std::string& origin) {
  const std::shared_ptr<gzFile_s> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file) {
    fail("{} cannot be opened: {}", origin, std::generic_category().message(errno));
  }
  return {origin, [file, origin](char* buffer, size_t size) {
            const size_t got = gzfread(buffer, 1, size, file.get());
            const int code = errno;
            // After every read, since the next one forgets that the archive was cut.
            int status = Z_OK;
            gzerror(file.get(), &status);
            if (status == Z_BUF_ERROR) fail_cut_short(origin);
            if (status == Z_ERRNO) {
              fail("{} cannot be read: {}", origin, std::generic_category().message(code));
            }
            if (status != Z_OK) fail("{} is damaged; fetch or save it again", origin);
            return got;
          }};
}

}  // namespace fulgur::detail
