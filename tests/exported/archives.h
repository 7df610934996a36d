// The fixtures, and altered copies of them. The fuzzer shares this file.
#pragma once

#include <caffe2/serialize/inline_container.h>
#include <nlohmann/json.hpp>

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace archives {

using Json = nlohmann::json;

inline const std::string program_record = "models/model.json";
inline const std::string weights_record = "data/weights/model_weights_config.json";

/// An archive's records, with those that are JSON parsed.
struct Contents {
  explicit Contents(const std::filesystem::path& path) {
    caffe2::serialize::PyTorchStreamReader reader(path.string());
    for (const std::string& name : reader.getAllRecords()) {
      // The writer adds these itself.
      if (name.starts_with(".data/") || name == "byteorder") continue;
      const auto [data, size] = reader.getRecord(name);
      const std::string bytes(static_cast<const char*>(data.get()), size);
      if (name.ends_with(".json")) {
        documents[name] = Json::parse(bytes);
      } else {
        others[name] = bytes;
      }
    }
  }

  Json& program() { return documents[program_record]; }
  Json& nodes() { return program()["graph_module"]["graph"]["nodes"]; }
  Json& weight(const std::string& name) { return documents[weights_record]["config"][name]; }

  std::string zipped() const {
    std::string archive;
    caffe2::serialize::PyTorchStreamWriter writer([&](const void* bytes, size_t size) {
      archive.append(static_cast<const char*>(bytes), size);
      return size;
    });
    for (const auto& [name, bytes] : others) writer.writeRecord(name, bytes.data(), bytes.size());
    for (const auto& [name, document] : documents.items()) {
      const std::string text = document.dump(-1, ' ', false, Json::error_handler_t::replace);
      writer.writeRecord(name, text.data(), text.size());
    }
    writer.writeEndOfFile();
    return archive;
  }

  Json documents;
  std::map<std::string, std::string> others;
};

inline void collect_values(Json& json, std::vector<Json*>& values) {
  if (!json.is_structured()) return;
  for (Json& child : json) {
    values.push_back(&child);
    collect_values(child, values);
  }
}

constexpr size_t edit_bytes = 6;

/// Changes one value of the documents as six bytes say, and keeps them JSON.
inline void edit(Json& documents, std::span<const uint8_t, edit_bytes> bytes) {
  static const Json extremes = Json::parse(R"([null, true, -1, 0, 1, 3, 64, 0.5, "", "NaN", [], {},
      2147483648, 9223372036854775807, -9223372036854775808, {"as_none": true}, {"as_int": -1},
      {"as_ints": []}, {"as_float": "Infinity"}, {"as_bool": false}])");
  std::vector<Json*> values;
  collect_values(documents, values);
  if (values.empty()) return;
  const size_t second = bytes[3] * 256 + bytes[4];
  Json& value = *values[(bytes[1] * 256 + bytes[2]) % values.size()];
  const int kind = bytes[0] % 6;
  if (kind == 0) {
    value = extremes[second % extremes.size()];
  } else if (kind == 1 && value.is_structured() && !value.empty()) {
    value.erase(std::next(value.begin(), static_cast<int64_t>(second % value.size())));
  } else if (kind == 2 && value.is_array() && !value.empty()) {
    value.push_back(Json(value[second % value.size()]));
  } else if (kind <= 3 && value.is_string()) {
    auto& text = value.get_ref<std::string&>();
    text.replace(second % (text.size() + 1), kind - 1, kind % 2, static_cast<char>(bytes[5]));
  } else {
    // A value of the same type often makes another valid archive.
    size_t other = second % values.size();
    while (values[other]->type() != value.type()) other = (other + 1) % values.size();
    value = Json(*values[other]);
  }
}

}  // namespace archives
