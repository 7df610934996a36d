
#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/encoding.h"
#include "core/unicode.h"
#include "io/csv/characters.h"
#include "io/csv/request.h"
#include "io/gzip_stream.h"

namespace fulgur::detail::csv {

namespace {

using namespace std::string_view_literals;

constexpr size_t most_text_bytes = (size_t{1} << 31U) - 1;

void require_small(const Request& request, size_t size) {
  if (size > most_text_bytes)
    refuse({request}, "its text exceeds the limit of 2 GiB; split it, or convert it to .npy");
}

/// False if the file is not gzipped.
bool check_gzip_trailer(const Request& request) {
  std::ifstream file(request.path);
  if (file.get() != 0x1F || file.get() != 0x8B) return false;
  uint32_t size = 0;
  file.seekg(-4, std::ios::end).read(reinterpret_cast<char*>(&size), 4);
  if (size <= most_text_bytes) return true;
  refuse({request},
         "its gzip trailer gives {:.1f} GiB of text, over the limit of 2 GiB; split it, or fetch "
         "it again if it is cut short",
         size / 0x1p30);
}

std::string unzipped_bytes(const Request& request) {
  const ByteStream stream = open_gzip(request.path, describe({request}));
  const size_t size = is_regular_file(request.path) ? file_size(request.path) : 0;
  require_small(request, size);
  // Deflate shrinks text by a factor of 1032 at most.
  const bool may_expand = size * 1032 > most_text_bytes && check_gzip_trailer(request);
  std::string bytes;
  bytes.reserve(size);
  for (std::string block; !(block = stream.read_up_to(1 << 16)).empty(); bytes += block) {
    require_small(request, bytes.size() + block.size());
    // The trailer wraps at 4 GiB and covers only the last member, so look ahead without storing.
    if (may_expand && bytes.size() == 1 << 28)
      require_small(request, open_gzip(request.path, stream.origin).skip_rest(most_text_bytes));
  }
  return bytes;
}

void refuse_other_formats(const Request& request, std::string_view start) {
  const std::pair<std::string_view, std::vector<std::string_view>> formats[] = {
      {"an xlsx or ods workbook, or a zip archive", {"PK\x03\x04"}},
      {"an xls workbook", {"\xD0\xCF\x11\xE0"}},
      {"a Parquet file", {"PAR1\x15"}},
      {"a PDF or RTF document", {"%PDF-", "{\\rtf"}},
      {"XML or a web page", {"<?xml", "<!DOCTYPE", "<!doctype", "<html"}},
      {"JSON", {"{\"", "{\n", "[{", "[\n"}},
      {"a Git LFS pointer", {"version https://git-lfs"}}};
  for (const auto& [format, magics] : formats) {
    if (std::ranges::any_of(magics, [&](auto magic) { return start.starts_with(magic); }))
      refuse({request}, "this is {}, not CSV; save or export the table as CSV", format);
  }
}

Place end_of(const Request& request, std::string_view text) {
  return {request, 1 + std::max(std::ranges::count(text, '\n'), std::ranges::count(text, '\r'))};
}

std::string converted(const Request& request, std::string_view bytes, const std::string& encoding) {
  std::optional<std::string> text = take_as_utf8(bytes, encoding, most_text_bytes);
  if (!text)
    refuse({request}, "encoding {} is unknown; `iconv --list` has the names", shown(encoding));
  require_small(request, text->size());
  if (!bytes.empty()) {
    refuse(end_of(request, *text), "this is not {} text; {}, or save the file as UTF-8", encoding,
           set_option("encoding"));
  }
  return std::move(*text);
}

/// UTF-16 or UTF-32, by the byte-order mark, or by the zero bytes of delimiters and digits.
std::string wide_encoding(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32";
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) return "UTF-16";
  bytes = bytes.substr(0, 4096);
  std::array<size_t, 2> zeros{};
  for (size_t i = 0; i < bytes.size(); ++i) zeros.at(i % 2) += bytes[i] == '\0';
  const auto [fewer, more] = std::ranges::minmax(zeros);
  if (more * 10 <= bytes.size() || fewer * 4 >= more) return "";
  return zeros[1] > zeros[0] ? "UTF-16LE" : "UTF-16BE";
}

/// From UTF-8, or else from Windows-1252.
std::string decoded(const Request& request, std::string bytes) {
  size_t first_fault = 0, faults = 0, valid = 0, crowded = 0;
  for (size_t at = 0; at < bytes.size(); ++at) {
    if (is_ascii(bytes[at])) continue;
    const size_t length = character_length(std::string_view(bytes).substr(at));
    // Western words have an accent here and there; other scripts have little else.
    if (length == 0 && at >= 2 && !is_ascii(bytes[at - 1]) && !is_ascii(bytes[at - 2])) ++crowded;
    if (length == 0 && faults++ == 0) first_fault = at;
    if (length > 0) ++valid;
    at += std::max<size_t>(length, 1) - 1;
  }
  if (faults == 0) return bytes;
  const Place place = end_of(request, std::string_view(bytes).substr(0, first_fault));
  if (valid * 20 > faults || crowded * 10 > faults) {
    refuse(place,
           "this is neither UTF-8 nor Western European text; save the file as UTF-8, or {} with a "
           "name such as Windows-1251, Shift_JIS, GBK or Windows-1252",
           set_option("encoding"));
  }
  std::string text = converted(request, bytes, "Windows-1252");
  const size_t at = std::ranges::find_if_not(text, is_ascii) - text.begin();
  constexpr std::string_view breaks = " ,;\t|\"\r\n";
  const size_t word = text.find_last_of(breaks, at) + 1;
  warn(
      "{}: this is not UTF-8, so it is read as Windows-1252, which gives {}; {} to confirm that, "
      "or name another, such as Macintosh, Windows-1250 or CP850",
      describe(place), shown(text.substr(word, text.find_first_of(breaks, at) - word)),
      set_option("encoding", "Windows-1252"));
  return text;
}

}  // namespace

std::string load_text(const Request& request) {
  const CsvOptions& options = request.options;
  std::string bytes = unzipped_bytes(request);
  refuse_other_formats(request, bytes);
  const std::string encoding = options.encoding.empty() ? wide_encoding(bytes) : options.encoding;
  const std::string_view start = std::string_view(bytes).substr(0, 4096);
  const auto controls = std::ranges::count_if(start, [](char c) { return c >= 1 && c <= 8; });
  if (encoding.empty() && options.delimiter.empty() && controls > 1 &&
      controls * 100 > std::ssize(start))
    refuse({request}, "this is not text; save or export the table as CSV");
  std::string text =
      encoding.empty() ? decoded(request, std::move(bytes)) : converted(request, bytes, encoding);
  if (text.starts_with("\uFEFF")) text.erase(0, 3);
  unify_line_ends(text);
  refuse_other_formats(request, trim(text));
  return text;
}

}  // namespace fulgur::detail::csv
