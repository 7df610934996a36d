#include "fulgur/callbacks/prediction_writer.h"

#include "callbacks/npy_file.h"
#include "core/fail.h"

namespace fulgur {

namespace {

/// Keeps a key from leaving the folder, and from colliding with a nested one.
std::string in_file_name(const std::string& key) {
  std::string name;
  for (const unsigned char byte : key) {
    const bool plain = std::isalnum(byte) != 0 || byte == '_' || byte == '-';
    name += plain ? std::string(1, static_cast<char>(byte)) : fmt::format("%{:02X}", byte);
  }
  return name;
}

/// Calls of predict on one Trainer share a run folder.
std::filesystem::path free_folder(const std::filesystem::path& run_dir) {
  std::filesystem::path folder = run_dir / "predictions";
  for (int version = 1; exists(folder) && !is_empty(folder); ++version)
    folder = run_dir / fmt::format("predictions-v{}", version);
  return folder;
}

}  // namespace

void PredictionWriter::on_predict_start(Context& context) {
  folder_ = options_.dirpath;
  if (folder_.empty()) {
    // Only rank 0 can make the run's folder.
    const State own{{"path", context.rank() == 0 ? free_folder(context.run_dir()).string() : ""}};
    folder_ = context.broadcast_state(own).get<std::string>("path");
  }
  detail::make_folders(folder_);
}

void PredictionWriter::on_predict_batch_end(BatchEnd& end) {
  append(end.world_size() == 1 ? "predictions" : fmt::format("predictions_rank{}", end.rank()),
         end.output());
}

void PredictionWriter::append(const std::string& name, const Tree& output) {
  if (output.kind() == Tree::Kind::opaque)
    detail::fail("PredictionWriter: {} is an opaque value; return tensors and numbers", name);
  if (output.kind() == Tree::Kind::tensor || output.kind() == Tree::Kind::number) {
    auto& file = files_[name];
    if (!file) file = std::make_shared<detail::NpyFile>(folder_ / (name + ".npy"));
    file->append(output.tensor());
    return;
  }
  const std::vector<std::string> keys = output.keys();
  for (size_t i = 0; i < output.num_children(); ++i)
    append(name + "." + (keys.empty() ? std::to_string(i) : in_file_name(keys[i])), output[i]);
}

void PredictionWriter::on_predict_epoch_end(EpochEnd& /*end*/) {
  for (const auto& entry : files_) entry.second->commit();
}

void PredictionWriter::teardown(Context& /*context*/) { files_.clear(); }

}  // namespace fulgur
