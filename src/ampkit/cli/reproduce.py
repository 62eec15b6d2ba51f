"""`ampkit reproduce`."""

from pathlib import Path
from typing import Annotated

import typer


def reproduce(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="NAME", help="Figures; by default all.")
    ] = None,
    out: Annotated[
        Path, typer.Option(file_okay=False, help="Folder for NAME.png and NAME.csv.")
    ] = Path("ampkit-figures"),
    full: Annotated[
        bool, typer.Option("--full", help="Use the papers' sizes, and write NAME-full.*. Slow.")
    ] = False,
    jobs: Annotated[
        int | None,
        typer.Option(min=1, help="Worker processes; by default one per core, or 1 with --full."),
    ] = None,
) -> None:
    """Redraw the figures of two papers, and measure the gap between simulation and theory.

    Convolutions: sparse, sparse-q10, multilayer, vamp, taps, coupling.

    Spectral start: real-phase, complex-phase, binary-phase, diffraction, photograph.

    If a run is stopped, the same command resumes it.
    """
    from ampkit.experiments.figures import STUDIES
    from ampkit.experiments.figures.study import produce

    for name in names or []:
        if name not in STUDIES:
            message = f"expected one of {', '.join(STUDIES)}, found {name!r}"
            raise typer.BadParameter(message, param_hint="NAME")
    stems = {name: out / (f"{name}-full" if full else name) for name in names or STUDIES}
    if full and jobs is None:
        jobs = 1  # a trial takes gigabytes, and is large enough to use every core by itself
    failures = 0
    for name, stem in stems.items():
        typer.echo(name)
        try:
            table, gaps = produce(STUDIES[name], "full" if full else "default", stem, jobs)
        except (OSError, ValueError) as error:
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(1) from None
        for gap in gaps:
            typer.echo(f"  gap to theory, {gap}")
        for reason, count in table["failure"].value_counts().items():
            typer.echo(f"  {count} trials failed with {reason}", err=True)
            failures += count
        typer.echo(f"  Wrote {stem}.png and {stem}.csv")
    # Kept until now, so that a resumed run does not repeat the figures that it had finished.
    for stem in stems.values():
        stem.with_suffix(".jsonl").unlink(missing_ok=True)
    if failures:
        raise typer.Exit(1)
