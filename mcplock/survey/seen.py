"""A report from what guards last saw."""

from mcplock.check import expectation_for, reading_to_review
from mcplock.compliance import held_to_deny
from mcplock.core.errors import UsageError
from mcplock.core.masking import Secrets
from mcplock.core.result import Report, Result
from mcplock.core.verdict import judge
from mcplock.project import Project
from mcplock.store.revocations import read_revocations
from mcplock.survey.ids import under_old_name, unnamed_entries
from mcplock.survey.options import SurveyOptions
from mcplock.survey.planning import plan_one
from mcplock.survey.reading import judged


def survey_seen(project: Project, request: SurveyOptions) -> Report:
    """What guards last saw, judged against the lock as it is now. Nothing is started."""
    lock, revocations = project.read_lock() or {}, read_revocations()
    results = []
    for server in sorted(set(request.ids or project.configs.ids | set(lock)) - set(request.skip)):
        seen = reading_to_review(project, server, expectation_for(project, lock, revocations, server))
        if seen is None:
            if request.ids:
                raise UsageError(f"no guard has read `{server}` with this lock", "leave out --seen to read it now")
            continue
        own = [declaration for declaration in project.configs.declarations if declaration.id == server]
        own.sort(key=lambda declaration: declaration.launch is None or declaration.launch.digest != seen.launch_digest)
        planned = plan_one(project, lock, revocations, own[0], SurveyOptions()) if own else None
        like = held_to_deny(project, planned, certain=True).result if planned else None
        expectation = expectation_for(project, lock, revocations, server)
        expectation = expectation._replace(denial=expectation.denial or (like.expectation.denial if like else None))
        result = Result(
            server,
            expectation,
            judge(expectation, "not-read"),
            seen.launch_digest,
            secrets=like.secrets if like else Secrets(),
        )
        if request.follow_renames:
            launch = seen.launch_digest or (like.launch_digest if like else None)
            result = under_old_name(result._replace(launch_digest=launch), unnamed_entries(project, lock))._replace(
                launch_digest=seen.launch_digest,
            )
        results.append(
            result
            if expectation.denial
            else judged(result, seen.reading._replace(notes=(f"as a guard saw it at {seen.time}",)))
        )
    if not results:
        raise UsageError("no guard has read a server with this lock", "leave out --seen to read the servers now")
    return Report(tuple(results))
