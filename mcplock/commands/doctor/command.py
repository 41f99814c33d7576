from mcplock.commands.doctor.gathering import diagnose
from mcplock.commands.doctor.text import doctor_json, doctor_lines
from mcplock.commands.options import FormatOptions
from mcplock.report.terminal import stdout

Options = FormatOptions


def run(options: Options) -> int:
    """Say whether you are protected here, and why a server is gone. Starts nothing.

    Example: mcplock doctor
    """
    diagnosis = diagnose()
    code = 1 if diagnosis.problems or any(row.problems for row in diagnosis.rows) else 0
    if options.format == "json":
        stdout().write(doctor_json(diagnosis, code))
    else:
        stdout().show(doctor_lines(diagnosis))
    return code
