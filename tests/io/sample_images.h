// Encodes Byte[channels, height, width] tensors, for tests.
#pragma once

#include <torch/types.h>

#include <cstdio>
// libjpeg needs <cstdio> first.
#include <jpeglib.h>

#include "sample_files.h"

namespace sample_files {

inline std::vector<std::string> rows_of(const torch::Tensor& image) {
  std::vector<std::string> rows;
  for (const torch::Tensor& row : image.permute({1, 2, 0}).contiguous().unbind()) {
    rows.emplace_back(static_cast<const char*>(row.const_data_ptr()), row.nbytes());
  }
  return rows;
}

/// Of one channel or three.
inline std::string png(const torch::Tensor& image, const std::string& chunks = "") {
  return png({.width = static_cast<int>(image.size(2)),
              .height = static_cast<int>(image.size(1)),
              .color = image.size(0) == 1 ? Png::grey : Png::rgb,
              .chunks = chunks},
             rows_of(image));
}

/// Of one channel, three, or four inverted inks.
inline std::string jpeg(const torch::Tensor& image, bool progressive = false) {
  jpeg_compress_struct encoder{};
  jpeg_error_mgr errors{};
  encoder.err = jpeg_std_error(&errors);
  jpeg_create_compress(&encoder);
  unsigned char* buffer = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&encoder, &buffer, &size);
  encoder.input_components = static_cast<int>(image.size(0));
  encoder.image_height = static_cast<JDIMENSION>(image.size(1));
  encoder.image_width = static_cast<JDIMENSION>(image.size(2));
  encoder.in_color_space = image.size(0) == 3 ? JCS_RGB : JCS_GRAYSCALE;
  if (image.size(0) == 4) encoder.in_color_space = JCS_CMYK;
  jpeg_set_defaults(&encoder);
  jpeg_set_quality(&encoder, 98, TRUE);
  if (progressive) jpeg_simple_progression(&encoder);
  jpeg_start_compress(&encoder, TRUE);
  for (std::string& row : rows_of(image)) {
    auto* samples = reinterpret_cast<JSAMPROW>(row.data());
    jpeg_write_scanlines(&encoder, &samples, 1);
  }
  jpeg_finish_compress(&encoder);
  jpeg_destroy_compress(&encoder);
  std::string bytes(reinterpret_cast<const char*>(buffer), size);
  std::free(buffer);
  return bytes;
}

inline std::string with_exif(std::string jpeg_bytes, const std::string& exif_bytes) {
  const std::string data = std::string("Exif\0\0", 6) + exif_bytes;
  return jpeg_bytes.insert(2, "\xFF\xE1" + big(data.size() + 2, 2) + data);
}

}  // namespace sample_files
