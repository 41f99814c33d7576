from mcplock.cli.common import project_of
from mcplock.cli.options import options
from mcplock.cli.wrap import EditOptions, rewrite_configs


@options
class Options(EditOptions):
    pass


def run(options: Options) -> int:
    """Take the guard out of the client configs, restoring each entry as it was.

    Example: mcplock unwrap github
    """
    return rewrite_configs(project_of(options), options, None)[0]
