"""`ampkit theory`."""

import dataclasses
from typing import Annotated, Any

import typer

from ampkit import channels, priors
from ampkit import theory as predictions
from ampkit.cli.models import ChannelOption, PriorOption
from ampkit.cli.report import strict_json

_THRESHOLDS = {
    "weak": "below it, AMP does no better than the prior's mean",
    "spinodal": "a fixed point of low error appears",
    "information": "the best possible estimate reaches the low error",
    "algorithmic": "AMP reaches the low error",
}
_COLUMNS = {
    "delta": "delta",
    "uninformed": "AMP's mse",
    "minimum": "least mse",
    "informed": "informed mse",
    "mutual_information": "nats per entry",
}


def _deltas(texts: list[str]) -> list[float]:
    try:
        return [float(word) for text in texts for word in text.split(",")]
    except ValueError:
        raise typer.BadParameter(
            f"expected numbers such as 0.3,0.5, found {' '.join(texts)!r}", param_hint="--delta"
        ) from None


def _table(thresholds: dict[str, Any], rows: list[dict[str, float]]) -> str:
    lines = ["Thresholds, in measurements per unknown"]
    for name, meaning in _THRESHOLDS.items():
        value = "none" if thresholds[name] is None else f"{thresholds[name]:.5g}"
        lines.append(f"  {name:<12}{value:<10}{meaning}")
    if rows:
        lines += ["", "".join(f"{title:>16}" for title in _COLUMNS.values())]
        lines += ["".join(f"{row[key]:>16.5g}" for key in _COLUMNS) for row in rows]
    return "\n".join(lines)


def theory(
    prior: PriorOption = None,
    channel: ChannelOption = None,
    delta: Annotated[
        list[str] | None,
        typer.Option(metavar="LIST", help="Predict the error at these measurements per unknown."),
    ] = None,
    ensemble: Annotated[str, typer.Option(help="The matrix: iid or unitary.")] = "iid",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Say how many measurements a model needs, and what error to expect.

    The prior is gaussian and the channel is noiseless unless you name others.

    \b
    Examples:
      ampkit theory --prior bernoulli-gaussian:0.25 --channel gaussian:1e-4 --delta 0.3,0.5
      ampkit theory --prior gaussian:complex=true --channel magnitude --ensemble unitary
    """
    model = (prior or priors.Gaussian(), channel or channels.Gaussian(0))
    deltas, rows = _deltas(delta or []), []
    try:
        thresholds = dataclasses.asdict(predictions.thresholds(*model, ensemble=ensemble))
        if deltas:
            points = predictions.fixed_points(*model, deltas, ensemble=ensemble)
            columns = zip(*(getattr(points, key).tolist() for key in _COLUMNS), strict=True)
            rows = [dict(zip(_COLUMNS, values, strict=True)) for values in columns]
    except (TypeError, ValueError) as error:
        raise typer.BadParameter(str(error)) from None
    if as_json:
        typer.echo(strict_json({"thresholds": thresholds, "errors": rows}))
    else:
        typer.echo(f"{model[0]!r} through {model[1]!r}\n\n{_table(thresholds, rows)}")
