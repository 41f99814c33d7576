"""mcplock, with each server that it starts cut off from the network. The package managers keep theirs. Linux only."""

from mcplock.cli.main import main
from mcplock.survey import reading

start = reading.start


def start_cut_off(target, *more, **options):
    if not options["steps"]:  # The sandbox has cut it off already.
        target = target._replace(argv=("unshare", "--map-root-user", "--net", *target.argv))
    return start(target, *more, **options)


reading.start = start_cut_off
main()
