#include <sys/resource.h>

#include <csignal>

#include "fixtures.h"

namespace {

using namespace fulgur;
using namespace support;
using namespace std::string_literals;

using BadFiles = WeightFiles;

std::string repeated(const std::string& part, size_t times) {
  std::string text;
  for (size_t i = 0; i < times; ++i) text += part;
  return text;
}

/// A file of the legacy format around a pickle, which may use the storage "s" of six floats.
std::string legacy_file(const std::string& pickle, bool has_storage = false) {
  const std::string start = "\x80\x02\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19.N.}.";
  return start + pickle + "." +
         (has_storage ? "]U\x01sa.\x06"s + std::string(7 + 6 * sizeof(float), '\0') : "].");
}

/// {"0.weight": a view of "s"}, from the pickled offset, shape and strides.
std::string view_file(const std::string& offset, const std::string& shape,
                      const std::string& strides) {
  return legacy_file(
      "}U\0100.weightctorch._utils\n_rebuild_tensor_v2\n((U\7storagectorch\n"
      "FloatStorage\nU\1sU\3cpuK\6tQ" +
          offset + "(" + shape + "t(" + strides + "ttRs",
      /*has_storage=*/true);
}

TEST_F(BadFiles, AnyCutIsRefused) {
  for (const std::string name : {"state_dict.pt", "legacy.pt", "tied.safetensors"}) {
    const std::string bytes = read_file("fixtures/" + name);
    for (size_t length = 0; length < bytes.size(); length += 23) {
      EXPECT_THAT(refusal_of(bytes.substr(0, length)), Mentions("cut short")) << name << length;
    }
  }
}

TEST_F(BadFiles, NoAlteredByteOfAZipFileChangesAWeight) {
  const std::string bytes = read_file("fixtures/state_dict.pt");
  load_weights(net, "fixtures/state_dict.pt");
  const torch::Tensor right = weights_of(net);
  size_t refused = 0;
  for (size_t at = 0; at < bytes.size(); at += 3) {
    std::string altered = bytes;
    altered[at] = static_cast<char>(altered[at] ^ (1U << (at % 8)));
    write_file(path, altered);
    try {
      load_weights(net, path);
    } catch (const Error&) {
      ++refused;
    }
    ASSERT_TRUE(weights_of(net).equal(right)) << at;
  }
  EXPECT_GT(refused, 300);
}

TEST_F(BadFiles, DamageToTheLastTensorKeepsTheFirstFromLoading) {
  std::string bytes = read_file("fixtures/state_dict.pt");
  const float values[] = {80, 81, 82};
  bytes.at(bytes.find(reinterpret_cast<const char*>(values), 0, sizeof values)) = 1;
  EXPECT_THAT(refusal_of(bytes), Mentions("damaged", "checksum"));
}

TEST_F(BadFiles, AViewMustStayInsideItsStorage) {
  write_file(path, view_file("K\0"s, "K\3K\2", "K\2K\1"));
  load_weights(net, path, {.strict = false});
  EXPECT_EQ(net.first->weight.count_nonzero().item<int>(), 0);

  const std::string huge = "\x8A\x08\0\0\0\0\0\0\0\x40"s;
  const std::string minus_one = "J\xFF\xFF\xFF\xFF";
  for (const std::string& bytes :
       {view_file("K\1", "K\3K\2", "K\2K\1"), view_file("K\0"s, "K\3K\2", "K\3K\1"),
        view_file(minus_one, "K\3K\2", "K\2K\1"), view_file("K\1", "K\3K\2", "K\2" + minus_one),
        view_file("K\0"s, "K\5K\2", huge + "K\1"), view_file("K\0"s, huge + huge, "K\0K\0"s),
        view_file("K\0"s, "K\3K\2", "K\2")}) {
    EXPECT_THAT(refusal_of(bytes, {.strict = false}), Mentions("does not fit its storage"));
  }
}

TEST_F(BadFiles, NestingAndSharingAreBounded) {
  const auto no_weights = Mentions("no dictionary of tensors");
  const size_t depth = 100'000;
  EXPECT_THAT(refusal_of(legacy_file(repeated("}U\1k", depth) + "N" + repeated("s", depth))),
              no_weights);
  EXPECT_THAT(refusal_of(legacy_file("}q\1U\1kh\1s")), no_weights);
  // Each dictionary holds the one before it twice.
  EXPECT_THAT(refusal_of(legacy_file("}q\1" + repeated("}(U\1ah\1U\1bh\1uq\1", 50))),
              Mentions("its dictionaries have over"));
  EXPECT_THAT(refusal_of(legacy_file("\x8D" + std::string(8, '\x7F'))), Mentions("cut short"));
  EXPECT_THAT(refusal_of(legacy_file("h\1")), Mentions("malformed"));
}

TEST_F(BadFiles, OtherKindsOfFileAreToldWhatToDo) {
  EXPECT_THAT(refusal_of(read_file("fixtures/whole_model.pt")),
              Mentions("whole pickled model", "model.state_dict()"));
  torch::save(net.first, path.string());
  EXPECT_THAT(refusal_of(read_file(path)), Mentions("TorchScript", "save_weights"));
  EXPECT_THAT(refusal_of("version https://git-lfs.github.com/spec/v1\n"), Mentions("git lfs pull"));
  EXPECT_THAT(refusal_of("<!doctype html><title>404</title>"), Mentions("web page"));
  EXPECT_THAT(refusal_of("sepal,petal\n1,2\n"), Mentions("is not a checkpoint"));
  EXPECT_THAT(error_of([&] { load_weights(net, "absent.pt"); }),
              Mentions("absent.pt", "No such file"));
}

TEST_F(BadFiles, AFullDiskLeavesTheOldFile) {
  for (const std::string name : {"a.pt", "a.safetensors"}) {
    const std::string before = read_file(saved({{"w", torch::ones(2)}}, name));
    rlimit usual{};
    getrlimit(RLIMIT_FSIZE, &usual);
    const rlimit small{4096, usual.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &small);
    const std::string error = error_of([&] { saved({{"w", torch::ones(4096)}}, name); });
    setrlimit(RLIMIT_FSIZE, &usual);
    std::signal(SIGXFSZ, handler);
    EXPECT_THAT(error, Mentions(name, "too large"));
    EXPECT_EQ(read_file(folder.path() / name), before);
  }
}

}  // namespace
