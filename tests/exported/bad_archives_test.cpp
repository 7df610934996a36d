#include <random>

#include "exported/archives.h"
#include "exported/fixtures.h"

namespace {

using namespace fulgur;
using namespace support;
using archives::Contents;
using archives::Json;

ExportedModule load_bytes(const std::string& bytes) {
  const TempDir folder;
  write_file(folder.path() / "model.pt2", bytes);
  return load_exported(folder.path() / "model.pt2");
}

ExportedModule load_altered(const std::string& name, const std::function<void(Contents&)>& alter) {
  Contents contents(exported_fixture(name + ".pt2"));
  alter(contents);
  return load_bytes(contents.zipped());
}

std::string error_after(const std::function<void(Contents&)>& alter) {
  return error_of([&] { load_altered("cnn", alter); });
}

std::string error_for_target(const std::string& target) {
  return error_after([&](Contents& contents) { contents.nodes()[0]["target"] = target; });
}

TEST(BadArchives, OtherFilesAreRecognized) {
  const TempDir folder;
  const auto error = [&](const char* name) {
    return error_of([&] { load_exported(folder.path() / name); });
  };
  const torch::nn::Linear linear(2, 2);
  save_weights(linear, folder.path() / "weights.pt");
  save_weights(linear, folder.path() / "weights.safetensors");
  torch::save(linear, (folder.path() / "script.pt").string());
  EXPECT_THAT(error("weights.pt"), Mentions("weights.pt", "torch.save", "load_weights"));
  EXPECT_THAT(error("weights.safetensors"), Mentions("not an archive of torch.export.save"));
  EXPECT_THAT(error("script.pt"), Mentions("TorchScript", "torch.export.export"));
  EXPECT_THAT(error("absent.pt2"), Mentions("absent.pt2", "No such file"));
  EXPECT_THAT(error_after([](Contents& one) { one.others["data/weights/model.pt"] = "old"; }),
              Mentions("PyTorch 2.10 or later"));
}

TEST(BadArchives, UnknownVersionsAndOperatorsAreNamed) {
  const auto with_version = [](int major, int minor) {
    return [=](Contents& one) {
      one.program()["schema_version"] = {{"major", major}, {"minor", minor}};
    };
  };
  EXPECT_THAT(error_after(with_version(9, 1)), Mentions("schema version 9.1", "8.x"));
  EXPECT_EQ(load_altered("cnn", with_version(8, 99))->name(), "Cnn");
  EXPECT_THAT(error_for_target("torch.ops.aten.conv9d.default"),
              Mentions("aten.conv9d.default", "this LibTorch lacks"));
  EXPECT_THAT(error_for_target("torch.ops.torchvision.nms.default"), Mentions("torchvision.nms"));
  EXPECT_THAT(error_for_target("torch.ops.higher_order.while_loop"), Mentions("while_loop"));
  EXPECT_THAT(error_for_target("builtins.open"), Mentions("builtins.open"));
}

TEST(BadArchives, OnlyTensorArithmeticMayRun) {
  for (const std::string name :
       {"from_file.default", "from_file.out", "_print.default", "set_.source_Tensor",
        "resize_.default", "view.dtype", "_reshape_alias.default", "_unsafe_index.Tensor",
        "max_pool2d_with_indices_backward.default", "sparse_coo_tensor.indices"}) {
    EXPECT_THAT(error_for_target("torch.ops.aten." + name), Mentions(name, "may not run"));
  }
}

TEST(BadArchives, CallsAreHeldToTheirSchemas) {
  const auto error = [](const Json& inputs) {
    return error_after([&](Contents& one) { one.nodes()[1]["inputs"][1].update(inputs); });
  };
  EXPECT_THAT(error({{"arg", {{"as_string", "x"}}}}), Mentions("conv2d", "wrong type", "weight"));
  EXPECT_THAT(error({{"name", "kernel"}}), Mentions("unknown argument \"kernel\""));
  EXPECT_THAT(error({{"arg", {{"as_tensor", {{"name", "later"}}}}}}), Mentions("\"later\" before"));
  EXPECT_THAT(error({{"arg", {{"as_operator", "x"}}}}), Mentions("as_operator"));
}

TEST(BadArchives, WeightsAreChecked) {
  const auto error = [](const std::string& pointer, const Json& value) {
    return error_after(
        [&](Contents& one) { one.weight("head.bias")[Json::json_pointer(pointer)] = value; });
  };
  EXPECT_THAT(error("/tensor_meta/sizes/0/as_int", 4), Mentions("head.bias", "beyond its record"));
  EXPECT_THAT(error("/tensor_meta/strides/0/as_int", -1), Mentions("negative"));
  EXPECT_THAT(error("/tensor_meta/storage_offset/as_int", INT64_MAX), Mentions("overflow"));
  EXPECT_THAT(error("/use_pickle", true), Mentions("head.bias", "pickled"));
  EXPECT_THAT(error("/path_name", "../../x"), Mentions("lacks the record"));

  Contents contents(exported_fixture("cnn.pt2"));
  const std::string file = "data/weights/" + contents.weight("head.bias").value("path_name", "");
  std::string bytes = contents.zipped();
  EXPECT_THAT(error_of([&] { load_bytes(bytes.substr(0, bytes.size() / 2)); }),
              Mentions("is damaged", "zip directory"));
  bytes[bytes.find(contents.others.at(file))] ^= 1;
  EXPECT_THAT(error_of([&] { load_bytes(bytes); }), Mentions("checksum"));
  EXPECT_THAT(error_after([&](Contents& one) { one.others[file].clear(); }),
              Mentions("meta or fake"));
}

TEST(BadArchives, NestingIsLimited) {
  EXPECT_THAT(error_after([](Contents& one) {
                std::string path = "a";
                for (int i = 0; i < 64; ++i) path += ".a";
                one.program()["graph_module"]["module_call_graph"].push_back({{"fqn", path}});
              }),
              Mentions("64 levels"));
  EXPECT_THAT(error_after([](Contents& one) {
                Json nodes = Json::array();
                for (int i = 0; i < 33; ++i) {
                  Json node = Json::parse(R"({"metadata": {}, "outputs": [],
                      "target": "torch.ops.higher_order.wrap_with_set_grad_enabled",
                      "inputs": [{"arg": {"as_bool": true}},
                                 {"arg": {"as_graph": {"graph": {"inputs": [], "outputs": []}}}}]})");
                  node["inputs"][1]["arg"]["as_graph"]["graph"]["nodes"] = std::move(nodes);
                  nodes = Json::array({std::move(node)});
                }
                one.nodes() = nodes;
              }),
              Mentions("32 levels"));
  EXPECT_THAT(error_after([](Contents& one) {
                Json& images = one.program()["graph_module"]["graph"]["tensor_values"]["images"];
                images["sizes"][0]["as_expr"]["expr_str"] = std::string(9000, '(');
              }),
              Mentions("an input has the size"));
}

TEST(BadArchives, WhatWouldFillTheMemoryIsRefusedUnparsed) {
  const auto error_for_program = [](const std::string& text) {
    return error_after([&](Contents& one) {
      one.documents.erase(archives::program_record);
      one.others[archives::program_record] = text;
    });
  };
  EXPECT_THAT(error_for_program(std::string(513, '[')), Mentions("512 levels"));
  EXPECT_THAT(error_for_program(std::string(5'000'001, ',')), Mentions("5 million values"));

  Contents contents(exported_fixture("cnn.pt2"));
  contents.weight("head.bias")["path_name"] = "bomb";
  contents.others["data/weights/bomb"] = std::string(300'000, 'x');
  std::string bytes = contents.zipped();
  // Its entry in the zip directory now says that it is deflated, from 285 MB.
  const size_t entry = bytes.rfind("PK\1\2", bytes.rfind("weights/bomb"));
  bytes[entry + 10] = 8;
  bytes[entry + 27] = 17;
  EXPECT_THAT(error_of([&] { load_bytes(bytes); }), Mentions("inflate to over the limit"));
}

TEST(AlteredArchives, AGuardThatCannotBeCheckedIsMentioned) {
  const Messages messages;
  load_altered("branching", [](Contents& one) {
    one.program()["guards_code"] = {"L['x'].stride()[0] == L['x'].size()[1]",
                                    "math.log2(L['x'].size()[0]) > 2"};
  })(torch::ones({6, 5}));
  EXPECT_THAT(messages.warnings(), Mentions("math.log2", "cannot be checked"));
}

TEST(BadArchives, ASizeThatOverflowsIsAnError) {
  ExportedModule net = load_altered("cnn", [](Contents& one) {
    Json& images = one.program()["graph_module"]["graph"]["tensor_values"]["images"];
    images["sizes"][0]["as_expr"]["expr_str"] = "Integer(2e99)";
  });
  EXPECT_THAT(error_of([&] { net(torch::ones({2, 2, 6, 6})); }), Mentions("sizes overflows"));
}

TEST(BadArchives, RandomDamageLoadsOrIsAnError) {
  const Contents original(exported_fixture("sizes.pt2"));
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): tests are seeded.
  int refused = 0;
  for (int round = 0; round < 100; ++round) {
    std::array<uint8_t, archives::edit_bytes> bytes{};
    for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random());
    Contents contents = original;
    archives::edit(contents.documents, bytes);
    try {
      load_bytes(contents.zipped());
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::StartsWith("cannot load"));
      ++refused;
    }
  }
  EXPECT_GT(refused, 10);
}

// An export drops a contiguous() that does nothing to its example, and keeps the view after it.
TEST(AlteredArchives, AViewWorksWhateverTheStrides) {
  ExportedModule net = load_altered("branching", [](Contents& one) {
    one.nodes().back()["target"] = "torch.ops.aten.view.default";
    one.nodes().back()["inputs"][1] = {{"name", "size"}, {"arg", {{"as_ints", Json::array({-1})}}}};
  });
  const torch::Tensor x = torch::arange(30.0).view({5, 6}).t();
  EXPECT_TRUE(net(x).equal(x.flatten()));
}

TEST(AlteredArchives, AnUpdateOfABufferInEvalModeIsMentioned) {
  for (const char* name : {"noisy", "noisy_decomposed"}) {
    ExportedModule net = load_altered(name, [](Contents& one) {
      for (Json& node : one.nodes()) {
        if (node["target"] == "torch.ops.aten.randn_like.default")
          node["target"] = "torch.ops.aten.zeros_like.default";
      }
    });
    const Messages messages;
    net->eval();
    net(torch::ones({2, 3}));
    EXPECT_THAT(messages.warnings(), Mentions("Noisy updates average in eval mode")) << name;
  }
}

}  // namespace
