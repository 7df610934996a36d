// Writes a small file of each kind, for the fuzzer to start from.
#include <filesystem>
#include <fstream>

#include "../io/sample_images.h"

int main(int /*argc*/, char** argv) {
  using namespace sample_files;
  const std::string data(24, '\1');
  const std::string array = npy("'>f4'", "(2, 3)", data, true);
  const std::vector<std::pair<std::string, std::string>> members = {
      {"x.npy", array}, {"y.npy", npy("'<c8'", "(3L,)", data, false, 2)}};
  const torch::Tensor image = torch::arange(96, torch::kByte).view({4, 4, 6});
  int count = 0;
  for (const std::string& bytes :
       {idx(12, {2, 3}, data), deflated(idx(8, {24}, data), Wrapping::gzip), array,
        members[1].second, zip(members), zip(members, true), exif(6, true), exif(3, false),
        png(image.slice(0, 1), png_chunk("eXIf", exif(5, false))),
        with_exif(jpeg(image.slice(0, 1), true), exif(8, true)), jpeg(image)}) {
    std::ofstream(std::filesystem::path(argv[1]) / std::to_string(count++)) << bytes;
  }
}
