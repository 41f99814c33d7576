"""mcplock, with each server that it starts cut off from the network. The package managers keep theirs. Linux only."""

from mcplock.cli.main import main
from mcplock.survey import reading

start = reading.start


def start_cut_off(target, *more, **options):
    return start(target._replace(argv=("unshare", "--map-root-user", "--net", *target.argv)), *more, **options)


reading.start = start_cut_off
main()
