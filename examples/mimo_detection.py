"""Detect 16-QAM symbols from 32 users at 64 antennas, beside the linear MMSE detector."""

import numpy as np

import ampkit as ak
from ampkit import channels, operators, priors

symbols, noise = priors.QAM(16), channels.Gaussian(0.045)
H = operators.gaussian(64, 32, complex=True, rng=0).to_dense()
sent = symbols.sample((32, 200), rng=1)  # 200 uses of the channel make a batch
received = noise.sample(H @ sent, rng=2)


def symbol_errors(estimate):
    alphabet = np.array(symbols.values)
    return np.mean(alphabet[np.abs(estimate[..., None] - alphabet).argmin(axis=-1)] != sent)


error = symbol_errors(ak.recover(H, received, symbols, noise, learn=False).x)
linear = np.linalg.solve(H.conj().T @ H + noise.var * np.eye(32), H.conj().T @ received)
print(f"symbol errors: {error:.2%}; linear MMSE: {symbol_errors(linear):.2%}")
