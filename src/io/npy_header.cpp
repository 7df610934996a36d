#include "io/npy_header.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "core/fail.h"
#include "core/text.h"

namespace fulgur::detail {

namespace {

/// Sets the type and byte order from a description such as "<f4".
void set_numpy_type(StoredArray& array, std::string_view description, const std::string& origin) {
  static const std::map<std::string_view, at::ScalarType> types = {
      {"b1", at::kBool},         {"i1", at::kChar},          {"i2", at::kShort},
      {"i4", at::kInt},          {"i8", at::kLong},          {"u1", at::kByte},
      {"u2", at::kUInt16},       {"u4", at::kUInt32},        {"u8", at::kUInt64},
      {"f2", at::kHalf},         {"f4", at::kFloat},         {"f8", at::kDouble},
      {"c8", at::kComplexFloat}, {"c16", at::kComplexDouble}};
  static const std::map<char, std::string_view> others = {
      {'O', "pickled Python objects, such as rows of unequal length; save an array of numbers"},
      {'U', "text; save numbers, such as those of numpy.unique(a, return_inverse=True)"},
      {'S', "text; save numbers, such as those of numpy.unique(a, return_inverse=True)"},
      {'M', "dates; save a.astype(\"int64\")"},
      {'m', "durations; save a.astype(\"int64\")"},
      {'V', "raw bytes, as NumPy calls bfloat16; save a.astype(\"float32\")"}};

  const std::string_view code =
      description.substr(std::min(description.find_first_not_of("<>|="), description.size()));
  if (const auto known = types.find(code); known != types.end()) {
    array.type = known->second;
    array.big_endian = description.starts_with('>');
    return;
  }
  if (const auto other = others.find(code.empty() ? ' ' : code[0]); other != others.end()) {
    fail("{} holds {}", origin, other->second);
  }
  fail("{} has the type {:?}, which LibTorch does not support; save it as float64 or similar",
       origin, description);
}

/// Reads the Python dictionary `{'descr': '<f4', 'fortran_order': False, 'shape': (3, 2), }`.
class NpyDictionary {
 public:
  NpyDictionary(std::string_view text, const std::string& origin) : rest_(text), origin_(origin) {}

  StoredArray parse() {
    StoredArray array;
    std::set<std::string_view> keys;
    items("{", "}", [&] {
      const std::string_view key = quoted();
      keys.insert(key);
      expect(":");
      value(key, array);
    });
    if (keys.size() != 3) refuse("descr, fortran_order and shape");
    return array;
  }

 private:
  void value(std::string_view key, StoredArray& array) {
    if (key == "descr") {
      if (take("[")) {
        fail("{} is a structured array; save each field as an array of its own", origin_);
      }
      set_numpy_type(array, quoted(), origin_);
    } else if (key == "fortran_order") {
      array.fortran_order = take("True");
      if (!array.fortran_order) expect("False");
    } else if (key == "shape") {
      array.shape.clear();
      items("(", ")", [&] { array.shape.push_back(integer()); });
    } else {
      refuse("descr, fortran_order or shape");
    }
  }

  void items(std::string_view open, std::string_view close, const std::function<void()>& item) {
    expect(open);
    while (!take(close)) {
      item();
      if (!take(",")) return expect(close);
    }
  }

  std::string_view quoted() {
    const char quote = take("\"") ? '"' : '\'';
    if (quote == '\'') expect("'");
    const size_t end = rest_.find(quote);
    if (end == std::string_view::npos) refuse("a closing quote");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  int64_t integer() {
    skip_spaces();
    int64_t number = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (error != std::errc()) refuse("a length");
    rest_.remove_prefix(end - rest_.data());
    take("L");  // Python 2's long.
    return number;
  }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool take(std::string_view word) {
    skip_spaces();
    return take_prefix(rest_, word);
  }

  void expect(std::string_view word) {
    if (!take(word)) refuse(word);
  }

  [[noreturn]] void refuse(std::string_view wanted) const {
    fail("{} is damaged: its header lacks {} before {:?}; fetch or save it again", origin_, wanted,
         rest_.substr(0, 20));
  }

  std::string_view rest_;
  const std::string& origin_;
};

}  // namespace

NpyHeader read_npy_header(const ByteStream& stream) {
  const std::string magic = stream.read_up_to(6);
  if (magic.starts_with("PK")) fail("{} is a zip archive; use read_npz", stream.origin);
  if (magic != "\x93NUMPY") {
    fail("{} is not a .npy file: {}; write it with numpy.save", stream.origin,
         magic.empty() ? "it is empty" : fmt::format("it begins with {:?}", magic));
  }
  const std::string version = stream.read_exactly(2);
  if (version[0] < 1 || version[0] > 3 || version[1] != 0) {
    fail("{} has the format {:d}.{:d}; only versions 1.0 to 3.0 are read", stream.origin,
         version[0], version[1]);
  }
  const size_t length_bytes = version[0] == 1 ? 2 : 4;
  uint32_t length = 0;
  stream.read(reinterpret_cast<char*>(&length), length_bytes);
  // Only structured arrays have long headers, and their first words say so.
  constexpr uint32_t longest = 1U << 20U;
  const std::string text = stream.read_exactly(std::min(length, longest));
  StoredArray array = NpyDictionary(text, stream.origin).parse();
  if (length > longest) {
    fail("{} is damaged: its header claims {} bytes; fetch or save it again", stream.origin,
         length);
  }
  return {.array = std::move(array), .size = magic.size() + version.size() + length_bytes + length};
}

}  // namespace fulgur::detail
