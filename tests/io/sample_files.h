// Makes the bytes of small files, for the readers' tests and for their fuzzers to start from.
#pragma once

#include <zlib.h>

#include <cstdint>
#include <string>
#include <vector>

namespace sample_files {

inline std::string little(uint64_t value, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> (8 * i));
  return text;
}

inline std::string big(uint64_t value, int bytes) {
  const std::string text = little(value, bytes);
  return {text.rbegin(), text.rend()};
}

inline uint64_t checksum(const std::string& bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

enum class Wrapping { none = -15, zlib = 15, gzip = 31 };

inline std::string deflated(std::string bytes, Wrapping wrapping) {
  z_stream stream{};
  deflateInit2(&stream, 1, Z_DEFLATED, static_cast<int>(wrapping), 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, bytes.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_in = static_cast<uInt>(bytes.size());
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = static_cast<uInt>(packed.size());
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

inline std::string idx(char type, const std::vector<uint32_t>& shape, const std::string& data) {
  std::string bytes{0, 0, type, static_cast<char>(shape.size())};
  for (const uint32_t length : shape) bytes += big(length, 4);
  return bytes + data;
}

/// `type` and `shape` are in Python's spelling, such as "'<f4'" and "(2, 3)".
inline std::string npy(const std::string& type, const std::string& shape, const std::string& data,
                       bool fortran_order = false, char version = 1) {
  std::string header = "{'descr': " + type + ", 'fortran_order': ";
  header += (fortran_order ? "True" : "False") + (", 'shape': " + shape + ", }");
  const int length_bytes = version == 1 ? 2 : 4;
  while ((8 + length_bytes + header.size() + 1) % 64 != 0) header += ' ';
  return "\x93NUMPY" + std::string{version, 0} + little(header.size() + 1, length_bytes) + header +
         '\n' + data;
}

/// Sizes are in zip64 fields, as in the archives of NumPy.
inline std::string zip(const std::vector<std::pair<std::string, std::string>>& members,
                       bool compress = false) {
  std::string body, directory;
  for (const auto& [name, bytes] : members) {
    const std::string stored = compress ? deflated(bytes, Wrapping::none) : bytes;
    const std::string facts = little(45, 4) + little(compress ? 8 : 0, 2) + little(0x210000, 4) +
                              little(checksum(bytes), 4) + std::string(8, '\xFF') +
                              little(name.size(), 2) + little(20, 2);
    const std::string tail =
        name + little(1, 2) + little(16, 2) + little(bytes.size(), 8) + little(stored.size(), 8);
    directory.append("PK\1\2").append(little(45, 2)).append(facts).append(10, '\0');
    directory.append(little(body.size(), 4)).append(tail);
    body.append("PK\3\4").append(facts).append(tail).append(stored);
  }
  const std::string count = little(members.size(), 2);
  return body + directory + "PK\5\6" + little(0, 4) + count + count + little(directory.size(), 4) +
         little(body.size(), 4) + little(0, 2);
}

/// EXIF data, from its TIFF header on, with a width and an orientation.
inline std::string exif(int orientation, bool big_endian) {
  const auto number = big_endian ? big : little;
  const auto entry = [&](int tag, int value) {
    return number(tag, 2) + number(3, 2) + number(1, 4) + number(value, 2) + number(0, 2);
  };
  return (big_endian ? "MM" : "II") + number(42, 2) + number(8, 4) + number(2, 2) +
         entry(0x100, 3) + entry(0x112, orientation) + number(0, 4);
}

inline std::string png_chunk(const std::string& name, const std::string& data) {
  return big(data.size(), 4) + name + data + big(checksum(name + data), 4);
}

struct Png {
  enum Color : char { grey = 0, rgb = 2, palette = 3, grey_alpha = 4, rgba = 6 };
  int width = 1, height = 1;
  Color color = grey;
  char depth = 8;
  bool interlaced = false;
  std::string chunks{};  ///< Between the header and the pixels.
};

/// `rows` are unfiltered; those of an interlaced image come pass by pass.
inline std::string png(const Png& form, const std::vector<std::string>& rows) {
  std::string pixels;
  for (const std::string& row : rows) pixels += '\0' + row;
  const std::string kind{form.depth, form.color, 0, 0, static_cast<char>(form.interlaced)};
  return "\x89PNG\r\n\x1A\n" + png_chunk("IHDR", big(form.width, 4) + big(form.height, 4) + kind) +
         form.chunks + png_chunk("IDAT", deflated(pixels, Wrapping::zlib)) + png_chunk("IEND", "");
}

}  // namespace sample_files
