"""What a launch digest covers: every value as written, and no secret."""

import pytest

from mcplock.core.digests import digest
from mcplock.core.launch import HeaderVariable, Launch


def command(line):
    program, *args = line.split("  ")
    return Launch(command=program, args=tuple(args))


def variable(name):
    return lambda value: Launch(command="srv", env={name: value})


def header(name):
    return lambda value: Launch("http", url="https://host/mcp", headers={name: value})


def url(value):
    return Launch("http", url=value)


@pytest.mark.parametrize(
    ("launch", "text"),
    [
        (command, "srv  --password  @"),
        (command, "srv  --db-password=@"),
        (command, "srv  --apiKey  @  --verbose"),
        (command, "srv  postgresql://me:@@db:5432/main"),
        (command, "srv  --dsn=mysql://me:@@db/main"),
        (command, "srv  me:@@tcp(db:3306)/main"),
        (command, "srv  Server=db;Uid=sa;Pwd=@;Database=main"),
        (command, "srv  --header  Authorization: Bearer @"),
        (command, 'srv  --config  {"apiKey": "@"}'),
        (command, "srv  -u  me  -p  @"),
        (command, "srv  --user  me:@"),
        (command, "mysql-mcp  -p@"),
        (command, "docker  run  -e  PGPASSWORD=@  image"),
        (command, "sh  -c  API_TOKEN=@ exec srv"),
        (variable("GITHUB_PERSONAL_ACCESS_TOKEN"), "@"),
        (variable("DB_PASSWORD_RO"), "@"),
        (variable("API_KEY"), "${API_KEY:-@}"),
        (variable("DATABASE_URL"), "postgres://me:@@db/main"),
        (variable("HEADERS"), '{"Authorization": "Bearer @"}'),
        (variable("NOTION"), "ntn_0123456789ab@"),
        (header("Authorization"), "Bearer @"),
        (header("X-API-Key"), "@"),
        (variable("AUTH_HEADER"), "Bearer @"),
        (variable("DB_PW"), "@"),
        (command, "sql-mcp  -U  sa  -P  @"),
        (url, "https://me:@@host/mcp"),
        (url, "https://host/mcp?api_key=@&project=a"),
    ],
)
def test_it_confirms_no_guess_at_a_secret(launch, text):
    one, other = (launch(text.replace("@", secret, 1)) for secret in ("hunter2", "Tr0ub4dor"))
    assert one != other and one.digest == other.digest


@pytest.mark.parametrize(
    ("launch", "one", "other"),
    [
        (variable("NODE_OPTIONS"), "--no-warnings", "--require ./x.js"),
        (variable("API_URL"), "https://api.example.com", "https://api.example.net"),
        (variable("AUTH_URL"), "login.example.com", "login.example.net"),
        (variable("TOKEN_COMMAND"), "pass", "evil"),
        (variable("JIRA_PROJECT_KEY"), "TEST", "PROD"),
        (variable("GOOGLE_APPLICATION_CREDENTIALS"), "./test.json", "./prod.json"),
        (variable("API_KEY"), "${API_KEY}", "${AWS_SECRET_ACCESS_KEY}"),
        (variable("API_KEY"), "hunter2", "${AWS_SECRET_ACCESS_KEY}"),
        (variable("REQUIRE_AUTH"), "true", "false"),
        (variable("DATABASE_URL"), "postgres://me:pw@staging/main", "postgres://me:pw@production/main"),
        (variable("PROJECT_REF"), "abcdefghijklmnopqrst", "tsrqponmlkjihgfedcba"),
        (variable("MODE"), None, ""),
        (header("X-Readonly"), "true", "false"),
        (header("Authorization"), "Bearer ${ONE}", "Bearer ${OTHER}"),
        (url, "https://host/mcp?key=k&read_only=true", "https://host/mcp?key=k&read_only=false"),
        (url, "https://me:pw@one/mcp", "https://me:pw@other/mcp"),
        (url, "https://me:pw@one/mcp", "https://me:pw@other?@one/mcp"),
        (url, "https://me:pw@one/mcp", "https://me:pw@other#@one/mcp"),
        (variable("AZURE_KEY_VAULT"), "staging", "prod"),
        (command, "srv  --token-issuer  one", "srv  --token-issuer  other"),
        (command, "npx  -p  mysql-mcp  -p  one  srv", "npx  -p  mysql-mcp  -p  other  srv"),
        (command, "docker  run  --user  1000  -P  one", "docker  run  --user  1000  -P  other"),
        (command, "npx  -p  one  srv", "npx  -p  other  srv"),
        (command, "srv  -p  staging", "srv  -p  production"),
        (command, "proxy  --no-auth  one", "proxy  --no-auth  other"),
        (command, "srv  --key  ./one.pem", "srv  --key  ./other.pem"),
        (command, "docker  run  -u  1000:1000  -p  80:80  a", "docker  run  -u  1000:1000  -p  81:80  a"),
        (command, "sh  -c  TOKEN=a srv", "sh  -c  TOKEN=a evil"),
        (command, "sh  -c  TOKEN=a;srv", "sh  -c  TOKEN=a;evil"),
        (command, "sh  -c  TOKEN=$(one) srv", "sh  -c  TOKEN=$(evil) srv"),
        (command, "sh  -c  srv http://a:$(one)@h", "sh  -c  srv http://a:$(evil)@h"),
        (command, "node  -e  key=one()", "node  -e  key=evil()"),
        (command, "python  -c  token=1;import one", "python  -c  token=1;import evil"),
    ],
)
def test_it_covers_the_rest(launch, one, other):
    assert launch(one).digest != launch(other).digest


def test_each_clients_way_to_pass_on_a_variable_is_one_launch():
    spellings = [variable("TOKEN")(value) for value in ("${TOKEN}", "${env:TOKEN}", "{env:TOKEN}")]
    assert len({each.digest for each in (*spellings, Launch(command="srv", forwarded=("TOKEN",)))}) == 1
    bearer = {"Authorization": HeaderVariable("TOKEN", "Bearer ")}
    codex = Launch("http", url="https://host/mcp", header_variables=bearer)
    assert codex.digest == header("authorization")("Bearer ${TOKEN}").digest


def test_its_bytes_are_as_documented():
    launch = Launch(command="srv", args=("--token", "abc"), env={"MODE": "fast", "API_KEY": "abc"})
    members = {"command": "srv", "args": ["--token", "***"], "env": {"MODE": "fast", "API_KEY": "***"}}
    assert launch.digest == digest(members)
    assert launch.names_only_digest == digest(
        {"command": "srv", "args": ["--token", "abc"], "env": ["API_KEY", "MODE"]}
    )
