# builds: weights_peer
# environment: timm
"""Compares the fine-tuning example's ResNet-18 with timm's, on the weights from the hub."""

import subprocess
import tempfile

import timm
import torch
from peer import ROOT, Peer, distance

WEIGHTS = ROOT / "build/downloads/resnet18.a1_in1k.safetensors"


def main():
    download = ["cmake", "-P", ROOT / "examples/fine_tune/download.cmake", WEIGHTS]
    subprocess.run([ROOT / "run", "--environment", "default", *download], check=True)
    overlay = {"file": str(WEIGHTS)}
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, pretrained_cfg_overlay=overlay)
    torch.manual_seed(0)
    images = torch.randn(8, 3, 224, 224)
    logits = model.eval()(images)

    with tempfile.TemporaryDirectory() as folder, Peer(folder) as peer:
        pickled, back = peer.folder / "timm.pth", peer.folder / "back.pth"
        torch.save(model.state_dict(), pickled)
        prefixes = {"": "backbone", "fc": "head"}
        for path in (WEIGHTS, pickled):
            result = peer.run("resnet", load=path, prefixes=prefixes, images=images, save=[back])
            largest = distance(result, logits)
            print(f"{path.suffix}: {logits.numel()} logits differ from timm's by {largest} at most")
            assert largest < 1e-5
        saved = torch.load(back)

    names = {name: name.removeprefix("backbone.").replace("head.", "fc.") for name in saved}
    again = timm.create_model("resnet18")
    again.load_state_dict({names[name]: tensor for name, tensor in saved.items()})
    assert again.eval()(images).equal(logits)
    print("With the weights that C++ saved, timm gives the same bits again.")


if __name__ == "__main__":
    main()
