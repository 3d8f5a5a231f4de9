"""Three pretrained models under `auto` against eager PyTorch. It needs torch, transformers and torch-mlir."""

import tempfile
from pathlib import Path

import torch
import transformers
from torch_mlir import fx

from benchmarks.harness import print_table, serving
from benchmarks.tensors import chosen, iree_seconds, loaded, race
from lowerdeck_api import Client

EAGER = {"attn_implementation": "eager"}
# The class, the name on Hugging Face, its options, and the shape of the input: tokens, or an image.
MODELS = {
    "minilm": (transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2", EAGER, (1, 128)),
    "resnet50": (transformers.AutoModelForImageClassification, "microsoft/resnet-50", {}, (1, 3, 224, 224)),
    "distilgpt2": (transformers.AutoModelForCausalLM, "distilbert/distilgpt2", EAGER | {"use_cache": False}, (1, 32)),
}


class Exportable(torch.nn.Module):
    """One tensor in, and one out."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner.eval()
        for part in inner.modules():  # torch-mlir reads buffers from the state dict
            for name, buffer in list(part.named_buffers(recurse=False)):
                part.register_buffer(name, buffer, persistent=True)

    def forward(self, x):
        return self.inner(x).to_tuple()[0]


def measure(deck, path, kind, name, options, shape):
    model = Exportable(kind.from_pretrained(name, **options))
    x = torch.randint(1000, 20_000, shape) if len(shape) == 2 else torch.rand(shape)
    path.write_text(str(fx.export_and_import(model, x, output_type="linalg-on-tensors")))
    program, load_s = loaded(deck, path)
    ours, peer = race(program, [x.numpy()], lambda: [model(x).numpy()])
    return ours, peer, peer / ours, load_s, iree_seconds(path)


def main():
    torch.manual_seed(0)
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder, serving() as server, Client(server.url) as deck:
        rows = [(name, *measure(deck, Path(folder, "model.mlir"), *row)) for name, row in chosen(MODELS).items()]
    print_table(("Model", "Lowerdeck, ms", "PyTorch, ms", "Times as fast", "Load, s", "iree-compile, s"), rows)


if __name__ == "__main__":
    main()
