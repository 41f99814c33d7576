"""The Typer application, built from each command's `Options` and `run`."""

import inspect
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from typer.core import TyperCommand, TyperGroup

from mcplock.cli.quick import COMMANDS, GROUPS, PANELS, module_of
from mcplock.commands.options import Declared, declared_in, filled
from mcplock.core.version import __version__


class _Command(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_python_types(self.get_params(ctx))
        super().format_help(ctx, formatter)


class _Group(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        """Typer puts groups last, which would reorder the panels."""
        names = super().list_commands(ctx)
        return sorted(names, key=COMMANDS.index) if ctx.parent is None else names

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_python_types(self.get_params(ctx))
        super().format_help(ctx, formatter)


def _hide_python_types(parameters: Iterable[Any]) -> None:
    """Typer shows `<bool>` beside a switch and `<list[str]>` beside an argument, and has no setting against it."""
    for parameter in parameters:
        if parameter.param_type_name == "argument" or parameter.is_flag:
            parameter.display_type_rich = lambda ctx: None


def run_app(arguments: list[str]) -> int:
    try:
        build_app(arguments[0] if arguments and arguments[0] in COMMANDS else None)(arguments, prog_name="mcplock")
    except SystemExit as end:
        return end.code if isinstance(end.code, int) else 2
    return 0


def build_app(only: str | None = None) -> typer.Typer:
    settings: dict[str, Any] = {
        "cls": _Group,
        "no_args_is_help": True,
        "pretty_exceptions_enable": False,
        "context_settings": {"help_option_names": ["-h", "--help"]},
    }
    app = typer.Typer(**settings)
    app.callback()(_top_level)
    panel_of = {name: title for title, names in PANELS.items() for name in names}
    for name in [only] if only else COMMANDS:
        module = module_of(name)
        if name in GROUPS:
            group = typer.Typer(**settings)
            for word, (options, run) in module.COMMANDS.items():
                group.command(word, cls=_Command)(_command(options, run))
            app.add_typer(group, name=name, help=module.__doc__, rich_help_panel=panel_of[name])
        else:
            app.command(name, cls=_Command, rich_help_panel=panel_of[name])(_command(module.Options, module.run))
    return app


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"mcplock {__version__}")
        raise typer.Exit


def _top_level(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Pin the MCP tools you reviewed in mcp-tools.lock, and catch them changing.

    Exit codes: 0 pass or warning, 1 failed, 2 could not check, 3 blocked.

    Example: mcplock init && mcplock verify --strict
    """


def _command(options: type, run: Callable[[Any], int]) -> Callable[..., None]:
    def command(**values: Any) -> None:
        raise typer.Exit(run(filled(options, values)))

    # A command's own options come before those that it inherits.
    declared = sorted(declared_in(options).items(), key=lambda each: each[0] not in inspect.get_annotations(options))
    parameters = [_parameter(*each) for each in declared]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    command.__doc__ = run.__doc__
    return command


def _parameter(name: str, declared: Declared) -> inspect.Parameter:
    choices = "|".join(get_args(declared.type)) if get_origin(declared.type) is Literal else None
    about: dict[str, Any] = {"help": declared.help, "metavar": declared.metavar or choices, "show_default": False}
    kind = typer.Option(declared.flag, **about) if declared.flag else typer.Argument(**about)
    default = inspect.Parameter.empty if declared.required else declared.default
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[declared.type, kind]
    )
