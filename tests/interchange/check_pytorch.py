# builds: weights_peer
"""Moves weights between Fulgur and real PyTorch, safetensors and Lightning, in both directions."""

import copy
import logging
import os
import pickle
import tempfile
import unittest
import warnings
import zipfile

import lightning
import torch
from models import Net, lit_net, trained_net
from peer import Peer, distance, like
from safetensors.torch import load_file, save_file, save_model

TOLERANCE = 1e-6


def bits(tensor):
    dense = tensor.detach().to_dense().resolve_conj().resolve_neg()
    flat = torch.empty(dense.numel(), dtype=dense.dtype).copy_(dense.flatten())
    return tensor.dtype, tensor.layout, tensor.shape, flat.view(torch.uint8).tolist()


def read(path):
    """As a user would, with torch.load's defaults."""
    return load_file(path) if path.suffix == ".safetensors" else torch.load(path)


class Subclass(torch.Tensor):
    pass


def odd_tensors():
    grid = torch.randn(4, 6)
    noted = grid.clone()
    noted.note = "an attribute"
    dtypes = "float64 float16 bfloat16 float8_e4m3fn float8_e5m2 complex64 bool"
    dtypes += " int8 int16 int32 int64 uint8 uint16 uint32 uint64"
    return {
        "whole": grid,
        "transposed": grid.t(),
        "offset": grid[2:],
        "strided": grid[1::2, 1::3],
        "expanded": grid[1, 2].expand(3, 2),
        "overlapping": grid.flatten().unfold(0, 5, 2),
        "channels_last": torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
        "scalar": grid[3, 5],
        "empty": grid[4:],
        "parameter": torch.nn.Parameter(grid[0]),
        "noted": noted,
        "subclass": grid.clone().as_subclass(Subclass),
        "conjugate": torch.complex(grid, grid + 1).conj(),
        "negated": torch.complex(grid, grid + 1).conj().imag,
        "extremes": torch.tensor([-(2**63), 2**63 - 1, 2**53 + 1]),
        "not_finite": torch.tensor([float("nan"), float("-inf"), -0.0, 1e-45]),
        "größe": torch.arange(70_000),
        **{name: (grid.abs() * 40).to(getattr(torch, name)) for name in dtypes.split()},
    }


class Interchange(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        torch.manual_seed(0)
        cls.peer = cls.enterClassContext(Peer(cls.enterClassContext(tempfile.TemporaryDirectory())))
        cls.folder = cls.peer.folder
        cls.path = cls.folder / "from_python"
        cls.outputs = [cls.folder / "from_cpp.pt", cls.folder / "from_cpp.safetensors"]
        cls.images = torch.randn(8, 3, 6, 6)
        cls.net, cls.optimizer = trained_net(cls.images)

    def assert_same(self, found, expected):
        self.assertEqual(set(found), set(expected))
        for name in expected:
            self.assertTrue(bits(found[name]) == bits(expected[name]), name)

    def assert_carries(self, net, **job):
        """The file gives C++ this Net's logits, and its bits come back in both formats."""
        result = self.peer.run("net", load=self.path, images=self.images, save=self.outputs, **job)
        self.assertLess(distance(result, net(self.images)), TOLERANCE)
        for path in self.outputs:
            again = Net()
            again.load_state_dict(read(path))
            self.assert_same(again.state_dict(), net.state_dict())

    def assert_carries_tensors(self, tensors, outputs):
        self.peer.run({name: like(x) for name, x in tensors.items()}, load=self.path, save=outputs)
        for path in outputs:
            self.assert_same(read(path), tensors)

    def assert_refused(self, part, **job):
        self.assertIn(part, self.peer.attempt("net", load=self.path, **job).get("error", ""))

    def test_protocols_in_both_containers(self):
        tensors = odd_tensors()
        for protocol in range(2, 6):
            for zipped in (True, False):
                how = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
                with self.subTest(**how):
                    torch.save(self.net.state_dict(keep_vars=not zipped), self.path, **how)
                    self.assert_carries(self.net)
                    torch.save(tensors, self.path, **how)
                    self.assert_carries_tensors(tensors, self.outputs)

    def test_safetensors(self):
        tensors = {
            name: torch.empty(x.shape, dtype=x.dtype).copy_(x.detach())
            for name, x in odd_tensors().items()
        }
        save_file(tensors, self.path)
        self.assert_carries_tensors(tensors, self.outputs)

    def test_what_only_pickles_hold(self):
        grid = torch.randn(4, 6).relu()
        tensors = {"coo": grid.to_sparse(), "csr": grid.to_sparse_csr(), "wide": grid.cdouble()}
        torch.save(tensors, self.path)
        self.assert_carries_tensors(tensors, self.outputs[:1])

    def test_tied_weights(self):
        save_model(self.net, self.path)
        self.assertEqual(len(load_file(self.path)), len(self.net.state_dict()) - 1)
        self.assert_carries(self.net)
        save_file(load_file(self.path), self.path)
        self.assert_carries(self.net)
        tied = torch.load(self.outputs[0], mmap=True)
        self.assertEqual(tied["embed.weight"].data_ptr(), tied["unembed.weight"].data_ptr())

    def test_channels_last(self):
        for in_python in (torch.channels_last, torch.contiguous_format):
            torch.save(copy.deepcopy(self.net).to(memory_format=in_python).state_dict(), self.path)
            for in_cpp in (True, False):
                self.assert_carries(self.net, channels_last=in_cpp)

    def test_half_precision(self):
        for name in ("bfloat16", "float16"):
            narrow = copy.deepcopy(self.net).to(getattr(torch, name))
            torch.save(narrow.state_dict(), self.path)
            self.assert_carries(copy.deepcopy(narrow).float())

            torch.save(self.net.state_dict(), self.path)
            self.peer.run("net", dtype=name, load=self.path, save=self.outputs)
            for path in self.outputs:
                again = Net().to(getattr(torch, name))
                again.load_state_dict(read(path))
                self.assert_same(again.state_dict(), narrow.state_dict())

    def test_nested_dictionaries(self):
        rest = {"optimizer": self.optimizer.state_dict(), "epoch": 2**40, "loss": torch.tensor(0.5)}
        for key in ("model", "model_state_dict", "my_network"):
            torch.save({key: self.net.state_dict(), **rest}, self.path)
            self.assert_carries(self.net)
        torch.save({"model": Net().state_dict(), "ema": self.net.state_dict(), **rest}, self.path)
        self.assert_carries(self.net, key="ema")

    def test_wrappers(self):
        for prefix, wrapper in (("module.", torch.nn.DataParallel), ("_orig_mod.", torch.compile)):
            torch.save(wrapper(self.net).state_dict(), self.path)
            self.assert_refused(f'Everything matches with {{.prefixes = {{{{"{prefix}", ""}}}}}}')
            self.assert_carries(self.net, prefixes={prefix: ""})

    def test_lightning(self):
        model = lit_net()
        trainer = lightning.Trainer(
            callbacks=[lightning.pytorch.callbacks.EarlyStopping("loss")],
            default_root_dir=self.folder,
            enable_model_summary=False,
            enable_progress_bar=False,
            max_epochs=2,
        )
        trainer.fit(model, torch.utils.data.DataLoader(self.images, batch_size=4))
        trainer.save_checkpoint(self.path)
        with self.assertRaises(pickle.UnpicklingError):
            torch.load(self.path)
        self.assert_carries(model.net.eval(), prefixes={"net": ""})
        found = self.peer.run("hyperparameters", load=self.path)
        self.assertEqual(found, {"keys": ["rate", "width"], "rate": 0.01, "width": 6})

    def test_training_in_cpp(self):
        job = {"images": self.images, "save": self.outputs, "train_in": self.folder}
        result = self.peer.run("net", channels_last=True, **job)
        for path in self.outputs:
            net = Net().eval()
            net.load_state_dict(read(path))
            self.assertEqual(net.body[1].num_batches_tracked, 4)
            self.assertLess(distance(result, net(self.images)), TOLERANCE)
        with zipfile.ZipFile(self.outputs[0]) as archive:
            self.assertIsNone(archive.testzip())

    def test_archives_of_other_kinds(self):
        torch.serialization.set_crc32_options(False)
        torch.save(self.net.state_dict(), self.path)
        torch.serialization.set_crc32_options(True)
        self.assert_carries(self.net)

        torch.save(self.net.state_dict(), self.folder / "stored.pt")
        with (
            zipfile.ZipFile(self.folder / "stored.pt") as stored,
            zipfile.ZipFile(self.path, "w", zipfile.ZIP_DEFLATED) as deflated,
        ):
            for name in stored.namelist():
                deflated.writestr(name, stored.read(name))
        self.assert_carries(self.net)

    def test_zip64(self):
        # A file of over 4 GiB, with a view that starts past 2**32 elements.
        large = torch.zeros(2**32 + 16, dtype=torch.uint8)
        large[-8:] = torch.arange(8)
        tensors = {"large": large, "end": large[-8:], "later": torch.randn(3)}
        torch.save(tensors, self.path)
        model = {name: like(x) for name, x in tensors.items()}
        self.peer.run(model, load=self.path, save=self.outputs[:1])
        found = torch.load(self.outputs[0], mmap=True)
        for name, tensor in tensors.items():
            self.assertTrue(found[name].equal(tensor), name)

    def test_no_code_runs(self):
        marker = self.folder / "marker"

        class MakesAFolder:
            def __reduce__(self):
                return os.mkdir, (str(marker),)

        torch.save({"state_dict": self.net.state_dict(), "other": MakesAFolder()}, self.path)
        self.assert_carries(self.net)
        self.assertFalse(marker.exists())
        torch.load(self.path, weights_only=False)
        self.assertTrue(marker.exists())

    def test_files_that_are_not_weights(self):
        for zipped in (True, False):
            for whole in (self.net, {"model": self.net}):
                torch.save(whole, self.path, _use_new_zipfile_serialization=zipped)
                self.assert_refused("whole pickled model")
        torch.jit.save(torch.jit.script(self.net.body), self.path)
        self.assert_refused("TorchScript")
        self.path.write_bytes(pickle.dumps(self.net.state_dict()))
        self.assert_refused("plain pickle")
        torch.save(self.images, self.path)
        self.assert_refused("no dictionary of tensors")
        torch.save(copy.deepcopy(self.net).to("meta").state_dict(), self.path)
        self.assert_refused("meta device")
        torch.save({"w": torch.quantize_per_tensor(self.images, 0.1, 0, torch.qint8)}, self.path)
        self.assert_refused("w is quantized")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    unittest.main(verbosity=2, warnings=False)
