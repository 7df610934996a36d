// Frozen: see ../README.md. Readers, transforms, splits, and weights for Python.
#include <fulgur/fulgur.h>
#include <fulgur/io.h>

#include <fstream>

#include "expect.inc"

namespace fs = std::filesystem;
namespace nn = torch::nn;
using namespace std::string_literals;

fs::path write(const fs::path& path, const std::string& bytes) {
  if (path.has_parent_path()) fs::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

std::string from_hex(const std::string& digits) {
  std::string bytes;
  for (size_t i = 0; i < digits.size(); i += 2)
    bytes += static_cast<char>(std::stoi(digits.substr(i, 2), nullptr, 16));
  return bytes;
}

void arrays() {
  const auto idx = fulgur::read_idx(write("two.idx", "\0\0\x08\x01\0\0\0\x02\x07\x09"s));
  EXPECT(idx.equal(torch::tensor({7, 9}, torch::kByte)));

  // Both hold the 16-bit integers 1, 2 and 3, the archive under the name "x".
  write("three.npy",
        from_hex("934e554d5059010076007b276465736372273a20273c6932272c2027666f727472616e5f6f726465"
                 "72273a2046616c73652c20277368617065273a2028332c292c207d20202020202020202020202020"
                 "20202020202020202020202020202020202020202020202020202020202020202020202020202020"
                 "202020202020200a010002000300"));
  write("three.npz",
        from_hex("504b03042d00000008000000210060820091ffffffffffffffff05001400782e6e70790100100086"
                 "000000000000004a000000000000009bec17ea1b10c9c850c650ad9e925a9c5ca46ea5a06e9369a4"
                 "aea3a09e965f54529498179f5f94920a12774bcc294e058a17672416a402f91ac63a9a3a0ab50a14"
                 "002e46062606660600504b01022d032d000000080000002100608200914a00000086000000050000"
                 "000000000000000000800100000000782e6e7079504b050600000000010001003300000081000000"
                 "0000"));
  const auto expected = torch::tensor({1, 2, 3}, torch::kShort);
  EXPECT(fulgur::read_npy("three.npy").equal(expected));
  EXPECT(fulgur::read_npy("three.npy", {.mmap = false}).equal(expected));
  EXPECT(fulgur::read_npz("three.npz")["x"].tensor().equal(expected));
  EXPECT(fulgur::read_npz("three.npz", "x").equal(expected));
  EXPECT(is_refused([] { fulgur::read_npy("two.idx"); }));
}

void images() {
  // Two rows of four grey pixels: 0, 10, 20, 30 and 40, 50, 60, 70.
  const std::string png = from_hex(
      "89504e470d0a1a0a0000000d49484452000000040000000208000000005ac322bf00000012494441"
      "54789c6360e0129163d030b2710300038e0119314ddeae0000000049454e44ae426082");
  write("photos/cat/a.png", png);
  write("photos/dog/b.png", png);
  const auto grey = fulgur::read_image("photos/cat/a.png", {.channels = 1});
  EXPECT(grey.equal(10 * torch::arange(8, torch::kByte).view({1, 2, 4})));

  namespace transforms = fulgur::transforms;
  const fulgur::ImageFolder folder(
      "photos", {.transforms = {transforms::random_horizontal_flip(1), transforms::center_crop(2),
                                transforms::normalize({0}, {10.0 / 255})}});
  EXPECT(folder.classes() == std::vector<std::string>{"cat", "dog"} && folder.files().size() == 2);
  EXPECT(folder.labels().equal(torch::tensor({0, 1})));
  fulgur::Sample sample;
  auto [image, label] = folder.get(1, sample).tensors<2>();
  EXPECT(torch::allclose(image[2], torch::tensor({{2.0, 1.0}, {6.0, 5.0}})) &&
         label.item<int>() == 1);

  const fulgur::Transform invert = [](const torch::Tensor& pixels, fulgur::Sample&) {
    return 255 - pixels;
  };
  const fulgur::Transformed changed(
      fulgur::ImageFolder("photos"),
      {invert, transforms::resize(4), transforms::random_crop(3, {.padding = 1}),
       transforms::random_vertical_flip()});
  EXPECT(changed.get(0, sample)[0].tensor().sizes() == torch::IntArrayRef{3, 3, 3});
}

void tables() {
  write("pets.csv", "weight;colour;kind\n1,5;red;cat\n20,25;blue;dog\n;red;cat\n30,5;blue;dog\n");
  const fulgur::Table table = fulgur::read_csv("pets.csv");
  const fulgur::Column weight = table["Weight"];
  EXPECT(table.num_rows() == 4 && table.columns().size() == 3 && table.contains("kind"));
  EXPECT(weight.name() == "weight" && weight.kind() == fulgur::ColumnKind::number);
  EXPECT(weight.values()[1].item<double>() == 20.25 && table.rows_with("weight").num_rows() == 3);
  EXPECT(table["colour"].categories().size() == 2 && table["colour"].text(1) == "blue");
  fulgur::write_csv("clean.csv", table);
  const auto again = fulgur::read_csv("clean.csv", {.delimiter = ",", .skip_columns = {"colour"}});
  EXPECT(again.columns().size() == 2 && again["weight"].values()[3].item<double>() == 30.5);

  fulgur::State state;
  const fulgur::TableEncoder learnt(table, {.target = "kind"});
  learnt.save_state(state);
  fulgur::TableEncoder encoder;
  encoder.load_state(state);
  const torch::Tensor features = encoder.features(encoder.read_csv("clean.csv"));
  EXPECT(features.equal(learnt.features(table)) && features.isfinite().all().item<bool>());
  EXPECT(features.size(1) == std::ssize(encoder.feature_names()) && encoder.classes().size() == 2);
  EXPECT(encoder.decode(encoder.targets(table)).text(1) == "dog");
}

void splits() {
  const auto labels = torch::arange(20).remainder(2);
  auto [most, rest] =
      fulgur::random_split(fulgur::TensorDataset({labels}), {0.75, 0.25}, {.seed = 1});
  EXPECT(most->size() == 15 && fulgur::DataLoader(rest, {.batch_size = 2}).num_batches() == 3);
  auto [train, val] = fulgur::stratified_split(labels, {0.8, 0.2});
  EXPECT(train.size() == 16 && labels.index({torch::tensor(val)}).sum().item<int>() == 2);
  EXPECT(fulgur::Subset(fulgur::TensorDataset({labels}), val).indices() == val);
}

struct Wrapper : nn::Module {
  nn::Linear inner = register_module("inner", nn::Linear(3, 2));
};

void weights() {
  const Wrapper saved;
  for (const char* file : {"weights.safetensors", "weights.pt"}) {
    fulgur::save_weights(saved, file);
    Wrapper same;
    EXPECT(fulgur::load_weights(same, file).ok() && same.inner->weight.equal(saved.inner->weight));
    nn::Linear bare(3, 2);
    EXPECT(fulgur::load_weights(bare, file, {.strict = false}).missing.size() == 2);
    fulgur::load_weights(bare, file, {.prefixes = {{"inner.", ""}}});
    EXPECT(bare->bias.equal(saved.inner->bias));
  }
}

int main() {
  arrays();
  images();
  tables();
  splits();
  weights();
}
