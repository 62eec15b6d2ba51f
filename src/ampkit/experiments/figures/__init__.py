"""The figures of two papers, each a sweep and a drawing."""

from ampkit.experiments.figures import diffraction, networks, phase, sparse, structured

STUDIES = {
    "sparse": sparse.WIDE,
    "sparse-q10": sparse.NARROW,
    "multilayer": networks.MULTILAYER,
    "vamp": sparse.VAMP,
    "taps": structured.TAPS,
    "coupling": structured.COUPLING,
    "real-phase": phase.REAL,
    "complex-phase": phase.COMPLEX,
    "binary-phase": phase.BINARY,
    "diffraction": diffraction.CURVE,
    "photograph": diffraction.PICTURES,
}
