"""`ampkit demo`."""

from pathlib import Path
from typing import Annotated

import typer

from ampkit.cli.recover import NO_CONVERGENCE
from ampkit.files import atomic


def demo(
    out: Annotated[
        Path, typer.Option(file_okay=False, help="Folder for the picture, demo.png.")
    ] = Path("ampkit-demo"),
    image: Annotated[
        Path | None,
        typer.Option(
            exists=True, dir_okay=False, help="A photograph to use instead of the sample."
        ),
    ] = None,
    masks: Annotated[int, typer.Option(min=1, help="Diffraction patterns per colour.")] = 3,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the random masks.")] = 0,
) -> None:
    """Recover a photograph from the magnitudes of its diffraction patterns."""
    from ampkit.experiments import photograph

    target = out / "demo.png"
    if image is not None and target.exists() and target.samefile(image):
        raise typer.BadParameter(f"the picture would overwrite {image}", param_hint="--out")
    try:
        pixels = photograph.load(image)
    except (OSError, ValueError) as error:
        raise typer.BadParameter(str(error), param_hint="--image") from None
    try:
        out.mkdir(parents=True, exist_ok=True)
        atomic.check_targets([target])
    except (OSError, ValueError) as error:
        raise typer.BadParameter(str(error), param_hint="--out") from None
    try:
        run = photograph.diffract_and_recover(pixels, masks, seed)
        with atomic.replacing(target) as file:
            photograph.draw(run).savefig(file, format="png")
    except MemoryError as error:
        raise typer.BadParameter(str(error), param_hint="--masks") from None
    except OSError as error:
        raise typer.BadParameter(str(error), param_hint="--out") from None
    typer.echo(f"{run.fit}\n  relative error: {run.error:.1e}\nWrote {target}")
    if not run.fit.converged.all() or run.error > 0.01:
        typer.echo("The photograph was not recovered: try more --masks.", err=True)
        raise typer.Exit(NO_CONVERGENCE)
