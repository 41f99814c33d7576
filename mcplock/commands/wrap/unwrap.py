from mcplock.commands.common import project_of
from mcplock.commands.wrap.command import EditOptions, rewrite_configs


class Options(EditOptions):
    pass


def run(options: Options) -> int:
    """Take the guard out of the client configs, restoring each entry as it was.

    Example: mcplock unwrap github
    """
    return rewrite_configs(project_of(options), options, None)[0]
