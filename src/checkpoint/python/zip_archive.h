#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "checkpoint/safetensors.h"

namespace caffe2::serialize {
class PyTorchStreamReader;
}  // namespace caffe2::serialize

namespace fulgur::detail {

/// The zip archive that torch.save writes. LibTorch's reader neither checks nor tells the
/// checksums, and cannot read part of a record, so it is used only to inflate.
class ZipArchive {
 public:
  struct Record {
    std::string name;  ///< Without the archive's one top folder.
    uint64_t header_offset = 0;
    uint64_t packed_bytes = 0;
    uint64_t bytes = 0;
    uint32_t checksum = 0;
    bool compressed = false;
  };

  /// The file must outlive the archive.
  ZipArchive(const ByteSource& file, std::filesystem::path path);

  /// Null if there is no such record.
  const Record* find(const std::string& name) const;
  /// Reads all of the record, and throws unless its checksum is right.
  void verify(const Record& record) const;
  /// A range that the caller knows to be inside the record.
  void read_at(const Record& record, uint64_t offset, void* buffer, size_t size) const;
  /// All of the record, verified.
  std::string read(const Record& record) const;

 private:
  const std::string& inflated(const Record& record) const;

  const ByteSource& file_;
  std::filesystem::path path_;
  std::map<std::string, Record> records_;
  mutable std::shared_ptr<caffe2::serialize::PyTorchStreamReader> inflater_;
  mutable const Record* last_inflated_ = nullptr;
  mutable std::string last_bytes_;
};

}  // namespace fulgur::detail
