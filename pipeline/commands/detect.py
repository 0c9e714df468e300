"""`shadows detect`."""

from typing import Annotated

from typer import Argument, Option

from pipeline.commands.options import repeated


def command(
    model: Annotated[str, Argument(help="A checkpoint's or a run's folder, or a Hub name.")],
    against: Annotated[str, Option(metavar="BASE", help="The model that it is compared with.")],
    benchmark: Annotated[
        list[str], repeated("FILE", "Your own items, a harness task or its YAML file.")
    ],
    out: Annotated[str, Option(metavar="DIR", help="The folder for the tables and report.html.")],
    reference: Annotated[
        list[str] | None,
        repeated(
            "FILE",
            "Items of the same kind that the model has not read; or a task's `validation` or "
            "`train` split. One for each benchmark, in their order.",
        ),
    ] = None,
    text: Annotated[
        str | None,
        Option(metavar="FILE", help="General text. By default, State of the Union addresses."),
    ] = None,
    teacher: Annotated[
        str | None, Option(metavar="MODEL", help="An instruction model that writes paraphrases.")
    ] = None,
    limit: Annotated[
        int | None, Option(help="Items of each benchmark. By default, by the models' size.")
    ] = None,
    passages: Annotated[int | None, Option(help="Passages of general text, likewise.")] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A benchmark's setting, as for `evaluate`."),
    ] = None,
    spectra: Annotated[bool, Option(help="Also compare the weights' spectra.")] = True,
    batch_size: Annotated[int | None, Option(help="The most sequences at once.")] = None,
    device: Annotated[str | None, Option(help="Such as cpu or cuda:1. Default: any GPU.")] = None,
) -> None:
    """Whether a model's gain is a leak, a matter of wording, or paid for in breadth."""
    from pipeline.api.detect import detect

    detect(
        model,
        against,
        benchmark,
        reference,
        text,
        out=out,
        teacher=teacher,
        limit=limit,
        passages=passages,
        settings=settings or (),
        spectra=spectra,
        batch_size=batch_size,
        device=device,
        show=True,
    )
