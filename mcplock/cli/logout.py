from mcplock.cli.common import project_of
from mcplock.cli.login import remotes
from mcplock.cli.options import ProjectOptions, argument, options
from mcplock.report.terminal import stdout
from mcplock.report.text import done


@options
class Options(ProjectOptions):
    server: str = argument("ID", "The remote server.", required=True)


def run(options: Options) -> int:
    """Forget a remote server's login, and ask its authorization server to revoke the tokens.

    Example: mcplock logout linear
    """
    from mcplock.connect.http import oauth, tokens

    project = project_of(options)
    policy = project.policy
    # A revocation is no reason to leave the tokens valid, so only policy counts.
    revoked = [
        oauth.logout(
            target,
            policy.egress_denial,
            tokens.token_folder(target.url),
            contact=not policy.denial(options.server, target.url),
        )
        for target, _, _ in remotes(project, options.server)
        if tokens.token_folder(target.url).is_dir()
    ]
    if not revoked:
        stdout().show([[f"There is no stored login for {options.server}"]])
    else:
        caveat = "" if all(revoked) else "; its tokens were deleted here but not revoked"
        stdout().show([done(f"Signed out of {options.server}{caveat}")])
    return 0
