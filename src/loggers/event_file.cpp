#include "loggers/event_file.h"

#include <crc32c/crc32c.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <torch/types.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstring>
#include <optional>
#include <system_error>
#include <type_traits>
#include <variant>

#include "core/fail.h"
#include "core/unicode.h"
#include "loggers/png.h"
#include "loggers/yaml.h"

namespace fulgur::detail {

namespace {

// Field numbers of TensorBoard's event.proto, summary.proto, tensor.proto and plugin_data.proto.
namespace event_field {
constexpr int wall_time = 1, step = 2, file_version = 3, summary = 5, session_log = 7;
}
namespace value_field {
constexpr int tag = 1, simple_value = 2, image = 4, histogram = 5, tensor = 8, metadata = 9;
}

std::string masked_checksum(const std::string& bytes) {
  return little_endian<uint32_t>(std::rotr(crc32c::Crc32c(bytes), 15) + 0xA282EAD8U);
}

/// TensorBoard reads a folder's files in the order of their names.
std::string event_file_name() {
  const int64_t now =
      std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
  return fmt::format("events.out.tfevents.{}.{:09}.{}", now / std::nano::den, now % std::nano::den,
                     getpid());
}

Proto for_plugin(std::string_view name, const Proto& content) {
  return Proto().message(1, Proto().bytes(1, name).message(2, content));
}

void note_steps(std::string_view event, LastSteps& steps) {
  int64_t step = 0;
  std::string_view summary;
  for_each_field(event, [&](uint64_t field, int64_t integer, std::string_view bytes) {
    if (field == event_field::step) step = integer;
    if (field == event_field::summary) summary = bytes;
  });
  for_each_field(summary, [&](uint64_t /*field*/, int64_t /*integer*/, std::string_view value) {
    for_each_field(value, [&](uint64_t field, int64_t /*integer*/, std::string_view tag) {
      if (field != value_field::tag) return;
      int64_t& last = steps.try_emplace(std::string(tag), step).first->second;
      last = std::max(last, step);
    });
  });
}

/// A record is a length of 8 bytes and the event, each followed by a checksum of 4.
void note_steps(const File& file, LastSteps& steps) {
  std::string unread;
  file.read_pieces([&](std::string_view piece) {
    std::string_view rest = unread += piece;
    for (uint64_t length = 0; rest.size() >= 16; rest.remove_prefix(length + 16)) {
      std::memcpy(&length, rest.data(), sizeof length);
      if (length > rest.size() - 16) break;
      note_steps(rest.substr(12, length), steps);
    }
    unread.erase(0, unread.size() - rest.size());
  });
}

}  // namespace

LastSteps last_steps_in(const std::filesystem::path& folder) {
  LastSteps steps;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent)) {
    if (entry.path().filename().string().find("tfevents") != std::string::npos &&
        entry.is_regular_file(absent))
      note_steps(File(entry.path(), O_RDONLY), steps);
  }
  return steps;
}

EventFile::EventFile(const std::filesystem::path& folder)
    : file_(folder / event_file_name(), O_RDWR | O_APPEND | O_CREAT | O_EXCL) {
  write(0, Proto().bytes(event_field::file_version, "brain.Event:2"));
}

bool EventFile::is_intact() const { return file_.is_intact(size_); }

void EventFile::restore(const std::filesystem::path& folder) {
  make_folders(folder);
  if (file_.size() != size_) {
    warn("TensorBoardLogger: \"{}\" was overwritten during the run; later events go to a new file",
         file_.path().string());
    *this = EventFile(folder);
    return;
  }
  const std::filesystem::path path = folder / file_.path().filename();
  if (!exists(path)) {
    warn("TensorBoardLogger: \"{}\" was removed or moved, so all its events are written again",
         file_.path().string());
  }
  replace_file(path, file_);
  file_ = File(path, O_RDWR | O_APPEND);
}

void EventFile::write(int64_t step, Proto event) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  const std::string& body =
      event.real(event_field::wall_time, now.count()).integer(event_field::step, step).encoded();
  const std::string size = little_endian<uint64_t>(body.size());
  const std::string record = size + masked_checksum(size) + body + masked_checksum(body);
  file_.write(record);
  size_ += record.size();
}

void EventFile::add_value(int64_t step, std::string_view tag, Proto value) {
  value.bytes(value_field::tag, valid_utf8(tag));
  write(step, Proto().message(event_field::summary, Proto().message(1, value)));
}

void EventFile::start_session(int64_t step) {
  write(step, Proto().message(event_field::session_log, Proto().integer(1, /*START*/ 1)));
}

void EventFile::add_scalars(int64_t step, const Metrics& values) {
  Proto summary;
  for (const auto& [name, value] : values) {
    summary.message(1, Proto()
                           .bytes(value_field::tag, valid_utf8(name))
                           .real(value_field::simple_value, static_cast<float>(value)));
  }
  write(step, Proto().message(event_field::summary, summary));
}

void EventFile::add_hyperparameters(int64_t step, const State& hyperparameters) {
  Proto session;
  for (const auto& [name, value] : flattened(hyperparameters)) {
    Proto typed;
    std::visit(
        [&]<class T>(const T& held) {
          if constexpr (std::is_same_v<T, std::string>) {
            typed.bytes(3, valid_utf8(held));
          } else if constexpr (std::is_same_v<T, bool>) {
            typed.integer(4, held);
          } else {
            typed.real(2, static_cast<double>(held));
          }
        },
        value);
    session.message(1, Proto().bytes(1, valid_utf8(name)).message(2, typed));
  }
  add_value(
      step, "_hparams_/session_start_info",
      Proto().message(value_field::metadata, for_plugin("hparams", Proto().message(3, session))));
}

void EventFile::add_image(int64_t step, std::string_view tag, const torch::Tensor& pixels) {
  Proto image;
  for (int dim = 0; dim < 3; ++dim) image.integer(dim + 1, pixels.size(dim));
  add_value(step, tag, Proto().message(value_field::image, image.bytes(4, to_png(pixels))));
}

void EventFile::add_histogram(int64_t step, std::string_view tag, const torch::Tensor& values) {
  const auto low = values.min().item<double>();
  const auto high = values.max().item<double>();
  Proto histogram;
  histogram.real(1, low).real(2, high).real(3, static_cast<double>(values.numel()));
  histogram.real(4, values.sum().item<double>()).real(5, values.square().sum().item<double>());
  const int buckets = low < high ? 30 : 1;
  const torch::Tensor counts =
      buckets > 1 ? values.histc(buckets, low, high) : torch::tensor({values.numel()});
  for (int i = 0; i < buckets; ++i) {
    histogram.real(6, std::lerp(low, high, (i + 1.0) / buckets)).real(7, counts[i].item<double>());
  }
  add_value(step, tag, Proto().message(value_field::histogram, histogram));
}

void EventFile::add_text(int64_t step, std::string_view tag, std::string_view text) {
  add_value(step, tag,
            Proto()
                .message(value_field::tensor,
                         Proto().integer(1, /*DT_STRING*/ 7).bytes(8, valid_utf8(text)))
                .message(value_field::metadata, for_plugin("text", {})));
}

}  // namespace fulgur::detail
