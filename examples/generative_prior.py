"""Inpaint digits with a trained decoder as the prior, and write generative_prior.png.

    python generative_prior.py [DECODER.npz]

The file holds W1, b1, W2 and b2 of x = sigmoid(W2 relu(W1 z + b1) + b2), for standard normal z and
square images x. Without one, a small decoder is fitted to scikit-learn's 8 x 8 digits.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import ampkit as ak
from ampkit import channels, layers, operators, priors


def small_decoder(rng, latent=6, hidden=200):
    """Random features of the digits' principal components, and a ridge fit to their logits."""
    from sklearn.datasets import load_digits
    from sklearn.decomposition import PCA
    from sklearn.linear_model import Ridge

    pixels = (load_digits().data + 0.5) / 17
    z = PCA(latent, whiten=True).fit_transform(pixels)
    W1, b1 = rng.standard_normal((hidden, latent)) / latent**0.5, rng.standard_normal(hidden)
    ridge = Ridge(3.0).fit(np.maximum(z @ W1.T + b1, 0), np.log(pixels / (1 - pixels)))
    return {"W1": W1, "b1": b1, "W2": ridge.coef_, "b2": ridge.intercept_}


rng = np.random.default_rng(0)
given = __name__ == "__main__" and sys.argv[1:]
weights = np.load(given[0]) if given else small_decoder(rng)
prior = priors.Network(
    priors.Gaussian(),
    [layers.ReLU(weights["W1"], weights["b1"]), layers.Sigmoid(weights["W2"], weights["b2"])],
)
side = round(len(weights["b2"]) ** 0.5)
x = np.stack([prior.sample((side, side), rng) for _ in range(8)], axis=-1)  # a batch

# Four images lose a band, and four lose 60% of their pixels at random.
seen = rng.random(x.shape) < 0.4
seen[..., :4] = (abs(np.arange(side) - (side - 1) / 2) > side / 6)[:, None, None]
y = np.where(seen, channels.Gaussian(1e-3).sample(x, rng), np.nan)

fit = ak.recover(operators.Diagonal(np.ones((side, side))), y, prior, mask=seen)
print(fit)
error = np.mean((fit.x - x) ** 2)
print(f"true mse: {error:.2g}, predicted: {fit.predicted_mse.mean():.2g}")

rows = {"truth": x, "seen": y, "recovered": fit.x, "5 x deviation": 5 * fit.var**0.5}
figure, axes = plt.subplots(len(rows), x.shape[-1], figsize=(10, 5.2), layout="constrained")
for row, (label, images) in zip(axes, rows.items(), strict=True):
    row[0].set_ylabel(label)
    for ax, image in zip(row, np.moveaxis(images, -1, 0), strict=True):
        ax.imshow(image, cmap="gray", vmin=0, vmax=1)
        ax.set(xticks=[], yticks=[], facecolor="steelblue")
figure.savefig("generative_prior.png")
