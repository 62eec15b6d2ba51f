"""Detect 16-QAM symbols from 32 users at 64 antennas, beside the linear MMSE detector."""

import numpy as np

import ampkit as ak
from ampkit import channels, operators, priors

symbols, noise = priors.QAM(16), channels.Gaussian(0.045)
rng = np.random.default_rng(0)
H = (rng.normal(size=(200, 64, 32)) + 1j * rng.normal(size=(200, 64, 32))) / 8
A = operators.Stack(H)  # 200 subcarriers, each with its own channel matrix
sent = symbols.sample((200, 32), rng=1)
received = noise.sample(A @ sent, rng=2)


def symbol_errors(estimate):
    alphabet = np.array(symbols.values)
    return np.mean(alphabet[np.abs(estimate[..., None] - alphabet).argmin(axis=-1)] != sent)


error = symbol_errors(ak.recover(A, received, symbols, noise, learn=False).x)
gram = H.conj().mT @ H + noise.var * np.eye(32)
linear = np.linalg.solve(gram, (A.H @ received)[..., None])[..., 0]
print(f"symbol errors: {error:.2%}; linear MMSE: {symbol_errors(linear):.2%}")
