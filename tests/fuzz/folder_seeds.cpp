// Writes each file of a valid folder, and a configuration with PEFT's further keys, for the fuzzer
// to start from.
#include "folder_files.h"
#include "verify/sandbox/scratch_folder.h"

int main(int /*argc*/, char** argv) {
  const std::filesystem::path corpus = argv[1];
  const fulgur::detail::ScratchFolder folder;
  write_folder(folder.path());
  for (size_t i = 0; i < folder_files.size(); ++i) {
    std::ofstream(corpus / folder_files.at(i), std::ios::binary)
        << static_cast<char>(i) << read_folder_file(folder.path(), i);
  }
  std::ofstream(corpus / "peft.json", std::ios::binary)
      << '\0'
      << R"({"peft_type": "LORA", "inference_mode": true, "init_lora_weights": "gaussian", )"
         R"("use_dora": false, "use_rslora": true, "alpha_pattern": {"a\\.b": 2, "0": 1.5}})";
}
