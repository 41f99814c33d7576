import pytest

from mcplock.core.masking import masked_words, secrets_in


@pytest.mark.parametrize(
    ("line", "password"),
    [
        ("srv {}", "hunter2"),
        ("srv {}", "S3cr3t!pw"),
        ("npx pkg {}", "my!pass"),
        ("srv -p {}", "swordfish"),
        ("srv -P {} -v", "Swordfish"),
        ("srv --user x {}", "swordfish"),
        ("mysql -p{}", "SECRET"),
        ("mysql -u root -p{} db", "swordfish"),
        ("curl -u bob:{} x", "swordfish"),
        ("redis-cli -a {} ping", "swordfish"),
        ("srv Server=db;Uid=sa;Pwd={};", "swordfish"),
        ("srv host=db;Password={}", "swordfish"),
        ("srv jdbc:sqlserver://h;user=a;password={}", "swordfish"),
        ("srv redis://:{}@h", "swordfish"),
    ],
)
def test_a_password_is_masked_and_known_as_a_secret(line, password):
    words = line.format(password).split()
    assert password not in " ".join(masked_words(words))
    assert password in secrets_in([], words).likely


@pytest.mark.parametrize(
    "line",
    [
        "srv -p 8080",
        "srv -port 80",
        "srv -p ./data",
        "docker run -p 80:80 --user nobody image",
        "docker run -u 1000:1000 image",
        "npx -p typescript tsc",
        "uvx -p python3.12 server",
        "python -u server.py stdio",
    ],
)
def test_what_is_no_password_is_shown(line):
    assert masked_words(line.split()) == line.split()
