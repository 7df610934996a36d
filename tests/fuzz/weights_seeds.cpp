// Writes the tests' files from Python, and a few of our own, for the fuzzer to start from. It runs
// in the root of the checkout.
#include <fulgur/fulgur.h>

#include <fstream>

namespace fs = std::filesystem;

namespace {

void copy_without_checksums(const fs::path& from, const fs::path& to) {
  constexpr std::string_view directory_entry = "PK\1\2";
  std::ifstream file(from, std::ios::binary);
  std::string bytes(std::istreambuf_iterator<char>(file), {});
  for (size_t at = bytes.find(directory_entry); at != std::string::npos;
       at = bytes.find(directory_entry, at + 1)) {
    bytes.replace(at + 16, 4, 4, '\0');
  }
  std::ofstream(to, std::ios::binary) << bytes;
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const fs::path corpus = argv[1];
  for (const auto& entry : fs::directory_iterator("tests/weights/fixtures")) {
    if (entry.is_regular_file() && entry.path().extension() != ".py")
      copy_without_checksums(entry.path(), corpus / entry.path().filename());
  }

  torch::nn::Sequential model(torch::nn::Linear(2, 3));
  fulgur::save_weights(model, corpus / "linear.safetensors");
  fulgur::save_weights(model, corpus / "linear.pt");
  fulgur::save_weights(model, corpus / "trainable_only.safetensors",
                       {.frozen = {"*.weight"}, .trainable_only = true});
  torch::nn::Module sparse;
  sparse.register_buffer("coo", torch::eye(2).to_sparse());
  sparse.register_buffer("csr", torch::eye(2).to_sparse_csr());
  fulgur::save_weights(sparse, corpus / "sparse.pt");
  for (const char* name : {"linear.pt", "sparse.pt"})
    copy_without_checksums(corpus / name, corpus / name);
}
