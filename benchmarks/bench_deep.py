"""Networks with kinks, at the default tol, against captum's default of 50.

Errors are against captum's own midpoint rule with many steps. resnet18's weights are
downloaded from Hugging Face, and it takes some minutes. It is also explained with a
tol as large as captum's error.
"""

import resource
import time
from collections import OrderedDict
from functools import partial

import numpy as np
import torch
from captum.attr import IntegratedGradients
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from sklearn.datasets import load_digits, load_sample_images
from torch import nn

from skcig import CIGExplainer, IGExplainer

from .harness import Result, relative_error


def run():
    yield from digits()
    yield from resnet()


def digits():
    X, y = load_digits(return_X_y=True)
    images = (X / 16).astype(np.float32).reshape(-1, 1, 8, 8)
    torch.manual_seed(0)
    cnn = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(128, 10)),
    )
    mlp = nn.Sequential(
        *(nn.Flatten(), nn.Linear(64, 128), nn.LeakyReLU()),
        *(nn.Linear(128, 64), nn.LeakyReLU(), nn.Linear(64, 10)),
    )
    for name, module in {"Small CNN": cnn, "Leaky perceptron": mlp}.items():
        train(module, images, y)
        for kind, baseline in {"black": 0 * images[:1], "real": images[-1:]}.items():
            workload = f"{name}, 50 digits from a {kind} image"
            yield from contest(workload, module, images[:50], baseline, 3, 1000, 3)


def resnet():
    module, images = resnet18(), crops(32)
    with torch.no_grad():
        target = int(module(torch.tensor(images[:1])).argmax())
    workload = "resnet18, one image of 224 pixels from a grey one"
    yield from contest(
        workload, module, images[:1], 0 * images[:1], target, 400, 1, 0.05
    )

    workload = "resnet18, CIG"
    explainer = CIGExplainer(module, n_baselines=8, returns="logit")
    yield Result(workload, "fit on 32 images", timed(partial(explainer.fit, images))[1])
    seconds = timed(partial(explainer.explain, images[:1], target="predicted"))[1]
    yield Result(workload, "explain one from 8 baselines", seconds)


def contest(workload, module, rows, baseline, target, n_exact, repeat, *other_tols):
    # Batches as large as skcig's, since captum's default of one batch is slower.
    size = max(2**17 // rows[0].size, len(rows))
    captum = partial(
        IntegratedGradients(module).attribute,
        *(torch.tensor(rows), torch.tensor(baseline), target),
        internal_batch_size=size,
    )
    exact = captum(n_steps=n_exact, method="riemann_middle").detach().numpy()
    explainer = IGExplainer(
        module, baseline=baseline, target=target, returns="logit", output="margin"
    )
    for tol in explainer.tol, *other_tols:
        explainer.set_params(tol=tol).fit(rows)
        ours, seconds = timed(partial(explainer.explain, rows), repeat)
        process_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        error = relative_error(ours.values, exact)
        ratio = np.linalg.norm(ours.std_errors) / np.linalg.norm(exact) / error
        note = f"reports {ratio:.2f} x the error; process {process_mb:.0f} MB"
        yield Result(workload, f"skcig, tol={tol}", seconds, error, note=note)
    theirs, seconds = timed(captum, repeat)
    error = relative_error(theirs.detach().numpy(), exact)
    yield Result(workload, "captum, 50 steps", seconds, error)


def timed(call, repeat=1):
    """The answer, and the least processor time that it took."""
    seconds = []
    for _ in range(repeat):
        start = time.process_time()
        answer = call()
        seconds.append(time.process_time() - start)
    return answer, min(seconds)


def train(module, images, y):
    optimiser = torch.optim.Adam(module.parameters(), 0.01)
    for rows in np.random.default_rng(0).integers(len(y), size=(150, 64)):
        optimiser.zero_grad()
        logits = module(torch.tensor(images[rows]))
        nn.functional.cross_entropy(logits, torch.tensor(y[rows])).backward()
        optimiser.step()


class Block(nn.Module):
    def __init__(self, n_in, n_out):
        super().__init__()
        self.conv1 = nn.Conv2d(n_in, n_out, 3, n_out // n_in, 1, bias=False)
        self.conv2 = nn.Conv2d(n_out, n_out, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(n_out), nn.BatchNorm2d(n_out)
        halve = nn.Conv2d(n_in, n_out, 1, 2, bias=False), nn.BatchNorm2d(n_out)
        self.downsample = nn.Sequential(*halve if n_out > n_in else ())

    def forward(self, x):
        hidden = self.bn1(self.conv1(x)).relu_()
        return (self.bn2(self.conv2(hidden)) + self.downsample(x)).relu_()


def resnet18():
    """timm's resnet18.a1_in1k, built here to spare timm and torchvision."""
    layers = OrderedDict(
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        bn1=nn.BatchNorm2d(64),
        act1=nn.ReLU(inplace=True),
        maxpool=nn.MaxPool2d(3, 2, 1),
    )
    for i, n in enumerate([64, 128, 256, 512], 1):
        layers[f"layer{i}"] = nn.Sequential(Block(max(n // 2, 64), n), Block(n, n))
    layers.update(
        pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(512, 1000)
    )
    module = nn.Sequential(layers)
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    module.load_state_dict(load_file(weights))
    return module.eval()


def crops(n):
    """Parts of scikit-learn's two photographs, scaled as ImageNet's are."""
    photos, rng = load_sample_images().images, np.random.default_rng(0)
    corners = rng.integers([200, 400], size=(n, 2))
    parts = [photos[i % 2][y:, x:][:224, :224] for i, (y, x) in enumerate(corners)]
    scaled = (np.array(parts) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(scaled.transpose(0, 3, 1, 2), np.float32)
